import { mode, noGrad } from "../autograd/mode.js";
import type { Device } from "../native/devices.js";
import "../ops/index.js";
import { type DType, describe, isDType, isFloating } from "../tensor/dtype.js";
import { sameShape, show } from "../tensor/layout.js";
import { checkCount, checkOptions } from "../tensor/options.js";
import { Holder, keep, scope, scopeHolding } from "../tensor/scope.js";
import { checkFloating, checkTensor, Tensor } from "../tensor/tensor.js";

/** Tensors by name: what a module or an optimiser saves and loads. */
export type State = Map<string, Tensor>;

const learned = new WeakSet<Tensor>();

/** Marks `x` as learned, for a module to store in a field, and returns it. It belongs to no scope. */
export function parameter(x: Tensor): Tensor {
  checkFloating("parameter", x);
  if (!learned.has(x)) {
    // A leaf with memory of its own, so that a step changes nothing else.
    const leaf = x.node ? x.detach() : x;
    using own = noGrad(() => leaf.clone());
    leaf.become(own);
    leaf.requiresGrad = true;
    leaf.store.learned = true;
    learned.add(leaf);
    return keep(leaf);
  }
  return x;
}

function entriesOf(value: unknown): Iterable<[unknown, unknown]> {
  if (value instanceof Map) return value;
  const plain = typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;
  return plain || value instanceof Module || Array.isArray(value) ? Object.entries(value) : [];
}

/**
 * Every module and tensor below `value` with its dotted name. One that is reached twice is listed the first time.
 * Plain objects and Maps are where caches live, so a tensor in one is listed only if it is a parameter.
 */
function* walk(value: unknown, name = "", seen = new Set(), buffers = true): Generator<[string, Module | Tensor]> {
  if (typeof value !== "object" || seen.has(value) || (value instanceof Tensor && !buffers && !learned.has(value)))
    return;
  seen.add(value);
  if (value instanceof Tensor || value instanceof Module) yield [name, value];
  const inner = value instanceof Module || (buffers && Array.isArray(value));
  for (const [key, member] of entriesOf(value)) yield* walk(member, name ? `${name}.${key}` : `${key}`, seen, inner);
}

function few(names: string[]): string {
  return names.slice(0, 5).join(", ") + (names.length > 5 ? ` and ${names.length - 5} more` : "");
}

/**
 * A layer or a model. Its fields, with their arrays, objects and Maps, are searched for other modules and for tensors: parameters, which
 * are learned, and buffers, which are only moved and saved.
 */
export abstract class Module extends Holder {
  #training = true;

  constructor() {
    super();
    // Each call frees its own temporaries, but not what it has stored in a field or inside one of its arguments.
    const { forward } = this;
    if (!forward) return;
    const name = `${this.constructor.name}.forward`;
    const value = (...args: never[]): unknown => {
      const result = scopeHolding(name, [this, args], () => forward.apply(this, args));
      // An input that it stored was made in the caller's scope, and is now a buffer like any other.
      for (const field of Object.values(this).flat()) if (field instanceof Tensor) keep(field);
      return result;
    };
    Object.defineProperty(this, "forward", { value, writable: true, configurable: true });
  }

  abstract forward(...args: never[]): unknown;

  /** True unless `eval` has been called, or a search is calling the model. Dropout acts only in training. */
  get training(): boolean {
    return this.#training && mode.training;
  }

  set training(training: boolean) {
    this.#training = training;
  }

  /** Every parameter and buffer by name, such as `layers.0.norm.weight`. These are the tensors, not copies. */
  stateDict(): State {
    return new Map([...walk(this)].filter((entry): entry is [string, Tensor] => entry[1] instanceof Tensor));
  }

  /** The parameters by name. One that is tied to another is listed once. */
  namedParameters(): State {
    return new Map([...this.stateDict()].filter(([, x]) => learned.has(x)));
  }

  parameters(): Tensor[] {
    return [...this.namedParameters().values()];
  }

  /**
   * Copies `state` into this module's tensors, converting to their types. If anything is wrong, nothing is changed.
   * With `strict: false`, names that only one side has are returned instead of refused.
   */
  loadStateDict(
    state: ReadonlyMap<string, Tensor>,
    options: { strict?: boolean } = {},
  ): { missing: string[]; unexpected: string[] } {
    const { strict = true } = checkOptions("loadStateDict", options, ["strict"]);
    if (!(state instanceof Map))
      throw new TypeError(`loadStateDict: expected a Map of tensors, got ${describe(state)}`);
    const own = this.stateDict();
    const missing = [...own.keys()].filter((name) => !state.has(name));
    const unexpected = [...state.keys()].filter((name) => !own.has(name));
    const problems = [missing.length && `lacks ${few(missing)}`, unexpected.length && `has unknown ${few(unexpected)}`];
    if (strict && problems.some(Boolean)) {
      throw new Error(`loadStateDict: the state ${problems.filter(Boolean).join(", and ")}`);
    }
    const pairs = [...own].flatMap(([name, to]) => {
      if (!state.has(name)) return [];
      const from = state.get(name);
      checkTensor(`loadStateDict: ${name}`, from);
      if (sameShape(from.shape, to.shape)) return [[to, from]];
      throw new RangeError(`loadStateDict: ${name} is ${show(from.shape)} in the state, but ${show(to.shape)} here`);
    });
    for (const [to, from] of pairs) noGrad(() => scope(() => to.assign(from.to(to.dtype).to(to.device))));
    return { missing, unexpected };
  }

  /** Puts this module and those inside it in training mode, or takes them out of it. */
  train(training = true): this {
    for (const [, member] of walk(this)) if (member instanceof Module) member.training = training;
    return this;
  }

  eval(): this {
    return this.train(false);
  }

  /** Moves every tensor to a device, or converts the floating ones to a type. Each stays the same object. */
  to(target: DType | Device): this {
    if (isDType(target) && !isFloating(target))
      throw new TypeError(`to: a module's type must be floating, got ${target}`);
    for (const x of this.stateDict().values()) {
      if (isDType(target) && !isFloating(x.dtype)) continue;
      noGrad(() => scope(() => [x, x.grad].forEach((each) => void each?.become(each.to(target)))));
    }
    return this;
  }
}

const MOST_LAYERS = 10_000;

/** Throws unless each of `sizes` is a whole number, at least `least`. */
export function checkSizes(module: string, sizes: Record<string, number>, least = 1): void {
  for (const [name, size] of Object.entries(sizes)) checkCount(module, name, size, least);
  if (sizes.layers > MOST_LAYERS)
    throw new RangeError(`${module}: ${sizes.layers} is more than the ${MOST_LAYERS} layers allowed`);
}
