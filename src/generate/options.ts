// The options that every search takes, and what they ask for each source.

import { describe } from "../checks/describe.js";
import { checkCount } from "../checks/options.js";

/** One value for all sources, or a function of a source and its index. */
export type PerSource<Source, Value> = Value | ((source: Source, index: number) => Value);

/**
 * Changes the scores of the token after `ids`, in place or by returning new ones. `ids` holds the start token and the
 * prompt too. The scores are log-probabilities in a beam wider than 1, and otherwise logits.
 */
export type Processor<Source = unknown> = (
  ids: readonly number[],
  scores: Float32Array | Float64Array,
  source: Source,
) => unknown;

/** Where a sequence starts and ends, and what it may hold, in any kind of decoding. */
export interface DecodingOptions<Source> {
  /** The token that is read first, or null if the prompt comes first. Default 1, as in heed/text. */
  bos?: number | null;
  /** The tokens that end a sequence, or null for none. They are left out of the results. Default 2, as in heed/text. */
  eos?: number | readonly number[] | null;
  /** Tokens to continue from. They are left out of the results, and count towards no length. */
  prompt?: PerSource<Source, ArrayLike<number>>;
  /** The most tokens to produce, the end token included. By default 50 more than the source has, as in the paper. */
  maxTokens?: PerSource<Source, number>;
  /** The fewest tokens to produce before an end token. Default 0. */
  minTokens?: PerSource<Source, number>;
  /** Whether an end token may follow the tokens produced so far. */
  canEnd?: (ids: readonly number[]) => boolean;
  /** What the score of a token that has occurred is divided by, or if it is negative, multiplied by. Default 1. */
  repetitionPenalty?: number;
  /** No run of this many tokens occurs twice. Default 0, which allows any. */
  noRepeatNgram?: number;
  /** Tokens, and runs of tokens, that are never produced. */
  suppress?: readonly (number | readonly number[])[];
  /** Tokens that are not produced first. */
  suppressFirst?: readonly number[];
  /** The token that is produced first, whatever the model says. */
  forceFirst?: number;
  /** The token that is produced last by a sequence that reaches `maxTokens`. */
  forceLast?: number;
  /** Called in turn for each sequence at each step, after the options above have acted. */
  processors?: readonly Processor<Source>[];
  /** Whether the scores are then made log-probabilities again. Default false. */
  renormalize?: boolean;
}

export const DECODING_KEYS = [
  ...["maxTokens", "minTokens", "prompt", "bos", "eos", "canEnd", "repetitionPenalty", "noRepeatNgram"],
  ...["suppress", "suppressFirst", "forceFirst", "forceLast", "processors", "renormalize"],
];

/** What is asked for one source. */
export interface Request<Source> {
  source: Source;
  /** Its place among the sources. */
  index: number;
  /** The start token and the prompt. */
  given: readonly number[];
  minTokens: number;
  maxTokens: number;
}

/** A sequence that is being written: the given tokens, and then those produced. */
export interface Sequence<Source = unknown> {
  request: Request<Source>;
  ids: number[];
}

/** The paper's limit on what follows a source. */
export function tokenLimit(source: unknown): number {
  return ((source as ArrayLike<unknown> | undefined)?.length ?? 0) + 50;
}

/** A copy of an option that lists token ids. */
export function tokensOf(op: string, name: string, list: ArrayLike<number>): number[] {
  if (!Array.isArray(list) && !ArrayBuffer.isView(list)) {
    throw new TypeError(`${op}: ${name} must be an array of token ids, got ${describe(list)}`);
  }
  return Array.from(list, (token) => checkCount(op, `a token of ${name}`, token, 0));
}

export function requestsOf<Source>(
  op: string,
  sources: readonly Source[],
  { bos = 1, prompt = [], minTokens = 0, maxTokens }: DecodingOptions<Source>,
): Request<Source>[] {
  if (!Array.isArray(sources)) throw new TypeError(`${op}: expected an array of sources, got ${describe(sources)}`);
  const start = bos === null ? [] : [checkCount(op, "bos", bos, 0)];
  return Array.from(sources, (source: Source, index) => {
    const own = <T>(option: PerSource<Source, T>): T =>
      typeof option === "function" ? (option as (source: Source, index: number) => T)(source, index) : option;
    const given = start.concat(tokensOf(op, "prompt", own(prompt)));
    if (given.length === 0) throw new RangeError(`${op}: bos is null, so each prompt must have a token`);
    return {
      ...{ source, index, given },
      minTokens: checkCount(op, "minTokens", own(minTokens), 0),
      maxTokens: checkCount(op, "maxTokens", own(maxTokens) ?? tokenLimit(source), 0),
    };
  });
}
