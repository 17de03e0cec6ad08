import { cannotRepeat, unrecorded } from "../native/observers.js";
import type { SharedKeys } from "../ops/decoding.js";
import { asIndices, upload } from "../tensor/create.js";
import { keep } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { checkBatch, checkParents, withRows } from "./cache-rows.js";

/** @internal One cross-attention layer's keys and values. The beams of a sentence share a single copy. */
export class Remembered {
  #keysAndValues: Tensor;
  /** For each row of the batch, the row of keys that it attends to, and how many of those are real. */
  #sources: readonly number[];
  lengths: readonly number[];
  /** Those two lists on the device. */
  #tables: Tensor[] = [];

  constructor(keysAndValues: Tensor, lengths: readonly number[] | undefined) {
    const [batch, length] = keysAndValues.shape;
    this.#keysAndValues = keep(keysAndValues);
    this.#sources = Array.from({ length: batch }, (_, row) => row);
    this.lengths = lengths ?? this.#sources.map(() => length);
  }

  shared(batch: number): SharedKeys {
    checkBatch(this.#sources.length, batch);
    const keysAndValues = this.#keysAndValues;
    const table = (list: readonly number[]): Tensor => keep(asIndices("reorder", "rows", list, keysAndValues.device));
    if (this.#tables.length === 0) this.#tables = unrecorded(() => [this.#sources, this.lengths].map(table));
    const [sources, lengths] = this.#tables;
    return { keysAndValues, origins: sources.alias([batch, keysAndValues.shape[1]], [1, 0]), lengths };
  }

  /** A copy for every row of the batch. */
  unshared(batch: number): Tensor {
    checkBatch(this.#sources.length, batch);
    cannotRepeat("use a cache for anything but one unmasked position of each row");
    if (batch !== this.#keysAndValues.shape[0] || this.#sources.some((source, row) => source !== row)) {
      this.#keysAndValues = withRows(this.#keysAndValues, this.#sources);
      this.#use([...this.#sources.keys()]);
    }
    return this.#keysAndValues;
  }

  reorder(parents: readonly number[]): void {
    checkParents(parents, this.#sources.length);
    this.lengths = parents.map((parent) => this.lengths[parent]);
    this.#use(parents.map((parent) => this.#sources[parent]));
  }

  #use(sources: readonly number[]): void {
    if (sources.length !== this.#sources.length) for (const table of this.#tables.splice(0)) table.dispose();
    // In place if they can be, so that a recording of the step stays good.
    if (sources.some((row, i) => row !== this.#sources[i])) {
      for (const [i, table] of this.#tables.entries()) upload(table, Int32Array.from([sources, this.lengths][i]));
    }
    this.#sources = sources;
  }

  dispose(): void {
    for (const x of [this.#keysAndValues, ...this.#tables]) x.dispose();
  }
}
