// What a search asks of a model, and one run of a model.
import { withMode } from "../autograd/mode.js";
import type { Device } from "../native/devices.js";
import { Module } from "../nn/module.js";
import { asIndices } from "../tensor/create.js";
import { show } from "../tensor/layout.js";
import { scopeHolding } from "../tensor/scope.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";

/**
 * A model that can take one step. Its state has a row for each sequence being decoded, and is changed in place.
 * Each call runs without dropout, inside `noGrad` and a scope, which leaves alone the tensors stored in the state.
 */
export interface StepModel<Source, State> {
  /** Where it wants its tokens and parents. By default, where a Module's first parameter is, or else on the CPU. */
  device?: Device;
  /** A state with one row for each source. */
  start(sources: readonly Source[]): State;
  /**
   * Takes the place of the first step when there is a prompt. It reads one or more tokens for each row, the start token
   * first, and returns the logits after each row's last, [rows, vocabulary].
   */
  prefill?(state: State, prompts: readonly ArrayLike<number>[]): Tensor;
  /** Reads one int32 token for each row, and returns the logits of the next, [rows, vocabulary]. */
  step(state: State, tokens: Tensor): Tensor;
  /** Makes row i continue from what was row `parents[i]`. Rows may be repeated or left out. */
  reorder(state: State, parents: Tensor): unknown;
  /** Frees the state, once decoding has ended. */
  finish?(state: State): void;
}

/** One run of a model. Dispose it. The logits that it hands to `use` are freed when that returns. */
export class Decoding<Source, State> {
  readonly #state: State;
  readonly #device: Device;
  #rows: number;

  constructor(
    readonly op: string,
    readonly model: StepModel<Source, State>,
    sources: readonly Source[],
  ) {
    this.#require("start");
    this.#require("step");
    this.#device = model.device ?? (model instanceof Module ? model.parameters()[0]?.device : undefined) ?? "cpu";
    this.#rows = sources.length;
    const made: State[] = [];
    this.#run(made, () => void made.push(model.start(sources)));
    this.#state = made[0];
  }

  prefill<T>(prompts: readonly (readonly number[])[], use: (logits: Tensor) => T): T {
    return this.#run(this.#state, () => use(this.#checked("prefill", this.model.prefill?.(this.#state, prompts))));
  }

  step<T>(tokens: readonly number[], use: (logits: Tensor) => T): T {
    return this.#run(this.#state, () => {
      const logits = this.#checked("step", this.model.step(this.#state, this.#padded("tokens", tokens)));
      return use(tokens.length < this.#rows ? logits.slice(0, 0, tokens.length) : logits);
    });
  }

  reorder(parents: readonly number[]): void {
    this.#require("reorder");
    // On a GPU a few rows more cost less than a new graph does, so a shrinking batch keeps its size until it has halved.
    const keeps = this.#device !== "cpu" && parents.length <= this.#rows && parents.length > this.#rows / 2;
    if (!keeps) this.#rows = parents.length;
    this.#run(this.#state, () => void this.model.reorder(this.#state, this.#padded("parents", parents)));
  }

  #require(method: "start" | "step" | "reorder"): void {
    if (typeof this.model?.[method] !== "function")
      throw new TypeError(`${this.op}: the model has no ${method} method`);
  }

  #run<T>(state: unknown, fn: () => T): T {
    const { op, model } = this;
    const scoped = (): T => scopeHolding(op, [state, model], fn);
    return withMode(op, "training", false, () => withMode(op, "recording", false, scoped));
  }

  #checked(method: string, result: Tensor | undefined): Tensor {
    const logits = result as Tensor;
    checkFloating(`${this.op}: ${method}`, logits);
    if (logits.shape.length === 2 && logits.shape[0] === this.#rows && logits.shape[1] > 0) return logits;
    throw new RangeError(`${this.op}: ${method} must return [${this.#rows}, vocabulary], got ${show(logits.shape)}`);
  }

  /** One for each of the model's rows: the spare ones repeat the last. */
  #padded(name: string, list: readonly number[]): Tensor {
    const spare = Array<number>(this.#rows - list.length).fill(list[list.length - 1]);
    return asIndices(this.op, name, list.concat(spare), this.#device);
  }

  [Symbol.dispose](): void {
    this.model.finish?.(this.#state);
  }
}
