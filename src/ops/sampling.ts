// Drawing indices at random.
import { noGrad } from "../autograd/mode.js";
import { checkCount, checkOptions, refuseExtra } from "../checks/options.js";
import { allocate, type TensorOptions, tensor } from "../tensor/create.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { mapInto } from "../tensor/kernels.js";
import { checkShape, show } from "../tensor/layout.js";
import { randint } from "../tensor/random.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";
import { where } from "./binary.js";
import { composite } from "./fused.js";
import { topIndices, topk } from "./order.js";

const RANGE = 2 ** 31;

/** The numbers from 0 to n − 1 in a random order, as int32 unless `options.dtype` says otherwise. */
export function randperm(n: number, options: TensorOptions = {}): Tensor {
  refuseExtra("randperm", arguments, 2);
  return composite(() => {
    const y = allocate("randperm", [checkCount("randperm", "n", n, 0, RANGE - 1)], options, "int32");
    return mapInto(y, "copy", topIndices("randperm", randint(-RANGE, RANGE, [n], { device: y.device }), n, 0));
  });
}

/** Each class waits for an exponential time at the rate of its weight, and the first n to arrive are drawn. */
function race(shares: Tensor, n: number): Tensor {
  const uniform = randint(1, RANGE - 128, shares.dims, { dtype: shares.dtype, device: shares.device }).div(-RANGE);
  return topk(where(shares.gt(0), shares.div(uniform.log1p()).neg(), -1), n).indices;
}

/** Each draw is looked up among the running sums of its row, which are kept in double precision. */
function search(shares: Tensor, n: number): Tensor {
  const [shape, classes] = [checkShape("multinomial", shares.dims.with(-1, n)), shares.dims[shares.dims.length - 1]];
  const [weights, drawn, sums] = [shares.data(), randint(0, RANGE, shape).data(), new Float64Array(classes)];
  for (let row = 0; row * classes < weights.length; row++) {
    for (let i = 0, total = 0; i < classes; i++) sums[i] = total += weights[row * classes + i];
    for (let at = row * n; at < (row + 1) * n; at++) {
      const point = (drawn[at] / RANGE) * sums[classes - 1];
      let low = 0;
      for (let left = classes; left > 1; left -= left >>> 1)
        low += (left >>> 1) * Number(sums[low + (left >>> 1) - 1] <= point);
      drawn[at] = low;
    }
  }
  return tensor(drawn, { shape, device: shares.device });
}

/** n int32 indices for each row of `weights` [..., classes], drawn in proportion to them. It reads the weights, to check them. */
export function multinomial(weights: Tensor, n: number, options: { replacement?: boolean } = {}): Tensor {
  refuseExtra("multinomial", arguments, 3);
  const { replacement = false } = checkOptions("multinomial", options, ["replacement"]);
  checkFloating("multinomial", weights);
  checkCount("multinomial", "the number of draws", n, 1);
  if (!weights.dims.at(-1)) throw new RangeError(`multinomial: ${show(weights.dims)} has no classes to draw from`);
  const draw = (): Tensor => {
    const wide = weights.to(accumulatorOf(weights.dtype));
    const tops = wide.max(-1, { keepDims: true });
    if (!wide.min(-1, { keepDims: true }).ge(0).logicalAnd(tops.gt(0)).logicalAnd(tops.isFinite()).all().item()) {
      throw new RangeError("multinomial: the weights must be finite and 0 or more, with one above 0 in each row");
    }
    if (n > 1 && replacement) return search(wide.div(tops), n);
    if (n > 1 && (n > wide.dims[wide.dims.length - 1] || wide.gt(0).sum(-1).lt(n).any().item())) {
      throw new RangeError(`multinomial: a row has fewer than ${n} weights above 0: draw fewer, or with replacement`);
    }
    return race(wide.div(tops), n);
  };
  return composite(() => noGrad(draw));
}
