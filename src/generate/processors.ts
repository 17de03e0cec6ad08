// From a step's logits to the scores that a search chooses by, under the options that ban, force and penalise tokens.

import { describe } from "../checks/describe.js";
import { checkCount, checkFunction } from "../checks/options.js";
import { topLogSoftmax } from "../ops/decoding.js";
import { tensor } from "../tensor/create.js";
import { accumulatorOf } from "../tensor/dtype.js";
import type { Tensor } from "../tensor/tensor.js";
import { type DecodingOptions, type Processor, type Sequence, tokensOf } from "./options.js";

export type Floats = Float32Array | Float64Array;

/** The `width` best next tokens of each row, best first, and their scores. A score of −∞ only fills a place. */
export interface Candidates {
  width: number;
  tokens: Int32Array;
  scores: Floats;
}

/** The sequence in each row, or null where the row's scores are not wanted. */
export type Rows<Source> = readonly (Sequence<Source> | null)[];

/** Up to this many banned tokens, finding that many more candidates costs less than a copy of the logits. */
const FEW_BANS = 48;

/** If bans leave less probability than this, taking theirs from 1 loses too many digits. */
const LEAST_ALLOWED = 0.05;

/** Waits for some scores, and reads them. */
export function readScores(op: string, scores: Tensor, origin = "the model's logits"): Floats {
  const values = scores.data() as Floats;
  for (const value of values) if (!(value < Infinity)) throw new Error(`${op}: ${origin} hold NaN or +Infinity`);
  return values;
}

/** Whether the `length` tokens of `run` from `start` on are the last of `ids`. */
function endsWith(ids: readonly number[], run: readonly number[], start: number, length: number): boolean {
  for (let i = 0; i < length; i++) if (ids[ids.length - length + i] !== run[start + i]) return false;
  return true;
}

function candidatesOf(op: string, top: { values: Tensor; indices: Tensor }, origin?: string): Candidates {
  const scores = readScores(op, top.values, origin);
  return { width: top.values.shape[1], tokens: top.indices.data() as Int32Array, scores };
}

/** The probability that each row's bans leave. A logit is as far from the best one as their log-probabilities are. */
function allowedShares(logits: Tensor, { width, tokens, scores }: Candidates, bans: readonly number[][]): number[] {
  const lists = bans.map((banned, row) => [
    tokens[row * width],
    ...new Set(banned.filter((id) => id < logits.shape[1])),
  ]);
  const longest = lists.reduce((most, { length }) => Math.max(most, length), 0);
  if (longest === 1) return lists.map(() => 1);
  const padded = lists.map((list) => list.concat(Array(longest - list.length).fill(0)));
  const values = logits.gather(1, tensor(padded, { dtype: "int32", device: logits.device })).data();
  return lists.map(({ length }, row) => {
    const [best, ...banned] = values.subarray(row * longest, row * longest + length);
    return banned.reduce((left, logit) => left - (Math.exp(logit - best + scores[row * width]) || 0), 1);
  });
}

/** Leaves a row of candidates without the `banned` ones, and takes `normaliser` from the scores of the rest. */
function strike(
  { width, tokens, scores }: Candidates,
  row: number,
  banned: readonly number[],
  normaliser: number,
): void {
  const end = (row + 1) * width;
  let to = row * width;
  for (let from = to; from < end; from++) {
    if (banned.includes(tokens[from])) continue;
    tokens[to] = tokens[from];
    scores[to++] = scores[from] - normaliser;
  }
  scores.fill(-Infinity, to, end);
}

/** A score is the model's log-probability unless an option has changed it. */
export class Processors<Source> {
  readonly ends: readonly number[];
  readonly #options: DecodingOptions<Source>;
  readonly #penalty: number;
  readonly #ngram: number;
  readonly #runs: readonly number[][];
  readonly #notFirst: readonly number[];
  readonly #own: readonly Processor<Source>[];
  /** The largest token that an option names, which the model must have. */
  readonly #largest: number;

  /** @param onLogits whether the penalty and the user's processors act on logits, and not on log-probabilities */
  constructor(
    readonly op: string,
    options: DecodingOptions<Source>,
    readonly onLogits: boolean,
  ) {
    const { eos = 2, repetitionPenalty = 1, noRepeatNgram = 0, suppress = [], processors = [] } = options;
    if (!(Number.isFinite(repetitionPenalty) && repetitionPenalty > 0)) {
      throw new RangeError(`${op}: repetitionPenalty must be above 0, got ${describe(repetitionPenalty)}`);
    }
    for (const [name, list] of Object.entries({ suppress, processors })) {
      if (!Array.isArray(list)) throw new TypeError(`${op}: ${name} must be an array, got ${describe(list)}`);
    }
    for (const processor of processors) checkFunction(`${op}: processors`, processor);
    if (options.canEnd !== undefined) checkFunction(`${op}: canEnd`, options.canEnd);
    if (typeof (options.renormalize ?? false) !== "boolean")
      throw new TypeError(`${op}: renormalize must be true or false`);
    this.ends = tokensOf(op, "eos", typeof eos === "number" ? [eos] : (eos ?? []));
    this.#options = { ...options };
    this.#penalty = repetitionPenalty;
    this.#ngram = checkCount(op, "noRepeatNgram", noRepeatNgram, 0);
    this.#runs = suppress.map((run) => tokensOf(op, "suppress", typeof run === "number" ? [run] : run));
    if (this.#runs.some((run) => run.length === 0)) throw new RangeError(`${op}: suppress holds an empty run`);
    this.#notFirst = tokensOf(op, "suppressFirst", options.suppressFirst ?? []);
    this.#own = [...processors];
    const forced = (["forceFirst", "forceLast"] as const).map((name) => checkCount(op, name, options[name] ?? 0, 0));
    this.#largest = [forced, this.#notFirst, ...this.#runs].flat().reduce((a, b) => Math.max(a, b));
  }

  /** At least the `count` best tokens of each row, if there are so many. */
  best(logits: Tensor, rows: Rows<Source>, count: number): Candidates {
    const bans = this.#bans(logits, rows);
    const most = bans.reduce((longest, { length }) => Math.max(longest, length), 0);
    // Bans and forced tokens need only the top of a row, which one kernel gives.
    const found = this.#rescores || most > FEW_BANS ? undefined : this.#fromTop(logits, rows, bans, count + most);
    if (found) return found;
    const top = this.#processed(logits, rows, bans).topk(Math.min(count, logits.shape[1]));
    return candidatesOf(this.op, top, "the processed scores");
  }

  /** The scores of every token, or undefined if they are the log-softmax of the logits. */
  all(logits: Tensor, rows: Rows<Source>): Tensor | undefined {
    const bans = this.#bans(logits, rows);
    const acts =
      this.#rescores || rows.some((row, i) => bans[i].length > 0 || (row && this.#forced(row) !== undefined));
    return acts ? this.#processed(logits, rows, bans) : undefined;
  }

  get #rescores(): boolean {
    return this.#penalty !== 1 || this.#own.length > 0;
  }

