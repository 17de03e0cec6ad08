// One recording of a captured function: its kernels, and what must be true before and after they run again.

import { addon } from "../native/addon.js";
import { type Argument, explain } from "../native/launch.js";
import type { Recorder } from "../native/observers.js";
import { copy } from "../tensor/kernels.js";
import { Storage } from "../tensor/storage.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Arena } from "./arena.js";

function gradientStorage({ accumulated }: Tensor): Storage | undefined {
  return accumulated?.disposed === false ? accumulated.store : undefined;
}

export class Recording implements Recorder {
  readonly actions: (() => void)[] = [];
  readonly conditions: (() => boolean)[] = [];
  readonly owned: Tensor[] = [];
  readonly #commands: number[] = [];
  /** The storage that its kernels use, with the version that they first met. */
  readonly #versions = new Map<Storage, number>();
  /** The leaves whose gradients it touches, and the gradient that it leaves each with. */
  readonly #gradients = new Map<Tensor, Tensor | undefined>();
  /** Where each one's gradient was at first; and for those that it makes afresh, the `grad` that it last left. */
  readonly #found = new Map<Tensor, Storage | undefined>();
  readonly #given = new Map<Tensor, Tensor>();
  /** What it needs others to keep alive; and what it writes, with whether the bfloat16 copy follows. */
  #needed: Storage[] = [];
  #written: [Storage, boolean][] = [];
  /** The handles of the arena's blocks that it gave back, which later recordings may keep. */
  #temporaries = new Set<number>();
  /** Made at the first replay, so that a shape that comes only once costs no CUDA graph. */
  #program: Storage | undefined;

  constructor(
    readonly arena: Arena,
    readonly cannotRepeat: (what: string) => void,
  ) {}

  launched(command: Float64Array, args: readonly Argument[]): void {
    this.#commands.push(command.length);
    for (let i = 0; i < command.length; i++) this.#commands.push(command[i]);
    for (const arg of args) {
      const storage = typeof arg === "object" && (arg.store as Storage);
      if (!storage || this.#versions.has(storage)) continue;
      this.#versions.set(storage, storage.version);
      storage.reusable = false;
    }
  }

  hasChanged(storage: Storage): boolean {
    return storage.version !== (this.#versions.get(storage) ?? storage.version);
  }

  touchesGradient(leaf: Tensor, reads: boolean): void {
    if (this.#gradients.has(leaf)) return;
    this.#gradients.set(leaf, undefined);
    // Starting a gradient and adding to one are different kernels.
    const [found, learning] = [gradientStorage(leaf), leaf.requiresGrad];
    this.#found.set(leaf, found);
    if (found) found.reusable = false;
    this.conditions.push(() => leaf.requiresGrad === learning && (!reads || gradientStorage(leaf) === found));
  }

  /** Ends the recording. False if the function has stored a tensor that it made, which a replay would overwrite. */
  finish(borrowedBefore: ReadonlySet<Storage>): boolean {
    for (const leaf of this.#gradients.keys()) {
      if (leaf.disposed) this.#gradients.delete(leaf);
      const gradient = gradientStorage(leaf) && leaf.accumulated?.hold();
      if (!gradient) continue;
      this.#gradients.set(leaf, gradient);
      this.owned.push(gradient);
      if (gradient.store !== this.#found.get(leaf)) this.#given.set(leaf, leaf.accumulated as Tensor);
    }
    const results = new Set(this.owned.map((x) => x.store));
    const used = [...this.#versions.keys()];
    this.#needed = used.filter((storage) => storage.holders > 0 || !storage.borrowed);
    this.#temporaries = new Set(used.filter((storage) => storage.holders === 0).map(({ handle }) => handle));
    this.#written = this.#needed
      .filter((storage) => this.hasChanged(storage) || (storage.borrowed && results.has(storage)))
      .map((storage) => [storage, storage.roundedVersion === storage.version]);
    this.#versions.clear();
    this.#found.clear();
    return [...this.arena.borrowers.values()].every((storage) => results.has(storage) || borrowedBefore.has(storage));
  }

  /** Whether a tensor that it uses has been freed, so that it can never run again. */
  get stale(): boolean {
    return this.#needed.some((storage) => storage.holders === 0);
  }

  get applies(): boolean {
    return this.conditions.every((holds) => holds());
  }

  get leaves(): Iterable<Tensor> {
    return this.#gradients.keys();
  }

  /** Moves a gradient that a later recording left in one of this one's temporaries, before a replay overwrites it. */
  spare(leaf: Tensor): void {
    const storage = !this.#gradients.has(leaf) && gradientStorage(leaf);
    if (!storage || !leaf.accumulated || !this.#temporaries.has(storage.handle)) return;
    using moved = copy(leaf.accumulated);
    leaf.accumulated.become(moved);
  }

  /** A replay overwrites the gradients that the last one made. Those are freed, or moved if somebody has taken them. */
  #withdrawGradients(): void {
    for (const [leaf, given] of this.#given) {
      if (given === leaf.accumulated) leaf.dropGradient();
      if (given.disposed || given.store !== this.#gradients.get(leaf)?.store) continue;
      using moved = copy(given);
      given.become(moved);
    }
  }

  replay(): void {
    this.#withdrawGradients();
    try {
      this.#program ??= this.#compile();
      for (const action of this.actions) action();
      addon.replay(this.#program.handle);
    } catch (error) {
      throw explain(error, "capture");
    }
    for (const [storage, withCopy] of this.#written) {
      storage.version++;
      if (withCopy) storage.roundedVersion = storage.version;
    }
    for (const [leaf, gradient] of this.#gradients) {
      if (leaf.disposed || gradientStorage(leaf) === gradient?.store) continue;
      leaf.dropGradient();
      leaf.accumulated = gradient?.hold() ?? null;
      if (leaf.accumulated && this.#given.has(leaf)) this.#given.set(leaf, leaf.accumulated);
    }
  }

  #compile(): Storage {
    const program = new Storage(0, "cpu", true);
    addon.compile(program.handle, Float64Array.from(this.#commands));
    this.#commands.length = 0;
    return program;
  }

  dispose(): void {
    this.#program?.release();
    for (const x of this.owned) x.dispose();
  }
}
