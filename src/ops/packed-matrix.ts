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

/** The rows in a panel. */
const PANEL = 64;

/**
 * The values that are summed together, and in int8 share a scale. Larger blocks are quicker, but let one outlier spoil more of its neighbours.
 */
const BLOCK = 128;

/** A weight, [outputs, inputs], as the packed kernels read it. */
export class PackedMatrix {
  readonly shape: readonly number[];
  readonly format: PackedFormat;
  readonly #words: Tensor;
  readonly #scales: Tensor | undefined;

  /** `weight` is float32, on the CPU. */
  constructor(weight: Tensor, format: PackedFormat) {
    const [outputs, inputs] = weight.shape;
    [this.shape, this.format] = [weight.shape, format === "bfloat16" && inputs % 2 ? "float32" : format];
    const panels = Math.ceil(outputs / PANEL);
    this.#words = keep(empty([panels, Math.ceil(inputs / FORMATS[this.format]), PANEL], weight, "int32"));
    this.#scales = format === "int8" ? keep(empty([panels, Math.ceil(inputs / BLOCK), PANEL], weight)) : undefined;
    scope(() => launch("pack", rows(weight), ...this.#arguments()));
  }

  #arguments(): (Tensor | number | undefined)[] {
    return [Object.keys(FORMATS).indexOf(this.format), this.#words, this.#scales, BLOCK];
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
    checkFloating("linear", x, bias);
    if (x.shape.at(-1) !== this.shape[1])
      throw new RangeError(`linear: x ${show(x.shape)} and weight ${show(this.shape)} must be [..., in] and [out, in]`);
    const { activation = "copy", outputs: [from, to] = [0, this.shape[0]] } = checkLinearOptions(options, this);
    const differentiated = mode.recording && (x.requiresGrad || bias?.requiresGrad);
    return composite(() => {
      if (!mode.fused || differentiated) return linear(x, this.rows(arange(this.shape[0])), bias, options);
      const y = empty(x.shape.with(-1, to - from), x, "float32");
      const input = rows(converted(x, "float32"));
      countOperations(() => 2 * y.size * this.shape[1]);
      launch(
        "packedProduct",
        rows(y),
        input,
        bias && contiguous(bias),
        functionId(activation),
        from,
        ...this.#arguments(),
      );
      return y;
    });
  }
}
