import { mode, noGrad } from "../autograd/mode.js";
import type { Device } from "../native/devices.js";
import "../ops/index.js";
import { describe } from "../checks/describe.js";
import { checkFunction, checkOptions, refuseExtra } from "../checks/options.js";
import { currentRecording, everyRun, replayWhile } from "../native/observers.js";
import { type DType, isDType, isFloating } from "../tensor/dtype.js";
import { keep, scope } from "../tensor/scope.js";
import { Tensor } from "../tensor/tensor.js";
import { asCall } from "./calls.js";
import { isParameter, storedInputs } from "./parameter.js";
import { firstNames, loadState, type Mismatch, packedError, packedLayers, type State } from "./state.js";
import { Branch, printTree, replaceAt, unchanged, walk } from "./tree.js";

// biome-ignore lint/suspicious/noExplicitAny: so that any module of a list can be called without a cast
type Any = any;

/** Sees each call of a module. A tensor that it returns replaces the output. */
export type ForwardHook = (module: Module, inputs: Any[], output: Any) => unknown;

/** A layer or a model. Its fields, with their arrays, objects, Maps and Sets, are searched for modules and tensors. */
export abstract class Module extends Branch {
  #training = true;
  /** The recording that last set the mode, and so does not depend on what it was before. */
  #setBy: object | undefined;
  #hooks: readonly ForwardHook[] = [];
  #wrapper: unknown;
  #sealed = false;

  constructor() {
    super();
    this.#wrap();
  }

  #wrap(): void {
    const { forward } = this;
    if (!forward) return;
    const name = `${this.constructor.name}.forward`;
    // Each call frees its own temporaries, but not what it has stored in a field or inside one of its arguments.
    const value = (...args: unknown[]): unknown => {
      if (this.#sealed) return asCall(name, this, undefined, () => forward.apply(this, args));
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
    if (this.#sealed || !currentRecording()) return;
    const [{ forward }, same] = [this, unchanged(this)];
    replayWhile(() => this.#hooks === hooks && this.forward === forward && same());
  }

  /** @internal Whether it is just what its class makes it, so that a parent may do its work without calling it. */
  isPlain(kind: unknown): boolean {
    this.#watch();
    return this.constructor === kind && this.#hooks.length === 0 && this.forward === this.#wrapper;
  }

  /** True unless `eval` has been called, or a search is calling the model. Dropout acts only in training. */
  get training(): boolean {
    if (this.#sealed || !mode.training) return false;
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
    refuseExtra("Module.train", arguments, 1);
    for (const module of this.namedModules().values()) module.training = training;
    return this;
  }

  eval(): this {
    refuseExtra("Module.eval", arguments, 0);
    return this.train(false);
  }

  /**
   * @internal For a model that only a task can reach, and whose modules store no tensor as they run. Nothing will change
   * it, so its calls and their recordings need not watch it.
   */
  seal(): this {
    for (const module of this.namedModules().values()) module.#sealed = true;
    return this;
  }

  /** @internal */
  get sealed(): boolean {
    return this.#sealed;
  }

  /** Calls `hook` after each `forward`, until the function that this returns is called. */
  onForward(hook: ForwardHook): () => void {
    refuseExtra("Module.onForward", arguments, 1);
    checkFunction("onForward", hook);
    // A `forward` that is a field did not exist when the constructor ran.
    if (!this.#wrapper) this.#wrap();
    const own: ForwardHook = (...args) => hook(...args);
    this.#hooks = [...this.#hooks, own];
    return () => {
      this.#hooks = this.#hooks.filter((each) => each !== own);
    };
  }

  /** This module, named "", and every one inside it. */
  namedModules(): Map<string, Module> {
    refuseExtra("Module.namedModules", arguments, 0);
    return new Map([...walk(this)].filter((entry): entry is [string, Module] => entry[1] instanceof Module));
  }

  /** Puts any module in the place of the one that `namedModules` gives this name. */
  setModule(name: string, module: Module): this {
    refuseExtra("Module.setModule", arguments, 2);
    if (!(module instanceof Module)) throw new TypeError(`setModule: expected a module, got ${describe(module)}`);
    if (typeof name === "string" && replaceAt(this, name, module)) return this;
    throw new RangeError(`setModule: nothing is named ${describe(name)}`);
  }

  /** Each under all of its names. `needs` is an op that cannot do without any. */
  #tensors(needs?: string): [string, Tensor][] {
    const members = [...walk(this)];
    if (needs && members.some(([, member]) => packedLayers.has(member))) throw packedError(needs);
    return members.filter((entry): entry is [string, Tensor] => entry[1] instanceof Tensor);
  }

  /** Every parameter and buffer by name, such as `layers.0.norm.weight`, a tied one once. These are not copies. */
  stateDict(): State {
    refuseExtra("Module.stateDict", arguments, 0);
    return firstNames(this.#tensors("stateDict"));
  }

  /** The parameters by name. */
  namedParameters(): State {
    refuseExtra("Module.namedParameters", arguments, 0);
    return firstNames(this.#tensors().filter(([, x]) => isParameter(x)));
  }

  parameters(): Tensor[] {
    refuseExtra("Module.parameters", arguments, 0);
    return [...this.namedParameters().values()];
  }

  /** Frees the parameters' gradients, and sets them to null. */
  zeroGrad(): void {
    refuseExtra("Module.zeroGrad", arguments, 0);
    for (const x of this.parameters()) x.grad = null;
  }

  /**
   * Copies `state` into this module's tensors, converting to their types. If anything is wrong, nothing is changed.
   * With `strict: false`, names that only one side has are returned instead of refused.
   */
  loadStateDict(state: ReadonlyMap<string, Tensor>, options: { strict?: boolean } = {}): Mismatch {
    refuseExtra("Module.loadStateDict", arguments, 2);
    const { strict = true } = checkOptions("loadStateDict", options, ["strict"]);
    return loadState(new Map(this.#tensors("loadStateDict")), state, strict);
  }

  /** Moves every tensor to a device, or converts the floating ones to a type. Each stays the same object. */
  to(target: DType | Device): this {
    refuseExtra("Module.to", arguments, 1);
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
    return printTree(this.namedModules());
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }
}
