// Keys and values that attention has already computed, so that decoding does each token's work once.

import { describe } from "../checks/describe.js";
import { checkFunction, checkOptions, refuseExtra } from "../checks/options.js";
import { cannotRepeat, everyRun, replayWhile } from "../native/observers.js";
import { type Indices, numbersIn } from "../ops/packing.js";
import { asIndices, uploadedEachRun } from "../tensor/create.js";
import type { DType } from "../tensor/dtype.js";
import { sameShape } from "../tensor/layout.js";
import { callSynchronous, Holder, type Synchronous, scope } from "../tensor/scope.js";
import { checkFloating, reads, type Tensor } from "../tensor/tensor.js";
import { type CacheEntry, MemoryKeys, PastKeys, roomFor } from "./cache-entry.js";
import { calls } from "./calls.js";
import { KeyTable } from "./key-table.js";
import { layoutOf, type SequenceLayout } from "./layout.js";
import { ATTEND_OPTIONS } from "./options.js";

const NAME = "KeyValueCache";

/**
 * Pass one as `cache`, with only the new positions as input. It has an entry for each use of a layer in a pass, which
 * is the outermost `forward` under way, or a call of `pass`. What a pass adds counts only once it has returned.
 */
export class KeyValueCache extends Holder {
  /** @internal The type to hold keys and values in, if not their own. */
  stored: DType | undefined;
  /** By the module that asked, in the order of its uses. */
  readonly #entries = new Map<object, CacheEntry[]>();
  /** A `forward` that was already under way when this cache was made is a loop around its passes. */
  readonly #born = calls.begun;
  /** The `checkpoint` that it was made inside, if any. */
  readonly #region = reads.noted;
  #passing = false;
  #disposedInPass = false;
  /** In the pass under way: the tables that it has made, and their copies on the device. */
  #extended: { from: KeyTable; by: SequenceLayout; step: boolean; to: KeyTable }[] = [];
  readonly #uploaded = new Map<KeyTable, { entry: CacheEntry; table: Tensor }>();

  constructor() {
    refuseExtra("KeyValueCache", arguments, 0);
    super();
  }

  #all(): CacheEntry[] {
    return [...this.#entries.values()].flat();
  }

  #firstTable(): KeyTable {
    for (const uses of this.#entries.values())
      for (const entry of uses) if (entry instanceof PastKeys) return entry.table;
    return KeyTable.EMPTY;
  }

  /** The number of positions so far, padding included. */
  get length(): number {
    cannotRepeat("read a cache's length");
    return this.#firstTable().columns;
  }

  /** The number of real positions in each row. Empty before the first pass. */
  get lengths(): readonly number[] {
    return this.#firstTable().lengths;
  }

