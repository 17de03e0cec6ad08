// Between the two layouts of a batch: packed, [tokens, …] with offsets, and padded, [sentences, longest, …].

import { describe } from "../checks/describe.js";
import { tensor, zeros } from "../tensor/create.js";
import { checkValue } from "../tensor/dtype.js";
import { checkTensor, Tensor } from "../tensor/tensor.js";
import { composite } from "./fused.js";
import { concat } from "./shape.js";

/** Lengths, offsets or other whole numbers: an array, or an int32 tensor with one axis. */
export type Indices = Tensor | ArrayLike<number>;

/** The numbers themselves. Reading a tensor waits for its device. */
export function numbersIn(indices: Indices): number[] {
  return Array.from(indices instanceof Tensor ? indices.data() : indices);
}

/** The same, for indices that a user gave to `op`. */
export function checkedList(op: string, indices: Indices): number[] {
  if (indices instanceof Tensor) checkTensor(op, indices);
  const values = indices instanceof Tensor ? indices.data() : indices;
  if (typeof values?.length !== "number")
    throw new TypeError(`${op}: expected lengths or offsets, got ${describe(values)}`);
  const [list, name]: [number[], string] = [[], `${op}: lengths or offsets`];
  for (let i = 0; i < values.length; i++) list.push(checkValue(name, values[i], "float64"));
  return list;
}

/** The length of each sentence, from offsets into `rows` rows. */
export function lengthsOf(op: string, offsets: readonly number[], rows: number): number[] {
  if (offsets.length === 0) throw new RangeError(`${op}: offsets need a first entry, and then one for each sentence`);
  const bad = offsets.findIndex((at, i) => !Number.isInteger(at) || at < (i > 0 ? offsets[i - 1] : 0) || at > rows);
  if (bad >= 0) throw new RangeError(`${op}: offset ${offsets[bad]} is out of order, or out of range for ${rows} rows`);
  return offsets.slice(1).map((end, i) => end - offsets[i]);
}

export function longestOf(lengths: readonly number[]): number {
  return lengths.reduce((a, b) => Math.max(a, b), 0);
}

/** The rows of x at `picks`, as [...shape, …]. A pick equal to the number of rows gives zeros. */
export function take(x: Tensor, picks: Int32Array, shape: number[]): Tensor {
  const { dtype, device } = x;
  const extended = concat([x, zeros(x.shape.with(0, 1), { dtype, device })]);
  return extended.embedding(tensor(picks, { shape, device }));
}

/** Packed rows as [sentences, longest, …], with zeros after each sentence. */
export function pad(x: Tensor, offsets: readonly number[], longest: number): Tensor {
  const picks = new Int32Array((offsets.length - 1) * longest).map((_, slot) => {
    const sentence = Math.floor(slot / longest);
    const row = offsets[sentence] + (slot % longest);
    return row < offsets[sentence + 1] ? row : x.shape[0];
  });
  return composite(() => take(x, picks, [offsets.length - 1, longest]));
}

/** The inverse of `pad`, as `rows` rows. Those outside every sentence are zeros. */
export function unpad(x: Tensor, offsets: readonly number[], rows: number): Tensor {
  const [sentences, longest, ...rest] = x.shape;
  const picks = new Int32Array(rows).fill(sentences * longest);
  for (let s = 0; s < sentences; s++) {
    for (let row = offsets[s]; row < offsets[s + 1]; row++) picks[row] = s * longest + row - offsets[s];
  }
  return composite(() => take(x.reshape([sentences * longest, ...rest]), picks, [rows]));
}

/** Sentences laid end to end. */
export function pack(sentences: readonly ArrayLike<number>[]): { ids: number[]; offsets: number[]; lengths: number[] } {
  const lengths = sentences.map(({ length }) => length);
  const offsets = [0];
  for (const length of lengths) offsets.push(offsets[offsets.length - 1] + length);
  return { ids: sentences.flatMap((sentence) => Array.from(sentence)), offsets, lengths };
}
