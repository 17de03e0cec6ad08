// What a cache holds for one use of one layer.
import { mode } from "../autograd/mode.js";
import { cannotRepeat, everyRun, unrecorded } from "../native/observers.js";
import { concat } from "../ops/index.js";
import { take } from "../ops/packing.js";
import { asIndices } from "../tensor/create.js";
import type { DType } from "../tensor/dtype.js";
import { empty, mapInto, narrow } from "../tensor/kernels.js";
import { powerOfTwo, sameShape, show, sizeOf } from "../tensor/layout.js";
import { keep, scope } from "../tensor/scope.js";
import { Tensor } from "../tensor/tensor.js";
import { KeyTable, PADDING } from "./key-table.js";
import type { SequenceLayout } from "./layout.js";

/** Room for keys doubles from this many in each row. Most sentences then need no more than one move. */
const FIRST_ROOM = 32;

/** Tokens. A move copies the keys and records the step again, so it must not come every few steps. */
const LEAST_SPARE = 256;

/** The keys that a row has room for, once it has `length`. */
export function roomFor(length: number): number {
  return powerOfTwo(length, FIRST_ROOM);
}

/** @internal Keys and values, as two pools of [tokens, heads, width], with the table of where each row's lie. */
export abstract class CacheEntry {
  /** As the last pass left it. */
  table: KeyTable = KeyTable.EMPTY;
  /** With what the pass under way has added. Absent if that has not used this entry. */
  pending: KeyTable | undefined;
  pools: readonly Tensor[] = [];

  constructor(readonly stored: DType | undefined) {}

  /** A copy of the keys and of the values for each row, [rows, columns, …], with zeros for padding. */
  unshare(): Tensor[] {
    cannotRepeat("use a cache for anything but one unmasked position of each row");
    const { places, lengths, columns, taken } = this.pending as KeyTable;
    const picks = places.map((place) => (place === PADDING ? taken : place));
    return this.pools.map((pool) => take(pool.slice(0, 0, taken), picks, [lengths.length, columns]));
  }

  protected replacePools(pools: readonly Tensor[]): void {
    for (const pool of this.pools) pool.dispose();
    this.pools = pools.map(keep);
  }

  /** Moves what it has to pools of `rows` tokens, for keys and values like `added`, [tokens, heads, width]. */
  protected move(rows: number, added: readonly Tensor[]): void {
    const [old, { taken }] = [this.pools, this.table];
    const [keyWidth, valueWidth] = added.map((x) => sizeOf(x.shape.slice(1)));
    unrecorded(() =>
      scope(() => {
        // A token's key and value lie side by side, since a step reads both.
        const both = empty([rows, keyWidth + valueWidth], old[0] ?? added[0], this.stored).split(
          [keyWidth, valueWidth],
          1,
        );
        const pools = both.map((pool, i) => pool.reshape(added[i].shape.with(0, rows)));
        for (const [i, pool] of old.entries())
          mapInto(narrow(pools[i], 0, 0, taken), "copy", narrow(pool, 0, 0, taken));
        this.replacePools(pools);
      }),
    );
  }

  dispose(): void {
    this.replacePools([]);
  }
}

/** @internal Self-attention's keys and values so far. */
export class PastKeys extends CacheEntry {
  /** The batch that its room was made for. */
  #batch = 0;