  /** @internal */
  get empty(): boolean {
    for (const [first] of this.#entries.values()) return first.table === KeyTable.EMPTY;
    return true;
  }

  /** @internal The most tokens that a layer has room for. */
  get capacity(): number {
    return Math.max(0, ...this.#all().map(({ pools }) => pools[0].dims[0]));
  }

  /** @internal Forgets every key, but keeps the memory, so that recorded steps can serve another search. */
  rewind(): void {
    for (const entry of this.#all()) entry.table = KeyTable.EMPTY;
  }

  /** Runs `fn` as one pass, for code that is not a module's `forward`, or is only one step of it. */
  pass<T>(fn: () => Synchronous<T>): T {
    checkFunction(`${NAME}.pass`, fn);
    const [outermost, run] = [!this.#passing, (): T => callSynchronous(`${NAME}.pass`, fn) as T];
    if (!outermost) return run();
    let returned = false;
    this.#passing = true;
    try {
      const result = run();
      returned = true;
      return result;
    } finally {
      this.#end(returned);
    }
  }

  #end(returned: boolean): void {
    for (const { table } of this.#uploaded.values()) table.dispose();
    this.#uploaded.clear();
    this.#passing = this.#disposedInPass = false;
    const partly = (uses: CacheEntry[]): boolean =>
      uses.some(({ pending }) => pending) && uses.some((entry) => !entry.pending && entry instanceof PastKeys);
    const uneven = returned && [...this.#entries.values()].some(partly);
    if (returned && !uneven) everyRun(() => this.#settle(true));
    else this.#settle(false);
    if (uneven) throw unevenUse();
  }

  #settle(commit: boolean): void {
    this.#extended = [];
    for (const [module, uses] of this.#entries) {
      for (const entry of uses) {
        if (commit) entry.table = entry.pending ?? entry.table;
        entry.pending = undefined;
      }
      while (uses.at(-1)?.table === KeyTable.EMPTY) uses.pop()?.dispose();
      if (uses.length === 0) this.#entries.delete(module);
    }
  }

  /** The entry for the next use of the module that is running. */
  #next<Entry extends CacheEntry>(kind: abstract new (...args: never[]) => Entry, make: () => Entry): Entry {
    if (this.#disposedInPass) throw new Error(`${NAME}: it was disposed in the middle of this pass`);
    if (reads.noted && reads.noted !== this.#region)
      throw new Error(`${NAME}: checkpoint runs its function twice, so that must not add to a cache made outside it`);
    if (!this.#passing) {
      const owner = calls.running.find(({ serial }) => serial >= this.#born);
      if (!owner) throw new Error(`${NAME}: outside a module's forward, put each step inside cache.pass(() => …)`);
      this.#passing = true;
      owner.endings = [...(owner.endings ?? []), (returned) => this.#end(returned)];
    }
    const { module = this, serial = 0 } = calls.running.at(-1) ?? {};
    const asker = serial >= this.#born ? module : this;
    const uses = this.#entries.get(asker) ?? [];
    const found = uses.find((entry) => entry instanceof kind && !entry.pending) as Entry | undefined;
    if (found) return found;
    if (uses.some((entry) => entry instanceof kind && entry.table !== KeyTable.EMPTY)) throw unevenUse();
    const made = make();
    this.#entries.set(asker, [...uses, made]);
    return made;
  }

  #extend(from: KeyTable, by: SequenceLayout, step = false): KeyTable {
    const same = (other: SequenceLayout): boolean =>
      other === by ||
      (other.longest === by.longest &&
        (["shape", "lengths", "firsts"] as const).every((key) => sameShape(other[key], by[key])));
    let known = this.#extended.find((each) => each.from === from && each.step === step && same(each.by));
    if (!known) {
      known = { from, by, step, to: from.extended(by, step) };
      this.#extended.push(known);
    }
    return known.to;
  }

  /** @internal Self-attention's entry, with the tokens of `layout` pending. In a `step`, the kernel will store them. */
  past(layout: SequenceLayout, step: boolean): PastKeys {
    const entry = this.#next(PastKeys, () => new PastKeys(this.stored));
    const { lengths } = entry.table;
    if (entry.table !== KeyTable.EMPTY) checkBatch(entry.table, layout);
    if (layout.countedFrom && lengths.some((length, row) => length !== (layout.countedFrom?.[row] ?? 0))) {
      throw new Error(
        `${NAME}: the layout's positions do not go on from this layer's keys. ` +
          "Give the cache to SequenceLayout.of, once for each pass",
      );
    }
    if (layout.countedFrom && lengths.length === 0 && layout.countedFrom.some((length) => length > 0))
      throw unevenUse();
    everyRun(() => {
      entry.pending = this.#extend(entry.table, layout, step);
    });
    return entry;
  }

  /** @internal See `projectMemory`. */
  project(memory: Tensor, where: SequenceLayout, project: () => readonly Tensor[]): Tensor[] {
    const entry = this.#next(MemoryKeys, () => new MemoryKeys(this.stored));
    const first = entry.table === KeyTable.EMPTY ? this.#extend(KeyTable.EMPTY, where) : undefined;
    if (first) entry.fill(memory, where, project(), first);
    else entry.check(memory, where);
    everyRun(() => {
      entry.pending = entry.table === KeyTable.EMPTY ? first : entry.table;
    });
    return [...entry.pools];
  }

  /** @internal The entry whose keys and values `project` gave, for the queries of `layout`. */
  memory(k: Tensor, v: Tensor, layout: SequenceLayout): CacheEntry {
    const entry = this.#all().find(({ pools, pending }) => pending && pools[0] === k && pools[1] === v);
    if (!entry) {
      throw new Error(
        `${NAME}: cross-attention must be given the very keys and values that projectMemory returned in this pass. ` +
          "Do all the work on them inside its function",
      );
    }
    checkBatch(entry.pending as KeyTable, layout);
    return entry;
  }

  /** @internal An entry's pending table on the device, as `compact` gives it. A replay gets the table of its time. */
  upload(entry: CacheEntry): Tensor {
    const pending = entry.pending as KeyTable;
    const [rows, room, adds] = [pending.lengths.length, roomFor(pending.longest), entry instanceof PastKeys ? 1 : 0];
    const first = this.#uploaded.get(pending) ?? {
      entry,
      table: uploadedEachRun([rows, 1 + room], { dtype: "int32", device: entry.pools[0].device }, () =>
        (entry.pending as KeyTable).compact(room),
      ).hold(),
    };
    this.#uploaded.set(pending, first);
    const capacity = entry.pools[0].shape[0];
    const fits = (table: KeyTable): boolean => adds === 0 || table.taken - table.vacant.length + rows <= capacity;
    const begins = entry.table === KeyTable.EMPTY;
    replayWhile(() => {
      const { table } = entry;
      if (table === KeyTable.EMPTY) return begins;
      if (entry !== first.entry) return table === first.entry.table && fits(table);
      return table.lengths.length === rows && table.longest + adds <= room && fits(table);
    });
    return first.table;
  }

  /** Makes row i of the batch continue from what was row `parents[i]`. Rows may be repeated or left out. */
  reorder(parents: Indices): void {
    refuseExtra("KeyValueCache.reorder", arguments, 1);
    cannotRepeat("reorder a cache");
    if (this.#passing)
      throw new Error(`${NAME}: reorder comes between passes. Put each step inside cache.pass(() => …)`);
    const rows = scope(() => numbersIn(asIndices("reorder", "parents", parents, "cpu")));
    const entries = this.#all();
    const tables = new Map([...new Set(entries.map(({ table }) => table))].map((each) => [each, each.reordered(rows)]));
    for (const entry of entries) entry.table = tables.get(entry.table) as KeyTable;
  }

  /** Frees everything now, and leaves the cache empty. */
  dispose(): void {
    refuseExtra("KeyValueCache.dispose", arguments, 0);
    for (const entry of this.#all()) entry.dispose();
    this.#entries.clear();
    this.#disposedInPass = this.#passing;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}

/**
 * The keys and values that `project` makes of a memory, for `attend` to take with the same options. With a cache, it runs in the
 * first pass only. Later passes must give the same memory, with its rows in their first order or in that of the cache.
 */
export function projectMemory(
  memory: Tensor,
  options: { memoryLayout?: SequenceLayout; cache?: KeyValueCache },
  project: () => readonly Tensor[],
): readonly Tensor[] {
  refuseExtra("projectMemory", arguments, 3);
  const op = "projectMemory";
  checkFloating(op, memory);
  checkFunction(op, project);
  checkOptions(op, options, ATTEND_OPTIONS);
  if (!options.memoryLayout) throw new TypeError(`${op}: the options must have a memoryLayout`);
  const layout = layoutOf(op, memory, { layout: options.memoryLayout });
  return checkCache(op, options.cache)?.project(memory, layout, project) ?? project();
}

function unevenUse(): Error {
  return new Error(
    `${NAME}: each pass must use the same layers, each as often. Put each step, whole, inside cache.pass(() => …)`,
  );
}

function checkBatch({ lengths }: KeyTable, { batch }: SequenceLayout): void {
  if (lengths.length !== batch)
    throw new RangeError(`${NAME}: it holds a batch of ${lengths.length}, but was given one of ${batch}`);
}

/** Returns `cache`, which a user may have given to `op`. */
export function checkCache(op: string, cache: KeyValueCache | undefined): KeyValueCache | undefined {
  if (!cache || cache instanceof KeyValueCache) return cache || undefined;
  throw new TypeError(`${op}: the cache must be a KeyValueCache, got ${describe(cache)}`);
}
