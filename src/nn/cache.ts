// Keys and values that attention has already computed, so that decoding does each token's work once.
import type { Device } from "../native/devices.js";
import { cannotRepeat } from "../native/observers.js";
import { type Indices, listOf } from "../ops/packing.js";
import { asIndices } from "../tensor/create.js";
import { Holder, scope } from "../tensor/scope.js";
import { checkParents } from "./cache-rows.js";
import { Origins, Past } from "./past.js";
import type { Remembered } from "./remembered.js";

/**
 * Pass one as `cache` to an attention layer or a stack, with only the new positions as input. Self-attention adds their
 * keys and values to it. Cross-attention reads its memory, and the memory's lengths, only on the first call.
 */
export class KeyValueCache extends Holder {
  /** By layer. */
  readonly #pasts = new Map<object, Past>();
  /** @internal */
  readonly memories = new Map<object, Remembered>();
  /** The tables of the layers that are stepping; and those of them that no `reorder` has touched, which others may join. */
  #origins: Origins[] = [];
  #untouched: Origins[] = [];

  /** The number of positions so far, padding included. */
  get length(): number {
    cannotRepeat("read a cache's length");
    return this.#pasts.values().next().value?.length ?? 0;
  }

  /** @internal */
  pastOf(layer: object): Past {
    const past = this.#pasts.get(layer) ?? new Past((rows, device) => this.#originsFor(rows, device));
    this.#pasts.set(layer, past);
    return past;
  }

  #originsFor(rows: number, device: Device): Origins {
    const found = this.#untouched.find((origins) => origins.rows === rows && origins.device === device);
    if (found) return found;
    const made = new Origins(rows, device);
    this.#origins.push(made);
    this.#untouched.push(made);
    return made;
  }

  /** Makes row i of the batch continue from what was row `parents[i]`. Rows may be repeated or left out. */
  reorder(parents: Indices): void {
    cannotRepeat("reorder a cache");
    scope(() => {
      const rows = listOf(asIndices("reorder", "parents", parents, "cpu"));
      for (const origins of this.#origins) checkParents(rows, origins.rows);
      const pasts = [...this.#pasts.values()];
      // Layers can share a table only if they have come equally far.
      if (pasts.some(({ length }) => length !== pasts[0].length)) for (const past of pasts) past.settle();
      for (const entry of [...pasts.filter((past) => !past.stepping), ...this.memories.values()]) entry.reorder(rows);
      this.#keepOrigins((origins) => pasts.some((past) => past.stepping?.origins === origins));
      for (const origins of this.#origins) origins.reorder(rows, pasts[0].length);
    });
  }

  #keepOrigins(used: (origins: Origins) => boolean): void {
    for (const origins of this.#origins) if (!used(origins)) origins.dispose();
    [this.#origins, this.#untouched] = [this.#origins.filter(used), []];
  }

  /** Frees everything now, and leaves the cache empty. */
  dispose(): void {
    for (const entries of [this.#pasts, this.memories]) {
      for (const entry of entries.values()) entry.dispose();
      entries.clear();
    }
    this.#keepOrigins(() => false);
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}
