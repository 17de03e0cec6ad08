import { describe } from "../tensor/dtype.js";
import { type Candidates, checkCount, Decoding, type DecodingOptions, type StepModel, tokenLimit } from "./decoding.js";

export interface BeamOptions<Source = unknown> extends DecodingOptions<Source> {
  /** How many hypotheses to extend at each step. 1 is greedy search. Default 5. */
  beam?: number;
  /** α in score = log P / ((5 + tokens) / 6)^α, from Wu et al. (2016). More favours longer output. Default 0.6. */
  lengthPenalty?: number;
}

/** A finished sequence. */
export interface Hypothesis {
  /** Without the start and end tokens. */
  ids: number[];
  /** Its log-probability over the length penalty. */
  score: number;
}

/** An unfinished sequence, as a chain back to the start, and the row of the model's state that it comes from. */
interface Prefix {
  before?: Prefix;
  token: number;
  logProbability: number;
  row: number;
}

function idsOf(last: Prefix): number[] {
  const ids: number[] = [];
  for (let prefix = last; prefix.before; prefix = prefix.before) ids.push(prefix.token);
  return ids.reverse();
}

/** The search for one source. */
class Search {
  best: Hypothesis = { ids: [], score: -Infinity };
  live: Prefix[];

  constructor(
    start: Prefix,
    readonly limit: number,
    readonly penalty: (tokens: number) => number,
  ) {
    this.live = [start];
    if (limit === 0) this.best.score = 0;
  }

  /** Extends the live prefixes, whose rows start at `firstRow`, to `length` tokens. */
  advance(
    { width, tokens, logProbabilities }: Candidates,
    firstRow: number,
    length: number,
    beam: number,
    eos: number | null,
  ): void {
    const extended = this.live.flatMap((before, i) =>
      Array.from({ length: width }, (_, rank): Prefix => {
        const [row, at] = [firstRow + i, (firstRow + i) * width + rank];
        return { before, token: tokens[at], logProbability: before.logProbability + logProbabilities[at], row };
      }),
    );
    const kept = extended.sort((a, b) => b.logProbability - a.logProbability || 0).slice(0, beam);
    for (const prefix of kept) {
      const score = prefix.logProbability / this.penalty(length);
      if ((prefix.token !== eos && length !== this.limit) || score <= this.best.score) continue;
      this.best = { ids: idsOf(prefix).slice(0, prefix.token === eos ? -1 : undefined), score };
    }
    // A log-probability only falls, so the most that a prefix can score is its present one over the kindest penalty.
    const kindest = Math.max(this.penalty(length + 1), this.penalty(this.limit));
    const canWin = (prefix: Prefix): boolean =>
      prefix.token !== eos && prefix.logProbability / kindest > this.best.score;
    this.live = length < this.limit ? kept.filter(canWin) : [];
  }
}

/**
 * The best sequence that beam search finds for each source. A source's search ends when none of its live hypotheses can
 * still beat its best finished one, and its rows then leave the batch. Call `eval()` on the model first.
 */
export function beamSearch<Source, State>(
  model: StepModel<Source, State>,
  sources: readonly Source[],
  options: BeamOptions<Source> = {},
): Hypothesis[] {
  const op = "beamSearch";
  const { beam = 5, lengthPenalty = 0.6, bos = 1, eos = 2 } = options;
  checkCount(op, "beam", beam, 1);
  if (!Number.isFinite(lengthPenalty))
    throw new RangeError(`${op}: lengthPenalty is ${describe(lengthPenalty)}, not a number`);
  if (!Array.isArray(sources)) throw new TypeError(`${op}: expected an array of sources, got ${describe(sources)}`);
  if (sources.length === 0) return [];
  const penalty = (tokens: number): number => ((5 + tokens) / 6) ** lengthPenalty;
  const searches = sources.map(
    (source, row) => new Search({ token: bos, logProbability: 0, row }, tokenLimit(op, source, options), penalty),
  );

  using decoding = new Decoding(op, model, sources);
  let active = searches;
  let rows = searches.map((search) => search.live[0]);
  for (let length = 1; active.length > 0; length++) {
    const candidates = decoding.step(
      rows.map((prefix) => prefix.token),
      beam,
    );
    for (const [i, search] of active.entries())
      search.advance(candidates, (i * rows.length) / active.length, length, beam, eos);
    active = active.filter((search) => search.live.length > 0);

    // Every source gets as many rows as the one with most, so that a model can share work between them.
    const each = active.reduce((most, search) => Math.max(most, search.live.length), 0);
    const next = active.flatMap(({ live }) => Array.from({ length: each }, (_, i) => live[i] ?? live[0]));
    const moved = next.length !== rows.length || next.some((prefix, row) => prefix.row !== row);
    if (moved && next.length > 0) decoding.reorder(next.map((prefix) => prefix.row));
    rows = next;
  }
  return searches.map((search) => search.best);
}
