// Examples as token ids, and the tenth of them that is held out.
import { crc32 } from "node:zlib";
import type { Corpus, Sentences } from "../../text/corpus.js";

/** What a model reads, and what it should answer: a text, the token after each of its own, or one class. */
export interface Example {
  source: Int32Array;
  target: Int32Array;
}

/** The label of a token whose successor is not learned. */
export const IGNORED = -100;

function joined(lists: readonly Int32Array[]): Sentences {
  const offsets = new Uint32Array(lists.length + 1);
  for (const [i, list] of lists.entries()) offsets[i + 1] = offsets[i] + list.length;
  const ids = new Int32Array(offsets[lists.length]);
  for (const [i, list] of lists.entries()) ids.set(list, offsets[i]);
  return { ids, offsets };
}

/** Examples end to end, as `planBatches` takes them. */
export function corpusOf(examples: readonly Example[], skipped: Corpus["skipped"]): Corpus {
  const [source, target] = (["source", "target"] as const).map((side) => joined(examples.map((each) => each[side])));
  return { size: examples.length, source, target, skipped };
}

/** One side of the examples at `indices`. */
export function listsOf({ ids, offsets }: Sentences, indices: Int32Array): Int32Array[] {
  return Array.from(indices, (i) => ids.subarray(offsets[i], offsets[i + 1]));
}

/** The same, end to end. */
export function packed(side: Sentences, indices: Int32Array): { ids: Int32Array; offsets: number[] } {
  const { ids, offsets } = joined(listsOf(side, indices));
  return { ids, offsets: [...offsets] };
}

/** A text for a causal model, which learns the tokens that `learns` accepts by their place. */
export function causalExample(ids: ArrayLike<number>, learns = (_: number): boolean => true): Example {
  const all = Int32Array.from(ids);
  return { source: all.subarray(0, -1), target: all.subarray(1).map((id, i) => (learns(i + 1) ? id : IGNORED)) };
}

/**
 * Splits off a tenth of each class, whatever the seed and the order of the file. Examples with one source stay together,
 * or the score would be of memory. The first of a class always stays.
 */
export function holdOut(examples: readonly Example[], classOf: (example: Example) => number): [Example[], Example[]] {
  const keys = examples.map(({ source }) => crc32(source));
  const classes = new Map(examples.map((example, i) => [keys[i], classOf(example)]));
  const order = [...classes].sort(([a, classA], [b, classB]) => classA - classB || a - b);
  const held = new Set<number>();
  for (const [i, [key, own]] of order.entries()) {
    if (held.size < Math.round((i + 1) / 10) && own === order[i - 1][1]) held.add(key);
  }
  return [examples.filter((_, i) => !held.has(keys[i])), examples.filter((_, i) => held.has(keys[i]))];
}