  /** Makes room for the pending tokens, whose keys and values are like `added`. */
  reserve(added: readonly Tensor[]): void {
    const [old, next] = [this.pools, this.pending as KeyTable];
    // A batch that has just widened into beams would outgrow its room within a few steps.
    const fits = old.length > 0 && old[0].shape[0] >= next.taken && next.lengths.length <= this.#batch;
    if (fits && !old.some((pool) => pool.node)) return;
    this.#batch = next.lengths.length;
    const most = this.#batch * (roomFor(next.longest) - next.longest);
    // Beams and finished rows leave most of that unused. But on a GPU each move costs a new graph.
    const likely = added[0].device === "cpu" ? Math.max(LEAST_SPARE, (next.taken >> 2) + 3 * this.#batch) : most;
    this.move(next.taken + Math.min(most, likely), added);
  }

  /** Stores the pending tokens. */
  append(added: readonly Tensor[]): void {
    cannotRepeat("use a cache for anything but one unmasked position of each row");
    const { taken } = this.table;
    if (mode.recording) {
      // Writing in place would cut the graph.
      this.replacePools(added.map((x, i) => (taken > 0 ? concat([this.pools[i].slice(0, 0, taken), x]) : x.clone())));
      return;
    }
    this.reserve(added);
    for (const [i, x] of added.entries()) mapInto(narrow(this.pools[i], 0, taken, x.shape[0]), "copy", x);
  }

  /** Throws unless keys and values like `added` can follow those that it has. */
  check(added: readonly Tensor[]): void {
    for (const [i, pool] of this.pools.entries()) {
      const [held, given] = [pool, added[i]].map((x) => `${show(x.shape.slice(1))} on ${x.device}`);
      if (held !== given) throw new RangeError(`KeyValueCache: it holds heads of ${held}, but was given ${given}`);
    }
  }
}

/** @internal Cross-attention's keys and values, which the beams of a sentence share. */
export class MemoryKeys extends CacheEntry {
  /** What they were made from, as it was then, and the table that they began with. */
  #memory: Tensor | undefined;
  #version = 0;
  #first = KeyTable.EMPTY;

  /** Takes the keys and values of a memory. A cache that has been rewound copies them to where its recordings read. */
  fill(memory: Tensor, layout: SequenceLayout, projected: readonly Tensor[], table: KeyTable): void {
    const { store, dtype, dims, strides, offset } = memory;
    everyRun(() => {
      this.#memory?.dispose();
      this.#memory = new Tensor(store, dtype, dims, strides, offset, false);
      [this.#version, this.#first] = [store.version, table];
    });
    const flat = projected.map((x) => (layout.packed ? x.reshape(x.shape) : layout.flatten(x)));
    if (this.pools.length === 0 && !this.stored) this.replacePools(flat);
    else {
      const room = this.pools[0]?.shape[0];
      if (!(room >= table.taken)) this.move(room === undefined ? table.taken : roomFor(table.taken), flat);
      for (const [i, x] of flat.entries()) mapInto(narrow(this.pools[i], 0, 0, table.taken), "copy", x);
    }
  }

  /** Throws unless this is the memory that it was made from, with its rows as they were then or as they are now. */
  check(memory: Tensor, layout: SequenceLayout): void {
    const own = this.#memory as Tensor;
    const fits = ({ lengths }: KeyTable): boolean =>
      layout.batch === lengths.length &&
      lengths.every((n, row) => (layout.bounded ? n === layout.lengths[row] : n <= layout.longest));
    const sameView =
      memory.store === own.store &&
      memory.offset === own.offset &&
      sameShape(memory.shape, own.shape) &&
      sameShape(memory.strides, own.strides);
    const unchanged = own.store.version === this.#version;
    if (unchanged && sameView && (!layout.bounded || fits(this.#first) || fits(this.table))) return;
    if (unchanged && [this.table, this.#first].some((table) => fits(table) && this.#equals(table, memory, layout)))
      return;
    throw new Error("KeyValueCache: it holds the keys of another memory. Give each memory a cache of its own");
  }

  #equals({ places, lengths, columns }: KeyTable, memory: Tensor, layout: SequenceLayout): boolean {
    const own = this.#memory as Tensor;
    if (memory.dtype !== own.dtype || memory.device !== own.device) return false;
    const rowsOf = (x: Tensor, at: (row: number, j: number) => number): Tensor => {
      const picks = lengths.flatMap((length, row) => Array.from({ length }, (_, j) => at(row, j)));
      const all = x.detach().reshape([sizeOf(x.shape.slice(0, -1)), x.shape[x.shape.length - 1]]);
      return all.embedding(asIndices("KeyValueCache", "rows", picks, x.device));
    };
    return scope(() => {
      const held = rowsOf(own, (row, j) => places[row * columns + j]);
      const given = rowsOf(memory, (row, j) => layout.firsts[row] + j);
      return !held.ne(given).data().includes(1);
    });
  }

  override dispose(): void {
    super.dispose();
    this.#memory?.dispose();
  }
}
