// A search as work for the batcher, which translating and generating share.

import { checkCount } from "../checks/options.js";
import type { Hypothesis, StepModel } from "../generate/index.js";
import { type GenerateOptions, searchSteps } from "../generate/search.js";
import { getRngState, type RngState, rand, setRngState } from "../tensor/random.js";
import { scope } from "../tensor/scope.js";
import type { Item, Job, Work } from "./batcher.js";

/** One source, and what the search found for it. */
export interface Search extends Item {
  ids: number[];
  minTokens?: number;
  maxTokens: number;
  /** For sampling: a random number for each token. */
  uniforms?: () => ArrayLike<number>;
  /** Hears of the tokens that are certain so far. A search that is tried again begins anew. */
  onTokens?: (ids: readonly number[]) => void;
  found: Hypothesis[];
}

/** A row of the decoder takes about as long as this many tokens of a source, because of the output layer. */
const ROW_SIZE = 4;

/**
 * About 32 sentences, for a beam of up to 4. A step for those takes less time than the whole search for one, so it delays
 * a short call little, and fewer would spend much of their time on the last rows of each batch.
 */
const leastSizeFor = (beam = 1): number => 256 * (1 + Math.min(beam, 4));

export function searchFor(ids: number[], beam: number, maxTokens: number): Search {
  return { ids, size: ids.length + ROW_SIZE * beam, maxTokens, found: [] };
}

/** Checks the options at once. Those that are functions must be the same for every call on the model. */
export function searchWork(
  op: string,
  model: StepModel<ArrayLike<number>, unknown>,
  n: number,
  options: GenerateOptions<ArrayLike<number>>,
): Work<Search> {
  searchSteps(op, model, [], n, options);
  function* run(jobs: readonly Job<Search>[]): Generator<void> {
    const items = jobs.map(({ item }) => item);
    const uniforms = items.map((item) => item.uniforms?.() ?? []);
    const certain = items.map((): number[] => []);
    const steps = searchSteps(
      op,
      model,
      items.map(({ ids }) => ids),
      n,
      {
        ...options,
        minTokens: (_, i) => items[i].minTokens ?? 0,
        maxTokens: (_, i) => items[i].maxTokens,
        wanted: (i) => jobs[i].wanted(),
        onFinished(i, found) {
          items[i].found = found;
          jobs[i].finish();
        },
      },
      (i, token) => uniforms[i][token],
    );
    for (const settled of steps) {
      for (const { source, token } of settled) {
        certain[source].push(token);
        if (jobs[source].wanted()) items[source].onTokens?.(certain[source]);
      }
      yield;
    }
  }
  return { key: JSON.stringify([n, options]), leastSize: leastSizeFor(options.beam), run };
}

/** The numbers that `rand` gives from `state`. The thread's generator is left as it was. */
function drawFrom(state: RngState, count: number): ArrayLike<number> {
  const before = getRngState();
  try {
    setRngState(state);
    return scope(() => rand([count]).data());
  } finally {
    setRngState(before);
  }
}

/**
 * Gives each search of a call its own draw, from `seed` or else from the thread's generator. They are dealt in the order
 * of the inputs, so that a sample does not depend on how those fall into batches or calls.
 */
export function dealer(op: string, seed: number | undefined): (search: Search) => Search {
  if (seed !== undefined) checkCount(op, "seed", seed, 0);
  let calls = 0;
  return (search) => {
    const state = seed === undefined ? getRngState() : { seed, calls: calls++ };
    if (seed === undefined) setRngState({ ...state, calls: state.calls + 1 });
    return { ...search, uniforms: () => drawFrom(state, search.maxTokens) };
  };
}