  /** The likeliest tokens of each row, less the banned ones; or undefined if they cannot be normalised accurately. */
  #fromTop(logits: Tensor, rows: Rows<Source>, bans: readonly number[][], count: number): Candidates | undefined {
    const candidates = candidatesOf(this.op, topLogSoftmax(logits, Math.min(count, logits.shape[1])));
    const { width, tokens, scores } = candidates;
    const allowed = this.#options.renormalize ? allowedShares(logits, candidates, bans) : undefined;
    if (allowed?.some((share) => share < LEAST_ALLOWED)) return undefined;
    for (const [i, row] of rows.entries()) {
      const forced = row ? this.#forced(row) : undefined;
      if (forced !== undefined) {
        scores.fill(-Infinity, i * width, (i + 1) * width)[i * width] = 0;
        tokens[i * width] = forced;
      } else if (bans[i].length > 0) strike(candidates, i, bans[i], Math.log(allowed?.[i] ?? 1));
    }
    return candidates;
  }

  #forced({ ids, request }: Sequence<Source>): number | undefined {
    const { forceFirst, forceLast } = this.#options;
    const made = ids.length - request.given.length;
    return (made === request.maxTokens - 1 ? forceLast : undefined) ?? (made === 0 ? forceFirst : undefined);
  }

  /** The tokens that may not come next in each row. */
  #bans({ shape: [, vocabulary] }: Tensor, rows: Rows<Source>): number[][] {
    if (this.#largest >= vocabulary) {
      throw new RangeError(
        `${this.op}: token ${this.#largest} is suppressed or forced, but the model has ${vocabulary}`,
      );
    }
    const [{ canEnd }, n] = [this.#options, this.#ngram];
    return rows.map((row) => {
      if (!row) return [];
      const { ids, request } = row;
      const made = ids.length - request.given.length;
      const banned = made === 0 ? [...this.#notFirst] : [];
      if (made < request.minTokens || (canEnd && !canEnd(ids.slice(request.given.length)))) banned.push(...this.ends);
      for (const run of this.#runs) if (endsWith(ids, run, 0, run.length - 1)) banned.push(run[run.length - 1]);
      for (let i = 0; n > 0 && i + n <= ids.length; i++) if (endsWith(ids, ids, i, n - 1)) banned.push(ids[i + n - 1]);
      return banned;
    });
  }

  /** Edits a copy of the logits on the host. */
  #processed(logits: Tensor, rows: Rows<Source>, bans: readonly number[][]): Tensor {
    const { shape, device } = logits;
    const wide = logits.to(accumulatorOf(logits.dtype));
    const top = topLogSoftmax(wide, 1);
    const [best, bestTokens] = [readScores(this.op, top.values), top.indices.data()];
    const all = (this.onLogits ? wide : wide.logSoftmax()).data() as Floats;
    const normalisers = rows.map((row, i) => {
      const scores = all.subarray(i * shape[1], (i + 1) * shape[1]);
      const normaliser = scores[bestTokens[i]] - best[i] || 0; // NaN in a row that allows no token
      if (row) this.#edit(scores, row, bans[i], normaliser);
      return [normaliser];
    });
    const edited = tensor(all, { shape, device });
    if (this.#options.renormalize) return edited.logSoftmax();
    return this.onLogits ? edited.sub(tensor(normalisers, { dtype: wide.dtype, device })) : edited;
  }

  /** @param certain the score that stands for a probability of 1 */
  #edit(scores: Floats, row: Sequence<Source>, banned: readonly number[], certain: number): void {
    if (this.#penalty !== 1) {
      for (const token of new Set(row.ids)) scores[token] *= scores[token] < 0 ? this.#penalty : 1 / this.#penalty;
    }
    for (const token of banned) scores[token] = -Infinity;
    const forced = this.#forced(row);
    if (forced !== undefined) scores.fill(-Infinity)[forced] = certain;
    for (const processor of this.#own) {
      const result = processor([...row.ids], scores, row.request.source);
      if (typeof result !== "object" || result === null || result === scores) continue;
      if ((result as Floats).length === scores.length) scores.set(result as Floats);
      else throw new TypeError(`${this.op}: a processor returned ${describe(result)}, not ${scores.length} scores`);
    }
  }
}
