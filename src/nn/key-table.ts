// Where a cache's keys lie. Each layer has a pool with a row for each token, and nothing in it is ever moved. Reordering
// the batch changes only this table, which the layers share. A step's tokens take the rows that it has left unused.
import { longestOf } from "../ops/packing.js";
import type { SequenceLayout } from "./layout.js";

/** In place of a pool's row. */
export const PADDING = -1;

/** For each row of the batch and each column so far, the pool's row that holds that key. It never changes. */
export class KeyTable {
  static readonly EMPTY: KeyTable = new KeyTable(new Int32Array(0), [], 0, 0);
  #compact: Int32Array | undefined;
  #vacant: number[] | undefined;

  private constructor(
    /** [rows, columns]. */
    readonly places: Int32Array,
    /** The real keys of each row. */
    readonly lengths: readonly number[],
    readonly columns: number,
    /** The rows of the pool that have been written. */
    readonly taken: number,
  ) {}

  get ragged(): boolean {
    return this.lengths.some((length) => length < this.columns);
  }

  get longest(): number {
    return longestOf(this.lengths);
  }

  /** Those of them that no row of the batch reads any more. Under beam search, that is most. */
  get vacant(): readonly number[] {
    if (this.#vacant) return this.#vacant;
    const read = new Uint8Array(this.taken);
    for (const place of this.places) if (place !== PADDING) read[place] = 1;
    this.#vacant = [];
    for (let place = 0; place < read.length; place++) if (!read[place]) this.#vacant.push(place);
    return this.#vacant;
  }

  /** With the tokens of `layout` as new columns. They go to the end of the pool, but in a `step` first to vacant rows. */
  extended({ batch, shape, packed, longest, lengths, firsts }: SequenceLayout, step: boolean): KeyTable {
    const [columns, vacant] = [this.columns + longest, step ? this.vacant : []];
    const placeOf = (token: number): number => vacant[token] ?? this.taken + token - vacant.length;
    const places = new Int32Array(batch * columns).fill(PADDING);
    for (let row = 0; row < batch; row++) {
      for (let j = 0; j < this.columns; j++) places[row * columns + j] = this.places[row * this.columns + j];
      for (let i = 0; i < lengths[row]; i++) places[row * columns + this.columns + i] = placeOf(firsts[row] + i);
    }
    const total = lengths.map((length, row) => length + (this.lengths[row] ?? 0));
    const added = shape[0] * (packed ? 1 : shape[1]);
    return new KeyTable(places, total, columns, this.taken + Math.max(0, added - vacant.length));
  }

  /** With row i going on from row `parents[i]`. */
  reordered(parents: readonly number[]): KeyTable {
    const { columns } = this;
    const places = new Int32Array(parents.length * columns);
    for (const [row, parent] of parents.entries()) {
      if (parent < 0 || parent >= this.lengths.length)
        throw new RangeError(`reorder: index ${parent} is out of range for a size of ${this.lengths.length}`);
      for (let j = 0; j < columns; j++) places[row * columns + j] = this.places[parent * columns + j];
    }
    const lengths = parents.map((parent) => this.lengths[parent]);
    return new KeyTable(places, lengths, columns, this.taken);
  }

  /** As the step kernel reads it, [rows, 1 + room]: each row's length, and then its places without the padding. */
  compact(room: number): Int32Array {
    const { lengths, columns, places } = this;
    if (this.#compact?.length === lengths.length * (1 + room)) return this.#compact;
    const all = new Int32Array(lengths.length * (1 + room));
    for (let row = 0; row < lengths.length; row++) {
      let at = row * (1 + room);
      all[at] = lengths[row];
      for (let j = row * columns; j < (row + 1) * columns; j++) if (places[j] !== PADDING) all[++at] = places[j];
    }
    this.#compact = all;
    return all;
  }

  /** [rows, columns]: how many real keys of its row come before each. */
  positions(): Int32Array {
    let count = 0;
    return this.places.map((place, at) => {
      if (at % this.columns === 0) count = 0;
      return place === PADDING ? count : count++;
    });
  }
}
