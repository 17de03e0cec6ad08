// The state of a model that decodes with a cache: it reads a prompt in one pass, and replays its steps.
import { mode } from "../autograd/mode.js";
import { type Captured, captureOr } from "../capture/capture.js";
import type { Device } from "../native/devices.js";
import { cannotRepeat, currentRecording } from "../native/observers.js";
import { KeyValueCache, Linear, type Module, SequenceLayout } from "../nn/index.js";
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
    this.hold(encoded);
  }

  protected hold(encoded?: Memory): void {
    this.memory?.dispose();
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
  encode?(ids: Tensor, layout: SequenceLayout): Tensor;
  hidden(ids: Tensor, pass: Pass): Tensor;
  logits(hidden: Tensor): Tensor;
  /** For a sealed model: the state of a search that has ended, whose recordings will serve the next. */
  spare?: DecodingState;
}

/** A text on its own that is no longer than this spends much of its time in JavaScript, and so is replayed. */
export const SHORT = 128;

/** A state is kept only while its cache is this small, in tokens. Larger ones spend little of their time in JavaScript. */
const MOST_SPARE = 512;

/** The classes of the modules in a model. */
export function classesIn(model: Module): Set<unknown> {
  return new Set([...model.namedModules().values()].map(({ constructor: kind }) => kind));
}

/** Where the decoding of a batch has got to. */
export class DecodingState extends CachedMemory {
  readonly #decoder: Decoder;
  readonly #device: Device;
  /** Whether it will be kept for another search. Then even what a search does only once is worth recording. */
  readonly #lasts: boolean;
  readonly #encode: Captured<[ids: Tensor], Tensor> = captureOr((ids) => this.#encoded(ids, [0, ids.size]).memory);
  readonly #first: Captured<[tokens: Tensor, memory?: object], Tensor> = captureOr((tokens) => this.#step(tokens));
  readonly #later: Captured<[tokens: Tensor], Tensor>;
  #rows = 0;

  /** @internal Encodes the sources, if there is an encoder. */
  static start(decoder: Decoder, device: Device, sources: readonly ArrayLike<number>[]): DecodingState {
    const lasts = decoder.model.sealed && sources.length === 1;
    const state = (lasts && decoder.spare) || new DecodingState(decoder, device, lasts);
    if (lasts) decoder.spare = undefined;
    if (!decoder.encode) return state;
    scope(() => {
      const { ids: all, offsets } = pack(sources);
      const ids = asIndices(decoder.model.constructor.name, "token ids", all, device);
      if (!lasts || ids.size > SHORT) return state.hold(state.#encoded(ids, offsets));
      state.hold({ memory: state.#encode(ids), memoryLayout: SequenceLayout.of(ids, { offsets }) });
    });
    return state;
  }

  private constructor(decoder: Decoder, device: Device, lasts: boolean) {
    super();
    [this.#decoder, this.#device, this.#lasts] = [decoder, device, lasts];
    const { model, classes } = decoder;
    // bfloat16 halves the cache, and loses a tenth of what the int8 products that fill it do.
    const int8 = (module: Module): boolean => module instanceof Linear && module.packed?.format === "int8";
    if (!mode.recording && [...model.namedModules().values()].some(int8)) this.cache.stored = "bfloat16";
    const plain = (module: Module): boolean => classes.has(module.constructor) && module.isPlain(module.constructor);
    this.#later = captureOr((tokens: Tensor) => {
      if (currentRecording() && !model.sealed && ![...model.namedModules().values()].every(plain))
        cannotRepeat("call a user's module");
      return this.#step(tokens);
    });
  }

  #encoded(ids: Tensor, offsets: number[]): Memory {
    const memoryLayout = SequenceLayout.of(ids, { offsets });
    return { memory: this.#decoder.encode?.(ids, memoryLayout) as Tensor, memoryLayout };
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
    return this.#hidden(ids, SequenceLayout.of(ids, { cache: this.cache })).squeeze(1);
  }

  #stepQuickly(ids: Tensor): Tensor {
    const [{ cache, memory }, shrunk] = [this, ids.size < this.#rows && !this.#lasts];
    this.#rows = ids.size;
    // A batch that has shrunk will not grow back, and is likely to shrink again before a recording would pay.
    if (shrunk) this.#later.dispose();
    if (mode.recording || shrunk) return this.#step(ids);
    if (!cache.empty) return this.#later(ids);
    // The first pass also projects the memory, which a replayed encoder leaves in one place for each length.
    return cache.capacity > 0 && memory?.store.borrowed ? this.#first(ids, memory.store) : this.#step(ids);
  }

  /** @internal Reads one more token for each row, and gives the logits of the next, [rows, vocabulary]. */
  step(tokens: Indices): Tensor {
    return scope(() => {
      const ids = asIndices("step", "token ids", tokens, this.#device);
      // A replay overwrites its last result. So it stops short of the logits, which the caller may keep.
      return this.cache.pass(() => this.#decoder.logits(this.#stepQuickly(ids)));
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
    if (this.#lasts && !this.#decoder.spare && this.cache.capacity <= MOST_SPARE) {
      this.hold();
      this.cache.rewind();
      this.#decoder.spare = this;
      return;
    }
    for (const captured of [this.#later, this.#first, this.#encode]) captured.dispose();
    super.dispose();
  }
}
