import { checkCount, checkOptions, refuseExtra } from "../checks/options.js";
import type { Corpus, Sentences } from "./corpus.js";
import { SPECIAL_IDS } from "./vocabulary.js";

/** How `planBatches` orders and cuts a corpus. */
export interface BatchOptions {
  /** The most tokens in a batch on either side, end ids included. */
  batchTokens: number;
  /** Without a seed the pairs stay in corpus order. */
  seed?: number;
  /** Each epoch of a seed has its own order. The default is 0. */
  epoch?: number;
}

/** Pairs packed end to end, with no padding. Sentence `i` runs from `offsets[i]` up to `offsets[i + 1]`. */
export interface Batch {
  /** Each source sentence, then the end id. */
  source: Int32Array;
  sourceOffsets: number[];
  /** The decoder's input: the start id, then each target sentence. */
  target: Int32Array;
  /** What the decoder should predict: each target sentence, then the end id. */
  labels: Int32Array;
  /** For both `target` and `labels`. */
  targetOffsets: number[];
}

/**
 * Deals the index of every pair into exactly one batch. A pair longer than `batchTokens` gets a batch to itself.
 * The plan depends on the arguments alone, so a resumed run can make it again.
 */
export function planBatches(corpus: Corpus, options: BatchOptions): Int32Array[] {
  refuseExtra("planBatches", arguments, 2);
  const { batchTokens, seed, epoch = 0 } = checkOptions("planBatches", options, ["batchTokens", "seed", "epoch"]);
  checkCount("planBatches", "batchTokens", batchTokens, 1);
  checkCount("planBatches", "epoch", epoch, 0);
  if (seed !== undefined) checkCount("planBatches", "seed", seed, -Infinity);
  const order = new Int32Array(corpus.size).map((_, i) => i);
  if (seed !== undefined) shuffle(order, seed, epoch);

  const source = packedOffsets(corpus.source, order);
  const target = packedOffsets(corpus.target, order);
  const tokens = (start: number, end: number): number =>
    Math.max(source[end] - source[start], target[end] - target[start]);

  const starts = order.length > 0 ? [0] : [];
  for (let i = 1; i < order.length; i++) if (tokens(starts[starts.length - 1], i + 1) > batchTokens) starts.push(i);

  // The last two batches share their pairs evenly: a step on a few left-over sentences would be mostly noise.
  const last = starts.length - 1;
  while (last > 0 && tokens(starts[last] - 1, order.length) <= tokens(starts[last - 1], starts[last] - 1)) {
    starts[last]--;
  }
  return starts.map((start, i) => order.slice(start, starts[i + 1]));
}

/** Gathers the pairs at `indices`, in that order, and adds their start and end ids. */
export function packBatch(corpus: Corpus, indices: Int32Array | readonly number[]): Batch {
  refuseExtra("packBatch", arguments, 2);
  for (const index of indices) {
    if (!Number.isInteger(index) || index < 0 || index >= corpus.size) {
      throw new RangeError(`packBatch: there is no pair ${index} in a corpus of ${corpus.size}`);
    }
  }
  const sourceOffsets = packedOffsets(corpus.source, indices);
  const targetOffsets = packedOffsets(corpus.target, indices);
  // The sentences overwrite all of each filling but one slot apiece.
  const source = new Int32Array(sourceOffsets[indices.length]).fill(SPECIAL_IDS.eos);
  const target = new Int32Array(targetOffsets[indices.length]).fill(SPECIAL_IDS.bos);
  const labels = new Int32Array(target.length).fill(SPECIAL_IDS.eos);
  for (const [row, index] of indices.entries()) {
    const translation = sentence(corpus.target, index);
    source.set(sentence(corpus.source, index), sourceOffsets[row]);
    target.set(translation, targetOffsets[row] + 1);
    labels.set(translation, targetOffsets[row]);
  }
  return { source, sourceOffsets, target, labels, targetOffsets };
}

function sentence({ ids, offsets }: Sentences, index: number): Int32Array {
  return ids.subarray(offsets[index], offsets[index + 1]);
}

/** Where the chosen sentences fall when laid end to end, each with one special id. */
function packedOffsets({ offsets }: Sentences, indices: Iterable<number>): number[] {
  const packed = [0];
  for (const index of indices) packed.push(packed[packed.length - 1] + offsets[index + 1] - offsets[index] + 1);
  return packed;
}

/** Fisher–Yates, where each draw is a hash of the seed, the epoch and the place. */
function shuffle(order: Int32Array, seed: number, epoch: number): void {
  const key = [Math.floor(seed / 2 ** 32), seed, epoch].reduce((state, word) => hash(state ^ word), 1);
  for (let i = order.length - 1; i > 0; i--) {
    const j = Math.floor((hash(key ^ hash(i)) / 2 ** 32) * (i + 1));
    [order[i], order[j]] = [order[j], order[i]];
  }
}

/** Scrambles 32 bits one to one, with the constants of MurmurHash3's last stage. */
function hash(word: number): number {
  const once = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
  return (twice ^ (twice >>> 16)) >>> 0;
}
