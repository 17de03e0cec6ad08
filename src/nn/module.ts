import { mode, noGrad } from "../autograd/mode.js";
import type { Device } from "../native/devices.js";
import "../ops/index.js";
import { currentRecording, everyRun, replayWhile } from "../native/observers.js";
import { type DType, describe, isDType, isFloating } from "../tensor/dtype.js";
import { show } from "../tensor/layout.js";
import { checkCount, checkFunction, checkOptions } from "../tensor/options.js";
import { Holder, keep, scope } from "../tensor/scope.js";
import { Tensor } from "../tensor/tensor.js";
import { asCall } from "./calls.js";
import { isParameter, storedInputs } from "./parameter.js";
import { firstNames, loadState, type Mismatch, packedError, packedLayers, type State } from "./state.js";

// biome-ignore lint/suspicious/noExplicitAny: so that any module of a list can be called without a cast
type Any = any;

/** Sees each call of a module. A tensor that it returns replaces the output. */
export type ForwardHook = (module: Module, inputs: Any[], output: Any) => unknown;

function entriesOf(value: object): Iterable<[unknown, unknown]> {
  if (value instanceof Map) return value;
  if (value instanceof Set) return [...value].entries();
  const plain = [Object.prototype, null].includes(Object.getPrototypeOf(value));
  return plain || value instanceof Module || Array.isArray(value) ? Object.entries(value) : [];
}

/**
 * Every module and tensor below `value` with its dotted name, once, or a tensor under each of its names.
 * Plain objects, Maps and Sets are where caches live, so a tensor in one is listed only if it is a parameter.
 */
function* walk(value: unknown, name = "", seen = new Set(), buffers = true): Generator<[string, Module | Tensor]> {
  if (value instanceof Tensor && (isParameter(value) || buffers)) yield [name, value];
  if (typeof value !== "object" || value === null || value instanceof Tensor || seen.has(value)) return;
  seen.add(value);
  if (value instanceof Module) yield [name, value];
  const inner = value instanceof Module || (buffers && Array.isArray(value));
  for (const [key, member] of entriesOf(value)) yield* walk(member, name ? `${name}.${key}` : `${key}`, seen, inner);
}

/** A layer or a model. Its fields, with their arrays, objects, Maps and Sets, are searched for modules and tensors. */
export abstract class Module extends Holder {
  #training = true;
  /** The recording that last set the mode, and so does not depend on what it was before. */
  #setBy: object | undefined;
  #hooks: readonly ForwardHook[] = [];
  readonly #wrapper: unknown;

  constructor() {
    super();
    const { forward } = this;
    if (!forward) return;
    const name = `${this.constructor.name}.forward`;
    // Each call frees its own temporaries, but not what it has stored in a field or inside one of its arguments.
    const value = (...args: unknown[]): unknown => {
      const hooks = this.#hooks;
      const result = asCall(name, this, [this, args], () =>
        hooks.reduce(
          (output, hook) => {
            const other = hook(this, args, output);
            return other instanceof Tensor ? other : output;
          },
          forward.apply(this, args),
        ),
      );
      this.#watch(hooks);
      // An input that it stored was made in the caller's scope, and is now a buffer like any other.
      for (const field of Object.values(this).flat()) {
        if (field instanceof Tensor && args.includes(keep(field))) storedInputs.add(field);
      }
      return result;
    };
    this.#wrapper = value;
    Object.defineProperty(this, "forward", { value, writable: true, configurable: true });
  }

  abstract forward(...args: Any[]): Any;

