// Batches rounded up to a few fixed sizes, so that a few CUDA graphs serve a whole run.
import type { PackedPairs, TensorPairs } from "../models/index.js";
import { type Indices, lengthsOf, longestOf, numbersIn } from "../ops/packing.js";
import { powerOfTwo } from "../tensor/layout.js";
import { Tensor } from "../tensor/tensor.js";

/** Sentence pairs, with the token that should follow each of the target's. */
export type Batch = PackedPairs & { labels: Indices };

/** The room on each side of a batch. */
export interface Room {
  tokens: number;
  sentences: number;
  maxLength: number;
}

/** The label that a loss ignores by default. */
const IGNORED = -100;

const hostOf = (ids: Indices): ArrayLike<number> => (ids instanceof Tensor ? ids.data() : ids);

function sidesOf({
  source,
  sourceOffsets,
  target,
  targetOffsets,
}: Batch): { ids: ArrayLike<number>; offsets: number[] }[] {
  return [
    { ids: hostOf(source), offsets: numbersIn(sourceOffsets) },
    { ids: hostOf(target), offsets: numbersIn(targetOffsets) },
  ];
}

/** The rows in a tile of a GPU's products. */
const TILE = 128;

/**
 * Room for any of the batches. Spare sentences are empty. Spare tokens cost work, so they are at most an eighth, and
 * stop at the tile that holds `batchTokens`: most batches are nearly that large, and one more tile can be a whole wave.
 */
export function roomFor(batches: readonly Batch[], batchTokens = Infinity): Room {
  const sides = batches.flatMap(sidesOf);
  const tokens = longestOf(sides.map(({ ids }) => ids.length));
  const unit = powerOfTwo(tokens, 16) / 16;
  const most = Math.ceil(batchTokens / TILE) * TILE;
  return {
    tokens: Math.min(Math.ceil(tokens / unit) * unit, tokens <= most ? most : Infinity),
    sentences: powerOfTwo(longestOf(sides.map(({ offsets }) => offsets.length - 1)), 16),
    maxLength: powerOfTwo(
      longestOf(sides.flatMap(({ ids, offsets }) => lengthsOf("trainStep", offsets, ids.length))),
      16,
    ),
  };
}

/** A batch as one array, for one upload: the labels, and then each side's ids, positions and offsets. */
export function fitInto(batch: Batch, { tokens, sentences }: Room): Int32Array {
  const all = new Int32Array(5 * tokens + 2 * (sentences + 1)).fill(IGNORED, 0, tokens);
  all.set(hostOf(batch.labels));
  for (const [side, { ids, offsets }] of sidesOf(batch).entries()) {
    const part = all.subarray(tokens + side * (2 * tokens + sentences + 1));
    part.set(ids);
    for (let s = 1; s < offsets.length; s++) {
      for (let at = offsets[s - 1]; at < offsets[s]; at++) part[tokens + at] = at - offsets[s - 1];
    }
    part.fill(offsets[offsets.length - 1], 2 * tokens, 2 * tokens + sentences + 1).set(offsets, 2 * tokens);
  }
  return all;
}

/** The parts of an uploaded `fitInto`. */
export function partsOf(all: Tensor, { tokens, sentences, maxLength }: Room): TensorPairs & { labels: Tensor } {
  const side = [tokens, tokens, sentences + 1];
  const [labels, source, sourcePositions, sourceOffsets, target, targetPositions, targetOffsets] = all.split([
    tokens,
    ...side,
    ...side,
  ]);
  return { labels, source, sourcePositions, sourceOffsets, target, targetPositions, targetOffsets, maxLength };
}
