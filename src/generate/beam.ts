// The hypotheses of one source, and the rules that rank and end them. Greedy search and sampling are a beam of 1.

import { describe } from "../checks/describe.js";
import { checkCount } from "../checks/options.js";
import type { Request, Sequence } from "./options.js";
import type { Candidates } from "./processors.js";

/** How wide a search is, and how it ranks and ends its hypotheses. */
export interface RuleOptions {
  /** How many hypotheses to extend at each step. 1 is greedy search. */
  beam?: number;
  /** α in the rule's score. More favours longer output. Default 0.6, or 1 under the rule "transformers". */
  lengthPenalty?: number;
  /**
   * "heed", the default, scores log P / ((5 + tokens) / 6)^α, from Wu et al. (2016), and ends when no hypothesis can
   * still win. "transformers" scores log P / tokens^α, and searches as that library does.
   */
  rule?: "heed" | "transformers";
  /** For the rule "transformers": its `early_stopping`. Default false. */
  earlyStopping?: boolean | "never";
}

export const RULE_KEYS = ["beam", "lengthPenalty", "rule", "earlyStopping"];

/** A finished sequence. */
export interface Hypothesis {
  /** Without the start token, the prompt and the end token. */
  ids: number[];
  /** Its log-probability over the length penalty. */
  score: number;
  /** Whether it was cut short: it reached `maxTokens`, or no token was allowed to follow. */
  truncated: boolean;
}

export interface Rule {
  beam: number;
  /** How many finished hypotheses to hold. The worst of them is the one to beat. */
  holds: number;
  /** Whether a hypothesis that ends gives its place in the beam to the next best. */
  refills: boolean;
  /** What a log-probability is divided by. `tokens` counts the end token. */
  penalty(tokens: number): number;
  /** The hypotheses to go on with, out of `live`, which have `length` tokens and come best first. */
  survivors<T extends { score: number }>(live: T[], length: number, limit: number, toBeat: number): T[];
}

/** Each hypothesis has its own row of logits and its own cache, and wider beams than a few dozen translate no better. */
const MAX_BEAM = 4096;

/** Returns `beam`, which must have room for a list of `n`. */
export function checkBeam(op: string, beam: number, n: number): number {
  if (checkCount(op, "beam", beam, n) <= MAX_BEAM) return beam;
  throw new RangeError(`${op}: a beam holds at most ${MAX_BEAM}, not ${beam}`);
}

function heedRule(beam: number, n: number, alpha = 0.6): Rule {
  const penalty = (tokens: number): number => ((5 + tokens) / 6) ** alpha;
  return {
    ...{ beam, holds: n, refills: false, penalty },
    survivors(live, length, limit, toBeat) {
      // A log-probability only falls, so the most that one can score is its present one over the kindest penalty.
      const kindest = Math.max(penalty(length + 1), penalty(limit));
      return live.filter(({ score }) => score / kindest > toBeat);
    },
  };
}

function transformersRule(beam: number, earlyStopping: boolean | "never" = false, alpha = 1): Rule {
  const penalty = (tokens: number): number => tokens ** alpha;
  return {
    ...{ beam, holds: beam, refills: beam > 1, penalty },
    survivors(live, length, limit, toBeat) {
      if (earlyStopping === true) return toBeat === -Infinity ? live : [];
      const hoped = earlyStopping === "never" && alpha > 0 ? limit : length;
      return live[0]?.score / penalty(hoped) > toBeat ? live : [];
    },
  };
}

