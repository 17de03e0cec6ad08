// Where the sequences of a batch lie among its tokens, so that a layer can treat padded and packed input alike.

import { describe } from "../checks/describe.js";
import { checkCount, checkOptions, refuseExtra } from "../checks/options.js";
import type { Device } from "../native/devices.js";
import { replayWhile } from "../native/observers.js";
import { checkedList, type Indices, lengthsOf, longestOf, pad, unpad } from "../ops/packing.js";
import { asIndices, tensor, uploadedEachRun } from "../tensor/create.js";
import { type Shape, sameShape, show, sizeOf } from "../tensor/layout.js";
import { checkFloating, checkTensor, Tensor } from "../tensor/tensor.js";

/** Input is padded, [batch, length, …], or with `offsets` packed, [tokens, …]. */
export interface LayoutOptions {
  /** The real length of each padded sequence. By default there is no padding. */
  lengths?: Indices;
  /** Sequence i is the tokens from offsets[i] up to offsets[i + 1]. */
  offsets?: Indices;
  /** At least the longest packed sequence. With it, offsets that are a tensor need not be read. */
  maxLength?: number;
  /** In place of those three. */
  layout?: SequenceLayout;
}

/** What decides each token's position, which is otherwise its place in its sequence. */
export interface PlacingOptions {
  /** Each sequence goes on from what this cache holds of it. */
  cache?: { readonly lengths: readonly number[] };
  /** The positions themselves, as int32, all below `maxLength`. */
  positions?: Tensor;
}

/**
 * Padded or packed, the lengths, and each token's position. Each is at hand on the host and on the device, and is carried
 * from one to the other only when it is first asked for.
 */
export class SequenceLayout {
  readonly packed: boolean;
  /** The axes that hold the tokens: [batch, length], or [tokens]. */
  readonly shape: Shape;
  /** The number of sequences. */
  readonly batch: number;
  readonly device: Device;
  /** @internal Whether lengths or offsets were given. */
  readonly bounded: boolean;
  /** @internal The lengths that `positions` went on from, if it has counted them. */
  countedFrom: readonly number[] | undefined;
  readonly #who: string;
  readonly #options: LayoutOptions & PlacingOptions;
  #host: { firsts: number[]; lengths: number[] } | undefined;
  #bounds: Tensor | undefined;
  #positions: Tensor | undefined;

  /** The layout of x, whose first two axes hold its tokens, or with `offsets` its first. */
  static of(x: Tensor, options: LayoutOptions & PlacingOptions = {}): SequenceLayout {
    refuseExtra("SequenceLayout.of", arguments, 2);
    checkOptions("SequenceLayout.of", options, ["lengths", "offsets", "maxLength", "layout", "cache", "positions"]);
    return layoutOf("SequenceLayout.of", x, options);
  }

