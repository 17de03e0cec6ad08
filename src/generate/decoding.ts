/// <reference lib="esnext.disposable" preserve="true" />
// What decoding asks of a model, and the driver that every search shares.
import { withMode } from "../autograd/mode.js";
import type { Device } from "../native/runtime.js";
import "../ops/index.js";
import { asIndices } from "../tensor/create.js";
import { accumulatorOf, describe } from "../tensor/dtype.js";
import { show } from "../tensor/layout.js";
import { scopeHolding } from "../tensor/scope.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";

/**
 * A model that can take one step. Its state has a row for each sequence being decoded, and is changed in place.
 * Each call runs inside `noGrad` and a scope, which leaves alone the tensors that are stored in the state.
 */
export interface StepModel<Source, State> {
  /** A state with one row for each source. */
  start(sources: readonly Source[]): State;
  /** Reads one int32 token for each row, and returns the logits of the next, [rows, vocabulary]. */
  step(state: State, tokens: Tensor): Tensor;
  /** Makes row i continue from what was row `parents[i]`. Rows may be repeated or left out. */
  reorder(state: State, parents: Tensor): unknown;
  /** Frees the state, once decoding has ended. */
  finish?(state: State): void;
}

export interface DecodingOptions<Source> {
  /** The most tokens to produce, the end token included. By default 50 more than the source has, as in the paper. */
  maxTokens?: number | ((source: Source) => number);
  /** The token that the first step reads. Default 1, as in heed/text. */
  bos?: number;
  /** The token that ends a sequence, or null for none. It is left out of the results. Default 2, as in heed/text. */
  eos?: number | null;
}

export function checkCount(op: string, name: string, value: number, least: number): number {
  if (Number.isInteger(value) && value >= least) return value;
  throw new RangeError(`${op}: ${name} must be a whole number, ${least} or more, got ${describe(value)}`);
}

export function tokenLimit<Source>(op: string, source: Source, { maxTokens }: DecodingOptions<Source>): number {
  const given = typeof maxTokens === "function" ? maxTokens(source) : maxTokens;
  return checkCount(op, "maxTokens", given ?? ((source as ArrayLike<unknown> | undefined)?.length ?? 0) + 50, 0);
}

/** The likeliest next tokens of each row, best first: `width` of them a row. */
export interface Candidates {
  width: number;
  tokens: ArrayLike<number>;
  logProbabilities: ArrayLike<number>;
}

/** One run of a model. Dispose it. */
export class Decoding<Source, State> {
  readonly #state: State;
  #device: Device = "cpu";

  constructor(
    readonly op: string,
    readonly model: StepModel<Source, State>,
    sources: readonly Source[],
  ) {
    const lacking = (["start", "step"] as const).find((name) => typeof model?.[name] !== "function");
    if (lacking) throw new TypeError(`${op}: the model has no ${lacking} method`);
    const made: State[] = [];
    this.#run(made, () => void made.push(model.start(sources)));
    this.#state = made[0];
  }

  #run<T>(state: unknown, fn: () => T): T {
    return withMode(this.op, "recording", false, () => scopeHolding(this.op, [state, this.model], fn));
  }

  /** Feeds each row its token, and returns at most `count` candidates for each. */
  step(tokens: readonly number[], count: number): Candidates {
    return this.#run(this.#state, () => {
      const logits = this.model.step(this.#state, asIndices(this.op, "tokens", tokens, this.#device));
      checkFloating(`${this.op}: step`, logits);
      if (logits.shape.length !== 2 || logits.shape[0] !== tokens.length || logits.shape[1] === 0) {
        throw new RangeError(`${this.op}: step must return [${tokens.length}, vocabulary], got ${show(logits.shape)}`);
      }
      this.#device = logits.device;
      const width = Math.min(count, logits.shape[1]);
      const { values, indices } = logits.to(accumulatorOf(logits.dtype)).logSoftmax().topk(width);
      const logProbabilities = values.data();
      if (logProbabilities.some(Number.isNaN)) throw new Error(`${this.op}: the model's logits hold NaN or +Infinity`);
      return { width, tokens: indices.data(), logProbabilities };
    });
  }

  reorder(parents: readonly number[]): void {
    this.#run(
      this.#state,
      () => void this.model.reorder(this.#state, asIndices(this.op, "parents", parents, this.#device)),
    );
  }

  [Symbol.dispose](): void {
    this.model.finish?.(this.#state);
  }
}
