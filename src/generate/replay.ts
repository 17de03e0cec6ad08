// The state of a model that decodes with a cache: it reads a prompt in one pass, and replays its steps.
import { mode } from "../autograd/mode.js";
import { type Captured, captureOr } from "../capture/capture.js";
import type { Device } from "../native/devices.js";
import { cannotRepeat, currentRecording } from "../native/observers.js";
import { KeyValueCache, type Module, SequenceLayout } from "../nn/index.js";
import { type Indices, numbersIn, pack } from "../ops/packing.js";
import { asIndices } from "../tensor/create.js";
import { keep, scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";

/** An encoder's output, packed. */
export interface Memory {
  memory: Tensor;
  memoryLayout: SequenceLayout;
}

/** What a decoder is told in each pass. */
export interface Pass extends Partial<Memory> {
  layout: SequenceLayout;
  cache?: KeyValueCache;
}

/** A cache, with the memory that its first pass will read. */
export class CachedMemory {
  readonly cache: KeyValueCache = new KeyValueCache();
  memory: Tensor | undefined;
  memoryLayout: SequenceLayout | undefined;

  constructor(encoded?: Memory) {
    this.memory = encoded && keep(encoded.memory);
    this.memoryLayout = encoded?.memoryLayout;
  }

  /** Makes row i continue from what was row `parents[i]`. */
  reorder(parents: Indices): void {
    const { cache, memory, memoryLayout } = this;
    cache.reorder(parents);
    if (!cache.empty || !memory || !memoryLayout) return;
    const { firsts, lengths, batch } = memoryLayout;
    const { ids, offsets } = pack(
      numbersIn(parents).map((row) => {
        if (row < 0 || row >= batch)
          throw new RangeError(`reorder: index ${row} is out of range for a size of ${batch}`);
        return Array.from({ length: lengths[row] }, (_, i) => firsts[row] + i);
      }),
    );
    scope(() => {
      this.memory = keep(memory.embedding(asIndices("reorder", "rows", ids, memory.device)));
      this.memoryLayout = SequenceLayout.of(this.memory, { offsets });
    });
    memory.dispose();
  }

  dispose(): void {
    this.memory?.dispose();
    this.cache.dispose();
  }
}

/** The way from token ids to logits. */
export interface Decoder {
  /** A step is replayed only while the modules of `model` are of these classes, with no hooks. */
  model: Module;
  classes: ReadonlySet<unknown>;
  hidden(ids: Tensor, pass: Pass): Tensor;
  logits(hidden: Tensor): Tensor;
}

/** The classes of the modules in a model. */
export function classesIn(model: Module): Set<unknown> {
  return new Set([...model.namedModules().values()].map(({ constructor: kind }) => kind));
}

/** Where the decoding of a batch has got to. */
export class DecodingState extends CachedMemory {
  readonly #decoder: Decoder;
  readonly #device: Device;
  readonly #replay: Captured<[tokens: Tensor], Tensor>;
  /** The memory of the last replay's logits, and how many held it before the caller did. */
  #lent: { store: Tensor["store"]; holders: number } | undefined;
  #copies = false;
  #rows = 0;

  /** @internal */
  constructor(decoder: Decoder, device: Device, encoded?: Memory) {
    super(encoded);
    [this.#decoder, this.#device] = [decoder, device];
    const plain = (module: Module): boolean =>
      decoder.classes.has(module.constructor) && module.isPlain(module.constructor);
    this.#replay = captureOr((tokens: Tensor) => {
      if (currentRecording() && ![...decoder.model.namedModules().values()].every(plain))
        cannotRepeat("call a user's module");
      return this.#step(tokens);
    });
  }

  #hidden(ids: Tensor, layout: SequenceLayout): Tensor {
    return this.#decoder.hidden(ids, {
      layout,
      cache: this.cache,
      memory: this.memory,
      memoryLayout: this.memoryLayout,
    });
  }

  #step(tokens: Tensor): Tensor {
    const ids = tokens.unsqueeze(1);
    return this.#decoder.logits(this.#hidden(ids, SequenceLayout.of(ids, { cache: this.cache })).squeeze(1));
  }

  /** A replay writes its logits where the last one did. A caller who keeps them gets those, and from then on copies. */
  #replayed(tokens: Tensor): Tensor {
    if (this.#lent && this.#lent.store.holders > this.#lent.holders) {
      this.#replay.dispose();
      [this.#lent, this.#copies] = [undefined, true];
    }
    const logits = this.#replay(tokens);
    if (this.#copies) return logits.clone();
    this.#lent = { store: logits.store, holders: logits.store.holders - 1 };
    return logits;
  }

  /** @internal Reads one more token for each row, and gives the logits of the next, [rows, vocabulary]. */
  step(tokens: Indices): Tensor {
    return scope(() => {
      const ids = asIndices("step", "token ids", tokens, this.#device);
      // A batch that has shrunk will not grow back, and is likely to shrink again before a recording would pay.
      const shrunk = ids.size < this.#rows;
      if (shrunk) this.#replay.dispose();
      this.#rows = ids.size;
      // The first pass does what no later one will: it projects the memory.
      const replays = !mode.recording && !this.cache.empty && !shrunk;
      return this.cache.pass(() => (replays ? this.#replayed(ids) : this.#step(ids)));
    });
  }

  /** @internal The same for any number of tokens in each row. */
  prefill(prompts: readonly ArrayLike<number>[]): Tensor {
    return scope(() => {
      const packed = pack(prompts);
      const ids = asIndices("prefill", "token ids", packed.ids, this.#device);
      const layout = SequenceLayout.of(ids, { offsets: packed.offsets, cache: this.cache });
      return this.cache.pass(() => this.#decoder.logits(layout.at(this.#hidden(ids, layout), -1)));
    });
  }

  override dispose(): void {
    this.#replay.dispose();
    super.dispose();
  }
}