  /** @internal */
  constructor(who: string, x: Tensor, options: LayoutOptions & PlacingOptions) {
    if (!(x instanceof Tensor)) throw new TypeError("SequenceLayout: make one with SequenceLayout.of(x, options)");
    const { lengths, offsets, maxLength, cache } = options;
    if (lengths && offsets) throw new Error(`${who}: packed input takes no lengths`);
    if (maxLength !== undefined) checkCount(who, "maxLength", maxLength, 0, 2 ** 31 - 1);
    if (cache && !Array.isArray(cache.lengths)) throw new TypeError(`${who}: the cache must be a KeyValueCache`);
    [this.#who, this.#options, this.device] = [who, options, x.device];
    [this.packed, this.bounded] = [Boolean(offsets), Boolean(offsets ?? lengths)];
    this.shape = x.shape.slice(0, offsets ? 1 : 2);
    if (this.shape.length < (offsets ? 1 : 2)) {
      throw new RangeError(`${who}: expected [${offsets ? "tokens" : "batch, length"}, …], got ${show(x.shape)}`);
    }
    this.batch = !offsets ? x.shape[0] : (offsets instanceof Tensor ? offsets.size : this.lengths.length + 1) - 1;
    if (!((offsets ?? lengths) instanceof Tensor)) this.#read();
    // Made here, it lasts as long as the caller's scope, and so serves every layer. A cache has tables of its own.
    if (!cache) void this.bounds;
  }

  #read(): { firsts: number[]; lengths: number[] } {
    if (this.#host) return this.#host;
    const [who, { lengths: given, offsets }, [rows, length]] = [this.#who, this.#options, this.shape];
    if (offsets) {
      const all = checkedList(who, offsets);
      this.#host = { firsts: all.slice(0, -1), lengths: lengthsOf(who, all, rows) };
      return this.#host;
    }
    const lengths = given ? checkedList(who, given) : Array<number>(rows).fill(length);
    if (lengths.length !== rows || !lengths.every((n) => Number.isInteger(n) && n >= 0 && n <= length)) {
      throw new RangeError(`${who}: the lengths ${show(lengths)} do not fit ${show(this.shape)}`);
    }
    this.#host = { firsts: lengths.map((_, row) => row * length), lengths };
    return this.#host;
  }

  /** The real tokens in each sequence. */
  get lengths(): readonly number[] {
    return this.#read().lengths;
  }

  /** Where each sequence begins, among all the tokens in order. */
  get firsts(): readonly number[] {
    return this.#read().firsts;
  }

  /** The length that the sequences have when they are padded. */
  get longest(): number {
    return this.packed ? longestOf(this.lengths) : this.shape[1];
  }

  /** At least that, and if it was stated, known without reading the device. */
  get maxLength(): number {
    return (this.packed ? this.#options.maxLength : undefined) ?? this.longest;
  }

  /** @internal The offsets or the lengths on the device, if there are any. */
  get bounds(): Tensor | undefined {
    const given = this.#options.offsets ?? this.#options.lengths;
    if (given && this.#bounds?.disposed !== false)
      this.#bounds = asIndices(this.#who, this.packed ? "offsets" : "lengths", given, this.device);
    return this.#bounds;
  }

  #starts(): readonly number[] {
    return this.#options.cache?.lengths ?? [];
  }

  /** One more than the last position. */
  get end(): number {
    if (this.#options.positions) return checkCount(this.#who, "maxLength", this.#options.maxLength as number, 1);
    const starts = this.#starts();
    if (!this.packed && starts.length === 0) return this.shape[1];
    return this.lengths.reduce((most, length, row) => Math.max(most, length + (starts[row] ?? 0)), 0);
  }

  /** Each token's position: an int32 tensor of `shape`. */
  get positions(): Tensor {
    if (this.#options.positions) return this.#options.positions;
    this.countedFrom ??= this.#starts();
    if (this.#positions?.disposed !== false) {
      const { shape, device } = this;
      const moving = this.#options.cache !== undefined;
      this.#positions = moving
        ? uploadedEachRun(shape, { dtype: "int32", device }, () => this.#count())
        : tensor(this.#count(), { shape, device });
    }
    return this.#positions;
  }

  /** @internal `positions`, to look up in a table of `rows` rows. A recording holds only while they fit. */
  positionsBelow(rows: number): Tensor {
    if (this.#options.cache) replayWhile(() => this.end <= rows);
    return this.positions;
  }

  #count(): Int32Array {
    const [positions, starts, last] = [new Int32Array(sizeOf(this.shape)), this.#starts(), Math.max(0, this.end - 1)];
    for (let row = 0; row < this.batch; row++) {
      const [first, count] = this.packed ? [this.firsts[row], this.lengths[row]] : [row * this.shape[1], this.shape[1]];
      for (let i = 0; i < count; i++) positions[first + i] = Math.min((starts[row] ?? 0) + i, last);
    }
    return positions;
  }

  /** @internal x with one axis for all its tokens. */
  flatten(x: Tensor): Tensor {
    return this.packed ? x : x.reshape([sizeOf(this.shape), ...x.shape.slice(2)]);
  }

  /** x as [batch, longest, …]. */
  pad(x: Tensor): Tensor {
    checkTokens("SequenceLayout.pad", x, this.shape);
    return this.packed ? pad(x, this.#offsets(), this.longest) : x;
  }

  /** The reverse of `pad`. */
  unpad(x: Tensor): Tensor {
    checkTokens("SequenceLayout.unpad", x, [this.batch, this.longest]);
    return this.packed ? unpad(x, this.#offsets(), this.shape[0]) : x;
  }

  #offsets(): number[] {
    return [...this.firsts, (this.firsts.at(-1) ?? 0) + (this.lengths.at(-1) ?? 0)];
  }

  /** One token of each sequence in x, as [batch, …]. A negative index counts from the sequence's end. */
  at(x: Tensor, index: number): Tensor {
    checkTokens("SequenceLayout.at", x, this.shape);
    const rows = this.lengths.map((length, row) => {
      if (Number.isInteger(index) && index >= -length && index < length)
        return this.firsts[row] + ((index + length) % length);
      throw new RangeError(`${this.#who}: sequence ${row} has ${length} tokens, and none at ${describe(index)}`);
    });
    return this.flatten(x).embedding(asIndices(this.#who, "rows", rows, x.device));
  }
}

/** Throws unless the first axes of x are `tokens`. */
function checkTokens(who: string, x: Tensor, tokens: Shape): void {
  checkTensor(who, x);
  if (sameShape(x.shape.slice(0, tokens.length), tokens)) return;
  throw new RangeError(`${who}: a layout of ${show(tokens)} tokens does not fit ${show(x.shape)}`);
}

/** `SequenceLayout.of`, for a layer's door. With a `width`, x must be floating and have that one axis after its tokens. */
export function layoutOf(
  who: string,
  x: Tensor,
  options: LayoutOptions & PlacingOptions,
  width?: number,
): SequenceLayout {
  const { layout } = options;
  checkTensor(who, x);
  if (layout !== undefined && !(layout instanceof SequenceLayout))
    throw new TypeError(`${who}: a layout must be a SequenceLayout, got ${describe(layout)}`);
  if (width !== undefined) {
    checkFloating(who, x);
    const packed = layout?.packed ?? Boolean(options.offsets);
    const axes = packed ? ["tokens", width] : ["batch", "length", width];
    if (x.shape.length !== axes.length || x.shape.at(-1) !== width) {
      const why = `${packed ? "with" : "without"} offsets, input is [${axes.join(", ")}]`;
      throw new RangeError(`${who}: ${why}, got ${show(x.shape)}`);
    }
  }
  if (!layout) return new SequenceLayout(who, x, options);
  if ((options.lengths ?? options.offsets ?? options.maxLength ?? options.positions) !== undefined)
    throw new Error(`${who}: a layout already has its lengths or offsets`);
  checkTokens(who, x, layout.shape);
  return layout;
}
