// Reductions over one axis, several, or all of them.

import { defineOp } from "../autograd/graph.js";
import { accumulatorOf } from "../tensor/dtype.js";
import * as kernels from "../tensor/kernels.js";
import { checkAxis, type Shape, show, sizeOf } from "../tensor/layout.js";
import { checkOptions } from "../tensor/options.js";
import { sumType } from "../tensor/precision.js";
import { checkFloating, checkTensor, type Tensor } from "../tensor/tensor.js";
import { where } from "./binary.js";
import { composite } from "./fused.js";

/** The options of `sum`, `mean` and the other reductions. */
export interface ReduceOptions {
  /** Leave each reduced axis in place, with size 1. */
  keepDims?: boolean;
}

/** With no axes given, every axis is reduced. */
type Reducer = (x: Tensor, axes?: number | readonly number[], options?: ReduceOptions) => Tensor;

function checkAxes(op: string, x: Tensor, axes: number | Shape | undefined): number[] {
  checkTensor(op, x);
  const given = [axes ?? [...x.shape.keys()]].flat();
  const list = given.map((axis) => checkAxis(op, x.shape, axis)).sort((a, b) => a - b);
  if (new Set(list).size < list.length) throw new RangeError(`${op}: the axes ${show(given)} name one twice`);
  return list;
}

/** y, which has size 1 along `axes`, without those axes unless they are to be kept. */
function finish(op: string, y: Tensor, axes: Shape, options: ReduceOptions = {}): Tensor {
  checkOptions(op, options, ["keepDims"]);
  return options.keepDims ? y : y.reshape(y.shape.filter((_, axis) => !axes.includes(axis)));
}

/** The sum. Summing a bool tensor counts its true elements, as int32. */
export const sum: Reducer = defineOp(
  "sum",
  (_, x: Tensor, given?: number | Shape, options?: ReduceOptions) => {
    const axes = checkAxes("sum", x, given);
    const dtype = x.dtype === "bool" ? "int32" : sumType(x.dtype);
    const y = kernels.reduce("sum", axes.length === 0 || x.dtype === "bool" ? kernels.copy(x, dtype) : x, axes, dtype);
    const backward = (dy: Tensor): Tensor[] => [dy.to(x.dtype).reshape(y.shape).expand(x.shape)];
    return { value: finish("sum", y, axes, options), backward };
  },
  { higherOrder: true },
);

/** The arithmetic mean. */
export const mean: Reducer = (x, given, options = {}) => {
  checkFloating("mean", x);
  checkOptions("mean", options, ["keepDims"]);
  const axes = checkAxes("mean", x, given);
  const count = sizeOf(axes.map((axis) => x.shape[axis]));
  return composite(() => x.to(accumulatorOf(x.dtype)).sum(axes, options).div(count).to(sumType(x.dtype)));
};

function extreme(op: "max" | "min"): Reducer {
  return defineOp(
    op,
    (context, input: Tensor, given?: number | Shape, options?: ReduceOptions) => {
      const axes = checkAxes(op, input, given);
      if (axes.some((axis) => input.shape[axis] === 0)) {
        throw new RangeError(`${op}: ${show(input.shape)} has no elements to choose from`);
      }
      const x = context.save(input);
      const numbers =
        axes.length === 0 || x.dtype === "bool" ? kernels.copy(x, x.dtype === "bool" ? "int32" : x.dtype) : x;
      const y = context.save(kernels.reduce(op, numbers, axes).to(x.dtype));
      return {
        value: finish(op, y, axes, options),
        backward: (dy) => {
          const winners = x.eq(y).logicalOr(x.ne(x)).to(x.dtype);
          return [winners.mul(dy.reshape(y.shape).div(winners.sum(axes, { keepDims: true })))];
        },
      };
    },
    { higherOrder: true },
  );
}

/** The largest value, or NaN if there is one. Equals share the gradient. */
export const max: Reducer = extreme("max");

/** The smallest value, or NaN if there is one. Equals share the gradient. */
export const min: Reducer = extreme("min");

/** log Σ exp(x), without overflow. Values that are all −∞ give −∞, and no gradient. */
export const logSumExp: Reducer = (x, given, options) => {
  checkFloating("logSumExp", x);
  const axes = checkAxes("logSumExp", x, given);
  return composite(() => {
    const wide = x.to(accumulatorOf(x.dtype));
    const top =
      x.size === 0 ? wide.detach().sum(axes, { keepDims: true }) : max(wide.detach(), axes, { keepDims: true });
    const shift = where(top.abs().eq(Infinity), 0, top);
    const total = wide.sub(shift).exp().sum(axes, { keepDims: true });
    const none = total.eq(0);
    const y = where(none, -Infinity, where(none, 1, total).log().add(shift));
    return finish("logSumExp", y, axes, options).to(sumType(x.dtype));
  });
};
