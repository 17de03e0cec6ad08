import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { concat, linear } from "../ops/index.js";
import { take } from "../ops/packing.js";
import { sameShape, show } from "../tensor/layout.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";
import { type LayoutOptions, layoutOf } from "./layout.js";
import { smallParameter } from "./linear.js";
import { Module } from "./module.js";
import { checkSizes } from "./options.js";

/** How a `Conv1d`'s window moves over its input. */
export interface Conv1dOptions {
  /** The zeros at each end. "same" keeps the length, and so does "causal", with all of them in front. Default 0. */
  padding?: number | "same" | "causal";
  /** Default 1. */
  stride?: number;
  /** Default 1. */
  dilation?: number;
  /** Default true. */
  bias?: boolean;
}

/** The options of one call of a `Conv1d`. */
export interface ConvolveOptions extends LayoutOptions {
  /** The positions that came before, in place of the zeros in front: [batch, as many as those, inputs]. */
  before?: Tensor;
}

const NAME = "Conv1d";

/** A convolution along a sequence, with the channels last. It is one product, of the weight with every window. */
export class Conv1d extends Module {
  /** [outputs, inputs, kernelSize], as in PyTorch. Both start uniform within ±1 / √(inputs · kernelSize). */
  weight: Tensor;
  bias: Tensor | undefined;
  readonly stride: number;
  readonly dilation: number;
  /** In front, and behind. */
  readonly padding: readonly [number, number];

  constructor(inputs: number, outputs: number, kernelSize: number, options: Conv1dOptions = {}) {
    refuseExtra("Conv1d", arguments, 4);
    super();
    checkOptions(NAME, options, ["padding", "stride", "dilation", "bias"]);
    const { padding = 0, stride = 1, dilation = 1, bias = true } = options;
    checkSizes(NAME, { inputs, outputs, kernelSize, stride, dilation });
    const reach = dilation * (kernelSize - 1);
    if (padding === "same") this.padding = [Math.floor(reach / 2), Math.ceil(reach / 2)];
    else if (padding === "causal") this.padding = [reach, 0];
    else if (Number.isInteger(padding) && padding >= 0) this.padding = [padding, padding];
    else throw new RangeError(`${NAME}: padding must be a whole number, "same" or "causal", got ${describe(padding)}`);
    [this.stride, this.dilation] = [stride, dilation];
    this.weight = smallParameter([outputs, inputs, kernelSize], inputs * kernelSize);
    this.bias = bias ? smallParameter([outputs], inputs * kernelSize) : undefined;
  }

  /** No window reaches into another sequence, and the positions past a sequence's length are read as zeros. */
  forward(x: Tensor, options: ConvolveOptions = {}): Tensor {
    refuseExtra("Conv1d.forward", arguments, 2);
    const { before } = checkOptions(NAME, options, ["lengths", "offsets", "maxLength", "layout", "before"]);
    const { stride, dilation, padding } = this;
    const [outputs, inputs, size] = this.weight.shape;
    const layout = layoutOf(NAME, x, options, inputs);
    const [{ packed, firsts, lengths }, rows] = [layout, layout.flatten(x)];
    const spare = padding[0] + padding[1] - dilation * (size - 1);
    if (packed && (spare !== 0 || stride !== 1)) {
      throw new Error(`${NAME}: packed input must keep its lengths, with a stride of 1 and "same" or "causal" padding`);
    }
    const length = packed ? 0 : Math.ceil((x.shape[1] + spare) / stride);
    if (!packed && length < 1) throw new RangeError(`${NAME}: ${show(x.shape)} is shorter than the kernel`);

    const all = before ? concat([rows, this.#checked(before, lengths.length).reshape([-1, inputs])]) : rows;
    const count = packed ? rows.shape[0] : lengths.length * length;
    const picks = new Int32Array(count * size).fill(all.shape[0]);
    for (const [s, first] of firsts.entries()) {
      const [start, windows] = packed ? [first, lengths[s]] : [s * length, length];
      for (let tap = 0; tap < windows * size; tap++) {
        const at = Math.floor(tap / size) * stride + (tap % size) * dilation - padding[0];
        if (at >= 0 && at < lengths[s]) picks[start * size + tap] = first + at;
        else if (at < 0 && before) picks[start * size + tap] = rows.shape[0] + (s + 1) * padding[0] + at;
      }
    }
    const windows = take(all, picks, [count, size]).reshape([count, size * inputs]);
    const y = linear(windows, this.weight.transpose().reshape([outputs, size * inputs]), this.bias);
    return packed ? y : y.reshape([lengths.length, length, outputs]);
  }

  #checked(before: Tensor, batch: number): Tensor {
    checkFloating(`${NAME}: before`, before);
    const shape = [batch, this.padding[0], this.weight.shape[1]];
    if (sameShape(before.shape, shape)) return before;
    throw new RangeError(`${NAME}: before must be ${show(shape)}, got ${show(before.shape)}`);
  }
}
