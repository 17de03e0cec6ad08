// A matrix laid out once for the products of inference, on the CPU. It is not learned, though gradients pass through
// it.
import { mode } from "../autograd/mode.js";
import { launch } from "../native/launch.js";
import { countOperations } from "../native/observers.js";
import { arange } from "../tensor/create.js";
import { contiguous, converted, empty, functionId, reshape, rows } from "../tensor/kernels.js";
import { show } from "../tensor/layout.js";
import { keep, scope } from "../tensor/scope.js";
import { checkFloating, checkIndices, type Tensor } from "../tensor/tensor.js";
import { type Activation, gate } from "./activation.js";
import { composite } from "./fused.js";
import { checkLinearOptions, type LinearOptions, linear } from "./matmul.js";

/** In the order of `PackedMatrix::Format` in native/core/kernels.h, each with the values in one of its words. */
const FORMATS = {
  float32: 1,
  bfloat16: 2,
  int8: 4,
};

/** How a packed matrix holds its values. */
export type PackedFormat = keyof typeof FORMATS;

/** The rows in a panel, and the values of a row that int8 mixes together. */
const [PANEL, GROUP] = [64, 64];

/** The most values that are summed together, and in int8 share a scale. Larger blocks are quicker, and less exact. */
const BLOCKS = { float32: 128, bfloat16: 128, int8: 1024 };

/** A weight, [outputs, inputs], as the packed kernels read it. */
export class PackedMatrix {
  readonly shape: readonly number[];
  readonly format: PackedFormat;
  readonly #words: Tensor;
  readonly #scales: Tensor | undefined;
  readonly #block: number;

  /** `weight` is float32, on the CPU. */
  constructor(weight: Tensor, format: PackedFormat) {
    const [outputs, inputs] = weight.shape;
    [this.shape, this.format] = [weight.shape, format === "bfloat16" && inputs % 2 ? "float32" : format];
    const [panels, groups] = [Math.ceil(outputs / PANEL), Math.ceil(inputs / GROUP)];
    const depth = format === "int8" ? groups * GROUP : inputs;
    this.#block = GROUP * Math.ceil(groups / Math.ceil(inputs / BLOCKS[format]));
    this.#words = keep(empty([panels, depth / FORMATS[this.format], PANEL], weight, "int32"));
    this.#scales = format === "int8" ? keep(empty([panels, Math.ceil(depth / this.#block), PANEL], weight)) : undefined;
    scope(() => launch("pack", rows(weight), ...this.#arguments()));
  }

  #arguments(): (Tensor | number | undefined)[] {
    return [Object.keys(FORMATS).indexOf(this.format), this.#words, this.#scales, this.#block];
  }

  /** The rows that `ids` name, as [...ids.shape, inputs]. */
  rows(ids: Tensor): Tensor {
    checkIndices("embedding", "the ids", ids);
    return composite(() => {
      const y = empty([...ids.shape, this.shape[1]], this.#words, "float32");
      launch("unpack", rows(y), reshape(ids, [ids.size]), this.shape[0], ...this.#arguments());
      return y;
    });
  }

  /** `linear` with this weight. Its twin, which also gives the gradients, multiplies by the unpacked rows. */
  linear(x: Tensor, bias: Tensor | undefined, options: LinearOptions = {}): Tensor {
    const { activation = "copy", outputs = [0, this.shape[0]] } = checkLinearOptions(options, this);
    return composite(() =>
      this.#kernelTakes(x, bias)
        ? this.#product(x, bias, activation, outputs)
        : linear(x, this.rows(arange(this.shape[0])), bias, options),
    );
  }

  /** The `gate` of that product, in its epilogue where each half is whole panels. */
  gated(x: Tensor, bias: Tensor | undefined, activation: Activation): Tensor {
    return composite(() =>
      this.#kernelTakes(x, bias) && this.shape[0] % (2 * PANEL) === 0
        ? this.#product(x, bias, `${activation}Gated`, [0, this.shape[0] / 2], true)
        : gate(this.linear(x, bias), activation),
    );
  }

  #kernelTakes(x: Tensor, bias: Tensor | undefined): boolean {
    checkFloating("linear", x, bias);
    if (x.shape.at(-1) !== this.shape[1])
      throw new RangeError(`linear: x ${show(x.shape)} and weight ${show(this.shape)} must be [..., in] and [out, in]`);
    return mode.fused && !(mode.recording && (x.requiresGrad || bias?.requiresGrad));
  }

  #product(x: Tensor, bias: Tensor | undefined, then: string, [from, to]: readonly number[], gated = false): Tensor {
    const y = empty(x.shape.with(-1, to - from), x, "float32");
    const operands = [rows(y), rows(converted(x, "float32")), bias && contiguous(bias)];
    countOperations(() => (gated ? 4 : 2) * y.size * this.shape[1]);
    launch("packedProduct", ...operands, functionId(then), gated, from, ...this.#arguments());
    if (this.#scales) y.store.coarseVersion = y.store.version;
    return y;
  }
}