  /** A recording that is being made holds only while this module keeps its hooks, children, parameters and settings. */
  #watch(hooks = this.#hooks): void {
    if (!currentRecording()) return;
    const { forward } = this;
    const parts = [this, ...Object.values(this).filter(Array.isArray)].flatMap((holder) =>
      Object.entries(holder)
        .filter(([, part]) =>
          part instanceof Tensor
            ? isParameter(part)
            : part instanceof Module || (holder === this && Object(part) !== part),
        )
        .map(([key, part]) => ({ holder: holder as Any, key, part })),
    );
    replayWhile(
      () =>
        this.#hooks === hooks && this.forward === forward && parts.every((at) => Object.is(at.holder[at.key], at.part)),
    );
  }

  /** @internal Whether it is just what its class makes it, so that a parent may do its work without calling it. */
  isPlain(kind: unknown): boolean {
    this.#watch();
    return this.constructor === kind && this.#hooks.length === 0 && this.forward === this.#wrapper;
  }

  /** True unless `eval` has been called, or a search is calling the model. Dropout acts only in training. */
  get training(): boolean {
    if (!mode.training) return false;
    const now = this.#training;
    if (currentRecording() !== this.#setBy) replayWhile(() => this.#training === now);
    return now;
  }

  set training(value: boolean) {
    this.#setBy = currentRecording();
    everyRun(() => {
      this.#training = value;
    });
  }

  /** Puts this module and those inside it in training mode, or takes them out of it. */
  train(training = true): this {
    for (const module of this.namedModules().values()) module.training = training;
    return this;
  }

  eval(): this {
    return this.train(false);
  }

  /** Calls `hook` after each `forward`, until the function that this returns is called. */
  onForward(hook: ForwardHook): () => void {
    checkFunction("onForward", hook);
    const own: ForwardHook = (...args) => hook(...args);
    this.#hooks = [...this.#hooks, own];
    return () => {
      this.#hooks = this.#hooks.filter((each) => each !== own);
    };
  }

  /** This module, named "", and every one inside it. */
  namedModules(): Map<string, Module> {
    return new Map([...walk(this)].filter((entry): entry is [string, Module] => entry[1] instanceof Module));
  }

  /** Puts any module in the place of the one that `namedModules` gives this name. */
  setModule(name: string, module: Module): this {
    if (!(module instanceof Module)) throw new TypeError(`setModule: expected a module, got ${describe(module)}`);
    if (!name || !this.namedModules().has(name)) throw new RangeError(`setModule: nothing is named ${describe(name)}`);
    const keys = name.split(".");
    const last = keys.pop() as string;
    const holder = keys.reduce<Any>((at, key) => [...entriesOf(at)].find(([own]) => `${own}` === key)?.[1], this);
    if (holder instanceof Map)
      holder.set(
        [...holder.keys()].find((key) => `${key}` === last),
        module,
      );
    else if (holder instanceof Set) throw new TypeError(`setModule: ${name} is in a Set, which has no places`);
    else holder[last] = module;
    return this;
  }

  /** Each under all of its names. `needs` is an op that cannot do without any. */
  #tensors(needs?: string): [string, Tensor][] {
    const members = [...walk(this)];
    if (needs && members.some(([, member]) => packedLayers.has(member))) throw packedError(needs);
    return members.filter((entry): entry is [string, Tensor] => entry[1] instanceof Tensor);
  }

  /** Every parameter and buffer by name, such as `layers.0.norm.weight`, a tied one once. These are not copies. */
  stateDict(): State {
    return firstNames(this.#tensors("stateDict"));
  }

  /** The parameters by name. */
  namedParameters(): State {
    return firstNames(this.#tensors().filter(([, x]) => isParameter(x)));
  }

  parameters(): Tensor[] {
    return [...this.namedParameters().values()];
  }

  /** Frees the parameters' gradients, and sets them to null. */
  zeroGrad(): void {
    for (const x of this.parameters()) x.grad = null;
  }

  /**
   * Copies `state` into this module's tensors, converting to their types. If anything is wrong, nothing is changed.
   * With `strict: false`, names that only one side has are returned instead of refused.
   */
  loadStateDict(state: ReadonlyMap<string, Tensor>, options: { strict?: boolean } = {}): Mismatch {
    const { strict = true } = checkOptions("loadStateDict", options, ["strict"]);
    return loadState(new Map(this.#tensors("loadStateDict")), state, strict);
  }

  /** Moves every tensor to a device, or converts the floating ones to a type. Each stays the same object. */
  to(target: DType | Device): this {
    if (isDType(target) && !isFloating(target))
      throw new TypeError(`to: a module's type must be floating, got ${target}`);
    for (const x of firstNames(this.#tensors("to")).values()) {
      if (isDType(target) && !isFloating(x.dtype)) continue;
      noGrad(() => scope(() => [x, x.grad].forEach((each) => void each?.become(each.to(target)))));
    }
    return this;
  }

  /** A tree with a line for each module: its name, class, sizes and number of parameters. */
  override toString(): string {
    const above: string[] = [];
    const lines = [...this.namedModules()].map(([name, module]) => {
      while (above.length > 0 && !name.startsWith(above[above.length - 1])) above.pop();
      const label = name && `${"  ".repeat(above.length)}${name.slice(above[above.length - 1].length)}: `;
      above.push(name && `${name}.`);
      const sizes = Object.entries(module).flatMap(([key, x]) =>
        x instanceof Tensor ? `${key} ${show(x.shape)}` : ["number", "string"].includes(typeof x) ? `${key} ${x}` : [],
      );
      const count = module.parameters().reduce((sum, x) => sum + x.size, 0);
      return `${label}${module.constructor.name}(${sizes.join(", ")})${count ? `, ${count.toLocaleString("en")} parameters` : ""}`;
    });
    return lines.join("\n");
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }
}

const MOST_LAYERS = 10_000;

/** Throws unless each of `sizes` is a whole number, at least `least`. */
export function checkSizes(module: string, sizes: Record<string, number>, least = 1): void {
  for (const [name, size] of Object.entries(sizes)) checkCount(module, name, size, least);
  if (sizes.layers > MOST_LAYERS)
    throw new RangeError(`${module}: ${sizes.layers} is more than the ${MOST_LAYERS} layers allowed`);
}

/** Returns `child`, which a user may have given for a module to hold. */
export function checkChild<M extends Module>(op: string, child: M | undefined): M | undefined {
  if (child === undefined || child instanceof Module) return child;
  throw new TypeError(`${op} must be a module, got ${describe(child)}`);
}
