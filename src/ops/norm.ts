import { defineOp } from "../autograd/graph.js";
import { launch } from "../native/launch.js";
import { accumulatorOf, describe } from "../tensor/dtype.js";
import { contiguous, empty, rows } from "../tensor/kernels.js";
import { sameShape, show } from "../tensor/layout.js";
import { checkOptions } from "../tensor/options.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";
import { fused, ofTensors } from "./fused.js";

const layerNormOp = fused(
  defineOp("layerNorm", (context, input: Tensor, weight: Tensor | undefined, bias: Tensor | undefined, eps: number) => {
    const x = context.save(rows(input));
    const gain = weight && context.save(contiguous(weight));
    const statistics = context.save(empty([x.shape[0], 2], x, accumulatorOf(x.dtype)));
    const value = empty(input.shape, x);
    launch("layerNorm", rows(value), statistics, x, gain, bias && contiguous(bias), eps);
    const backward = (dy: Tensor) => {
      const [dx, dweight, dbias] = [input, weight, bias].map((like) => like && empty(like.shape, like));
      launch("layerNormBackward", dx && rows(dx), dweight, dbias, rows(dy), x, statistics, gain);
      return ofTensors([input, weight, bias], [dx, dweight, dbias]);
    };
    return { value, backward };
  }),
  (x, weight, bias, eps) => {
    const centred = x.sub(x.mean(-1, { keepDims: true }));
    const variance = centred.mul(centred).mean(-1, { keepDims: true });
    const unit = centred.div(variance.add(eps).sqrt());
    const scaled = weight ? unit.mul(weight) : unit;
    return bias ? scaled.add(bias) : scaled;
  },
);

/** (x − mean) / √(variance + eps) · weight + bias, over the last axis (Ba et al., 2016). */
export function layerNorm(
  x: Tensor,
  weight?: Tensor | null,
  bias?: Tensor | null,
  options: { eps?: number } = {},
): Tensor {
  const { eps = 1e-5 } = checkOptions("layerNorm", options, ["eps"]);
  checkFloating("layerNorm", x, weight ?? undefined, bias ?? undefined);
  if (x.shape.length === 0) throw new RangeError("layerNorm: a scalar has no axis to normalise");
  const misfit = [weight, bias].find((vector) => vector && !sameShape(vector.shape, x.shape.slice(-1)));
  if (misfit) throw new RangeError(`layerNorm: ${show(misfit.shape)} does not match the last axis of ${show(x.shape)}`);
  if (typeof eps !== "number" || !(eps >= 0)) throw new RangeError(`layerNorm: eps is ${describe(eps)}, not 0 or more`);
  return layerNormOp(x, weight ?? undefined, bias ?? undefined, eps);
}
