// The keys and values of the positions that self-attention has already seen.
//
// While decoding goes a position at a time, each row writes to a slot of its own and nothing is ever moved. Reordering
// the rows changes only a table of where each one's earlier positions lie, which all the layers share.
import { mode } from "../autograd/mode.js";
import type { Device } from "../native/devices.js";
import { cannotRepeat, everyRun, replayWhile, unrecorded } from "../native/observers.js";
import { type SharedKeys, unshare } from "../ops/decoding.js";
import { concat, where } from "../ops/index.js";
import { full, tensor, upload } from "../tensor/create.js";
import { empty, mapInto, narrow } from "../tensor/kernels.js";
import { keep } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { checkBatch, replace, withRows } from "./cache-rows.js";

/** Room for positions doubles from here. Most sentences then need no more than one move. */
const FIRST_CAPACITY = 32;

function capacityFor(length: number): number {
  return Math.max(FIRST_CAPACITY, 2 ** Math.ceil(Math.log2(length)));
}

/** @internal For each row and position, the slot that holds it. A position still to come will be in the row's own. */
export class Origins {
  #slots = new Int32Array(0);
  #capacity = 0;
  #table: Tensor | undefined;

  constructor(
    public rows: number,
    readonly device: Device,
  ) {}

  /** [rows, capacity]. */
  table(capacity: number): Tensor {
    if (capacity > this.#capacity) this.#fill([...Array(this.rows).keys()], this.#capacity, capacity);
    return narrow(this.#table as Tensor, 1, 0, capacity);
  }

  reorder(parents: readonly number[], length: number): void {
    this.#fill(parents, length, this.#capacity);
  }

  #fill(parents: readonly number[], length: number, capacity: number): void {
    const slots = new Int32Array(parents.length * capacity);
    for (const [row, parent] of parents.entries()) {
      for (let j = 0; j < capacity; j++) {
        slots[row * capacity + j] = j < length ? this.#slots[parent * this.#capacity + j] : row;
      }
    }
    // In place if it can be, so that a recording of the step stays good.
    const fits = this.#table && parents.length === this.rows && capacity === this.#capacity;
    unrecorded(() => {
      const like = { dtype: "int32", device: this.device } as const;
      if (!fits) this.#table = replace(this.#table, empty([parents.length, capacity], like));
      upload(this.#table as Tensor, slots);
    });
    [this.#slots, this.rows, this.#capacity] = [slots, parents.length, capacity];
  }

  dispose(): void {
    this.#table?.dispose();
  }
}

/** @internal One self-attention layer's keys and values, [slots, capacity, 2 · dModel]. */
export class Past {
  length = 0;
  /** [batch, length], false at padding. Absent as long as there has been none. */
  real: Tensor | undefined;
  /** Present while it is stepping, with the length in device memory. Without it, each row is whole in its own slot. */
  stepping: { origins: Origins; count: Tensor } | undefined;
  #buffer: Tensor | undefined;

  /** `originsFor` gives a table in which no row has yet been reordered. */
  constructor(readonly originsFor: (rows: number, device: Device) => Origins) {}

  /** Makes room for one more position of each row of `qkv`, for `attentionStep` to store. */
  step(qkv: Tensor): SharedKeys {
    const { device, shape } = qkv;
    checkBatch(this.stepping?.origins.rows ?? this.#buffer?.shape[0] ?? shape[0], shape[0]);
    const { origins, count } = unrecorded(() => {
      this.#reserve([shape[0], this.length + 1, (2 * shape[2]) / 3], qkv);
      this.stepping ??= {
        origins: this.originsFor(shape[0], device),
        count: keep(full([], this.length, { dtype: "int32", device })),
      };
      return this.stepping;
    });
    const keysAndValues = this.#buffer as Tensor;
    const capacity = keysAndValues.shape[1];
    const table = origins.table(capacity);
    replayWhile(() => this.length < capacity);
    everyRun(() => this.length++);
    return { keysAndValues, origins: table, lengths: mapInto(count, "add", count, 1).alias([shape[0]], [0]) };
  }

  #reserve([rows, length, width]: readonly number[], like: Tensor): Tensor {
    const old = this.#buffer;
    if (old && old.shape[0] >= rows && old.shape[1] >= length && !old.node) return old;
    const grown = empty([Math.max(rows, old?.shape[0] ?? 0), capacityFor(length), width], old ?? like);
    if (old)
      mapInto(narrow(narrow(grown, 0, 0, old.shape[0]), 1, 0, this.length), "copy", narrow(old, 1, 0, this.length));
    this.#buffer = replace(old, grown);
    return grown;
  }

  /** Ends stepping, by copying each row's positions into its own slot. */
  settle(): void {
    if (!this.stepping) return;
    const { origins, count } = this.stepping;
    const keysAndValues = narrow(this.#buffer as Tensor, 1, 0, this.length);
    this.#buffer = replace(this.#buffer, unshare({ keysAndValues, origins: origins.table(this.length) }));
    this.stepping = undefined;
    count.dispose();
  }

  /** Adds new positions, of which each row has `lengths` real ones, and returns all so far. */
  append(added: Tensor, lengths: readonly number[] | undefined): Tensor {
    cannotRepeat("use a cache for anything but one unmasked position of each row");
    this.settle();
    const [batch, count, width] = added.shape;
    const [start, end] = [this.length, this.length + count];
    checkBatch(this.#buffer?.shape[0] ?? batch, batch);
    if (this.real || lengths?.some((length) => length < count)) {
      const flags = new Uint8Array(batch * end).map(
        (_, at) => +(at % end < start + (lengths?.[Math.floor(at / end)] ?? count)),
      );
      const real = tensor(flags, { shape: [batch, end], dtype: "bool", device: added.device });
      if (this.real) real.slice(1, 0, start).assign(this.real);
      // A mask gives padding no weight, but 0 · NaN is NaN.
      added = where(real.slice(1, start).unsqueeze(2), added, 0);
      this.real = replace(this.real, real);
    }
    if (mode.recording) {
      // Writing in place would cut the graph, and change what earlier steps saved for backward.
      const old = this.#buffer;
      this.#buffer = replace(old, old ? concat([old.slice(1, 0, start), added], 1) : added.clone());
    } else {
      this.#reserve([batch, end, width], added).slice(1, start, end).assign(added);
    }
    this.length = end;
    return (this.#buffer as Tensor).slice(1, 0, end);
  }

  /** Copies the rows. While stepping, reorder the origins instead. */
  reorder(parents: readonly number[]): void {
    if (this.#buffer) this.#buffer = withRows(this.#buffer, parents);
    if (this.real) this.real = withRows(this.real, parents);
  }

  dispose(): void {
    for (const x of [this.#buffer, this.real, this.stepping?.count]) x?.dispose();
  }
}
