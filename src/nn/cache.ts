// Keys and values that attention has already computed, so that decoding does each token's work once.
import { mode } from "../autograd/mode.js";
import { concat } from "../ops/index.js";
import { type Indices, listOf } from "../ops/packing.js";
import { asIndices, tensor } from "../tensor/create.js";
import { empty } from "../tensor/kernels.js";
import { Holder, keep, scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";

/** Keeps `next` and frees what it replaces. */
function replace(old: Tensor | undefined, next: Tensor): Tensor {
  if (old !== next) old?.dispose();
  return keep(next);
}

/** Replaces x by some of its rows. */
function withRows(x: Tensor, rows: readonly number[]): Tensor {
  return replace(x, x.embedding(asIndices("reorder", "parents", rows, x.device)));
}

/** @internal One self-attention layer's keys and values, [batch, length, 2 · dModel], with room to grow. */
export class Past {
  length = 0;
  #buffer: Tensor | undefined;
  /** [batch, length], false at padding. Absent as long as there has been none. */
  real: Tensor | undefined;

  /** Adds new positions, of which each row has `lengths` real ones, and returns all so far. */
  append(added: Tensor, lengths: readonly number[] | undefined): Tensor {
    const [batch, count, width] = added.shape;
    const [start, end] = [this.length, this.length + count];
    let buffer = this.#buffer;
    if (buffer && buffer.shape[0] !== batch) {
      throw new RangeError(`KeyValueCache: it holds a batch of ${buffer.shape[0]}, but was given one of ${batch}`);
    }
    if (this.real || lengths?.some((length) => length < count)) {
      const flags = new Uint8Array(batch * end).map(
        (_, at) => +(at % end < start + (lengths?.[Math.floor(at / end)] ?? count)),
      );
      const real = tensor(flags, { shape: [batch, end], dtype: "bool", device: added.device });
      if (this.real) real.slice(1, 0, start).assign(this.real);
      this.real = replace(this.real, real);
    }
    if (mode.recording) {
      // Writing in place would cut the graph, and change what earlier steps saved for backward.
      buffer = buffer ? concat([buffer.slice(1, 0, start), added], 1) : added.clone();
    } else {
      if (!buffer || buffer.shape[1] < end) {
        const grown = empty([batch, end + Math.ceil(end / 2), width], added);
        if (buffer) grown.slice(1, 0, start).assign(buffer.slice(1, 0, start));
        buffer = grown;
      }
      buffer.slice(1, start, end).assign(added);
    }
    this.#buffer = replace(this.#buffer, buffer);
    this.length = end;
    return buffer.slice(1, 0, end);
  }

  reorder(parents: readonly number[]): void {
    if (this.#buffer) this.#buffer = withRows(this.#buffer, parents);
    if (this.real) this.real = withRows(this.real, parents);
  }

  dispose(): void {
    this.#buffer?.dispose();
    this.real?.dispose();
  }
}

/** @internal One cross-attention layer's keys and values. The beams of a sentence share a single copy. */
export class Remembered {
  /** Each row here serves this many neighbouring rows of the batch. */
  group = 1;

  constructor(
    public keysAndValues: Tensor,
    public lengths: readonly number[] | undefined,
  ) {
    keep(keysAndValues);
  }

  reorder(parents: readonly number[]): void {
    const batch = this.keysAndValues.shape[0] * this.group;
    const bad = parents.find((parent) => parent < 0 || parent >= batch);
    if (bad !== undefined) throw new RangeError(`reorder: index ${bad} is out of range for a size of ${batch}`);
    const origins = parents.map((parent) => Math.floor(parent / this.group));
    const run = origins.findIndex((origin) => origin !== origins[0]);
    const group = run < 0 ? origins.length || 1 : run;
    const even = origins.length % group === 0 && origins.every((origin, i) => origin === origins[i - (i % group)]);
    this.#arrange(origins, even ? group : 1);
  }

  /** Gives every row of the batch a copy of its own. */
  ungroup(): void {
    const origins = Array.from({ length: this.keysAndValues.shape[0] * this.group }, (_, i) =>
      Math.floor(i / this.group),
    );
    this.#arrange(origins, 1);
  }

  #arrange(origins: readonly number[], group: number): void {
    this.group = group;
    const rows = origins.filter((_, i) => i % group === 0);
    if (rows.length === this.keysAndValues.shape[0] && rows.every((row, i) => row === i)) return;
    const { lengths } = this;
    this.keysAndValues = withRows(this.keysAndValues, rows);
    this.lengths = lengths && rows.map((row) => lengths[row]);
  }

  dispose(): void {
    this.keysAndValues.dispose();
  }
}

/**
 * Pass one as `cache` to an attention layer or a stack, with only the new positions as input. Self-attention adds their
 * keys and values to it. Cross-attention reads its memory, and the memory's lengths, only on the first call.
 */
export class KeyValueCache extends Holder {
  /** @internal By layer. */
  readonly pasts = new Map<object, Past>();
  /** @internal */
  readonly memories = new Map<object, Remembered>();

  /** The number of positions so far, padding included. */
  get length(): number {
    return this.pasts.values().next().value?.length ?? 0;
  }

  /** Makes row i of the batch continue from what was row `parents[i]`. Rows may be repeated or left out. */
  reorder(parents: Indices): void {
    scope(() => {
      const rows = listOf(asIndices("reorder", "parents", parents, "cpu"));
      for (const entry of [...this.pasts.values(), ...this.memories.values()]) entry.reorder(rows);
    });
  }

  /** Frees everything now, and leaves the cache empty. */
  dispose(): void {
    for (const entries of [this.pasts, this.memories]) {
      for (const entry of entries.values()) entry.dispose();
      entries.clear();
    }
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}