/** The rule of a search for the `n` best. */
export function ruleOf(op: string, n: number, options: RuleOptions): Rule {
  const { beam = n, lengthPenalty, rule = "heed", earlyStopping } = options;
  checkBeam(op, beam, n);
  if (lengthPenalty !== undefined && !Number.isFinite(lengthPenalty)) {
    throw new RangeError(`${op}: lengthPenalty is ${describe(lengthPenalty)}, not a number`);
  }
  if (![undefined, true, false, "never"].includes(earlyStopping)) {
    throw new TypeError(`${op}: earlyStopping must be true, false or "never", got ${describe(earlyStopping)}`);
  }
  if (rule === "transformers") return transformersRule(beam, earlyStopping, lengthPenalty);
  if (rule !== "heed") throw new TypeError(`${op}: rule must be "heed" or "transformers", got ${describe(rule)}`);
  if (earlyStopping !== undefined) throw new TypeError(`${op}: earlyStopping goes with the rule "transformers"`);
  return heedRule(beam, n, lengthPenalty);
}

/** An unfinished sequence. */
export interface Prefix<Source> extends Sequence<Source> {
  /** The sum of its tokens' scores. */
  score: number;
  /** The row of the model's state that it continues. */
  row: number;
}

/** The search for one source. */
export class Beam<Source> {
  /** Best first. */
  readonly finished: Hypothesis[] = [];
  /** Best first. */
  live: Prefix<Source>[] = [];
  /** How many tokens `settle` has given out. */
  #settled = 0;

  constructor(
    readonly request: Request<Source>,
    readonly rule: Rule,
    readonly ends: readonly number[],
    readonly forcesLast: boolean,
  ) {
    if (request.maxTokens === 0) this.finished.push({ ids: [], score: 0, truncated: true });
    else this.live.push({ request, ids: [...request.given], score: 0, row: 0 });
  }

  get #toBeat(): number {
    return this.finished[this.rule.holds - 1]?.score ?? -Infinity;
  }

  /** Extends the live prefixes by a token. Theirs are the rows of `candidates` from `first` on. */
  advance({ width, tokens, scores }: Candidates, first: number): void {
    const { request, rule, live: parents } = this;
    const length = parents[0].ids.length - request.given.length + 1;
    const last = length === request.maxTokens;
    const live: Prefix<Source>[] = [];
    // Each row's candidates come best first, so the rows are merged. `taken` counts those of each that have been used.
    const taken = parents.map(() => 0);
    for (let rank = 0; rank < rule.beam || (rule.refills && !last && live.length < rule.beam); rank++) {
      let [parent, score] = [-1, -Infinity];
      for (let i = 0; i < parents.length; i++) {
        const total = taken[i] < width ? parents[i].score + scores[(first + i) * width + taken[i]] : -Infinity;
        if (total > score) [parent, score] = [i, total];
      }
      if (parent < 0) break;
      const [{ ids }, row] = [parents[parent], first + parent];
      const token = tokens[row * width + taken[parent]++];
      const ends = this.ends.includes(token);
      if (!ends && !last) live.push({ request, ids: ids.concat(token), score, row });
      else if (rank < rule.beam) {
        this.#finish(ends ? ids : ids.concat(token), score / rule.penalty(length), !ends || (last && this.forcesLast));
      }
    }
    this.live = rule.survivors(live, length, request.maxTokens, this.#toBeat);
    if (this.live.length === 0 && this.finished.length === 0) this.#finish(parents[0].ids, -Infinity, true);
  }

  #finish(ids: readonly number[], score: number, truncated: boolean): void {
    if (score < this.#toBeat) return;
    const place = this.finished.findLastIndex((better) => better.score >= score) + 1;
    this.finished.splice(place, 0, { ids: ids.slice(this.request.given.length), score, truncated });
    this.finished.splice(this.rule.holds);
  }

  /** The next tokens of the best result: those on which every hypothesis that might become it now agrees. */
  settle(): number[] {
    const [best, start] = [this.finished[0]?.ids, this.request.given.length];
    const tokens: number[] = [];
    for (; ; this.#settled++) {
      const at = this.#settled;
      const token = best ? best[at] : this.live[0].ids[start + at];
      if (token === undefined || this.live.some(({ ids }) => ids[start + at] !== token)) return tokens;
      tokens.push(token);
    }
  }
}
