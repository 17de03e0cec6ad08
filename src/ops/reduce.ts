// Reductions over one axis, several, or all of them; and running sums.

import { primitive } from "../autograd/graph.js";
import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { launch } from "../native/launch.js";
import type { DType } from "../tensor/dtype.js";
import * as kernels from "../tensor/kernels.js";
import { around, checkAxes, checkAxis, type Shape, show } from "../tensor/layout.js";
import { sumType } from "../tensor/precision.js";
import { checkFloating, checkTensor, type Tensor } from "../tensor/tensor.js";
import { where } from "./binary.js";
import { composite } from "./fused.js";
import { reshape } from "./shape.js";

/** The options of `sum`, `mean` and the other reductions. */
export interface ReduceOptions {
  /** Leave each reduced axis in place, with size 1. */
  keepDims?: boolean;
}

/** The options of `variance` and `std`. */
export interface VarianceOptions extends ReduceOptions {
  /** What is taken from the count before dividing by it. Default 1, which is Bessel's correction. */
  correction?: number;
}

/** With no axes given, every axis is reduced. */
type Reducer<Options = ReduceOptions> = (x: Tensor, axes?: number | readonly number[], options?: Options) => Tensor;

const KEEP = { keepDims: true };

/** The ascending axes of a call whose arguments are all in order. */
function check(op: string, x: Tensor, given?: number | Shape, options: object = KEEP, keys = ["keepDims"]): Shape {
  checkTensor(op, x);
  if (options !== KEEP) checkOptions(op, options, keys);
  return checkAxes(op, x.dims, given);
}

/** y, which has size 1 along `axes`, without those axes unless they are to be kept. */
function finish(y: Tensor, axes: Shape, options?: ReduceOptions, to = kernels.reshape): Tensor {
  return options?.keepDims
    ? y
    : to(
        y,
        y.dims.filter((_, axis) => !axes.includes(axis)),
      );
}

/** A reduction of floating values that is made of other ops. It computes in float32 or more, and keeps its axes. */
function derived<Options extends ReduceOptions>(
  op: string,
  compute: (x: Tensor, axes: Shape, options?: Options) => Tensor,
  keys?: string[],
): Reducer<Options> {
  return (...args) => {
    refuseExtra(op, args, 3);
    const [x, given, options] = args;
    checkFloating(op, x);
    const axes = check(op, x, given, options, keys);
    return composite(() => {
      const narrow = x.dtype === "bfloat16";
      const y = finish(compute(narrow ? x.to("float32") : x, axes, options), axes, options, reshape);
      return narrow ? y.to(sumType(x.dtype)) : y;
    });
  };
}

function countOf(x: Tensor, axes: Shape): number {
  return axes.reduce((count, axis) => count * x.dims[axis], 1);
}

/** x as a kernel can reduce it, and such that the result is never x itself. */
function termsOf(x: Tensor, axes: Shape, dtype: DType): Tensor {
  return axes.length === 0 || x.dtype === "bool" ? kernels.mapInto(kernels.emptyLike(x, dtype), "copy", x) : x;
}

/** The sum. Summing a bool tensor counts its true elements, as int32. */
export const sum: Reducer = primitive("sum", (_, x: Tensor, given?: number | Shape, options?: ReduceOptions) => {
  const axes = check("sum", x, given, options);
  const dtype = x.dtype === "bool" ? "int32" : sumType(x.dtype);
  const y = kernels.reduce("sum", termsOf(x, axes, dtype), axes, dtype);
  const backward = (dy: Tensor): Tensor[] => [dy.to(x.dtype).reshape(y.dims).expand(x.dims)];
  return { value: finish(y, axes, options), backward };
});

/** The arithmetic mean. */
export const mean: Reducer = derived("mean", (x, axes) => sum(x, axes, KEEP).div(countOf(x, axes)));

function extreme(op: "max" | "min"): Reducer {
  return primitive(op, (context, input: Tensor, given?: number | Shape, options?: ReduceOptions) => {
    const axes = check(op, input, given, options);
    if (countOf(input, axes) === 0) throw new RangeError(`${op}: ${show(input.dims)} has no elements to choose from`);
    const x = context.save(input);
    const numbers = termsOf(x, axes, x.dtype === "bool" ? "int32" : x.dtype);
    const y = context.save(kernels.converted(kernels.reduce(op, numbers, axes), x.dtype));
    const backward = (dy: Tensor): Tensor[] => {
      const winners = kernels.map("eq", x, y);
      kernels.mapInto(winners, "where", kernels.map("eq", x, x), winners, 1); // a NaN always wins
      return [winners.mul(dy.reshape(y.dims).div(kernels.reduce("sum", winners, axes)))];
    };
    return { value: finish(y, axes, options), backward };
  });
}

/** The largest value, or NaN if there is one. Equals share the gradient. */
export const max: Reducer = extreme("max");

/** The smallest value, or NaN if there is one. Equals share the gradient. */
export const min: Reducer = extreme("min");

function truth(op: string, kind: "max" | "min"): Reducer {
  return primitive(op, (_, x: Tensor, given?: number | Shape, options?: ReduceOptions) => {
    const axes = check(op, x, given, options);
    // Of no elements, the maximum is the lowest int32 and the minimum the highest.
    const found = kernels.reduce(kind, kernels.mapInto(kernels.emptyLike(x, "int32"), "ne", x, 0), axes);
    return {
      value: finish(kernels.mapInto(kernels.empty(found.dims, x, "bool"), "lt", 0, found), axes, options),
      backward: () => [null],
    };
  });
}

/** Whether any element is true, or not 0. */
export const any: Reducer = truth("any", "max");

/** Whether every element is true, or not 0. */
export const all: Reducer = truth("all", "min");

/** log Σ exp(x), without overflow. Values that are all −∞ give −∞, and no gradient. */
export const logSumExp: Reducer = derived("logSumExp", (x, axes) => {
  const top = (x.size === 0 ? sum : max)(x.detach(), axes, KEEP);
  const shift = where(top.abs().eq(Infinity), 0, top);
  const total = sum(x.sub(shift).exp(), axes, KEEP);
  const none = total.eq(0);
  return where(none, -Infinity, where(none, 1, total).log().add(shift));
});

/** Σ (x − centre)² / divisor, or its root, which has no gradient where it is 0. The centre is the mean, or 0. */
const squares = primitive(
  "sum of squares",
  (context, input: Tensor, axes: Shape, centred: boolean, divisor: number, root: boolean) => {
    const total = (terms: Tensor, by: number): Tensor => {
      const all = kernels.reduce("sum", termsOf(terms, axes, terms.dtype), axes);
      return by === 1 ? all : kernels.mapInto(all, "div", all, by);
    };
    const terms = kernels.emptyLike(input);
    if (centred) kernels.mapInto(terms, "sub", input, total(input, countOf(input, axes)));
    const value = total(kernels.mapInto(terms, "square", centred ? terms : input), divisor);
    if (root) kernels.mapInto(value, "sqrt", value);
    const [x, y] = [context.save(input), root && context.save(value)];
    const backward = (dy: Tensor): Tensor[] => {
      const slope = y ? where(y.eq(0), 0, dy.div(where(y.eq(0), 1, y))) : dy.mul(2);
      return [(centred ? x.sub(mean(x, axes, KEEP)) : x).mul(slope.div(divisor))];
    };
    return { value, backward };
  },
);

/** The Euclidean norm, √Σ x². Its gradient at 0 is 0. */
export const norm: Reducer = derived("norm", (x, axes) => squares(x, axes, false, 1, true));

function spread(op: string, root: boolean): Reducer<VarianceOptions> {
  const compute = (x: Tensor, axes: Shape, { correction = 1 }: VarianceOptions = {}): Tensor => {
    if (!Number.isFinite(correction))
      throw new TypeError(`${op}: correction must be a number, got ${describe(correction)}`);
    return squares(x, axes, true, Math.max(0, countOf(x, axes) - correction), root);
  };
  return derived(op, compute, ["correction", "keepDims"]);
}

/** Σ (x − mean)² / (count − correction). */
export const variance: Reducer<VarianceOptions> = spread("variance", false);

/** The standard deviation: the square root of `variance`. */
export const std: Reducer<VarianceOptions> = spread("std", true);

/** The gradient of a running sum is the running sum from the other end. */
const scan: (x: Tensor, axis: number, reverse: boolean) => Tensor = primitive(
  "cumsum",
  (_, x: Tensor, axis: number, reverse: boolean) => {
    const terms = kernels.denseRows(kernels.reshape(x, around(x.dims, axis)));
    const y = kernels.empty(terms.dims, x);
    launch("scan", y, terms, reverse);
    return { value: kernels.reshape(y, x.dims), backward: (dy) => [scan(dy, axis, !reverse)] };
  },
);

/** The running sums along `axis`. A bool tensor gives counts, as int32. */
export function cumsum(x: Tensor, axis: number): Tensor {
  refuseExtra("cumsum", arguments, 2);
  checkTensor("cumsum", x);
  const along = checkAxis("cumsum", x.dims, axis);
  const dtype = x.dtype === "bool" ? "int32" : sumType(x.dtype);
  return composite(() => scan(dtype === x.dtype ? x : x.to(dtype), along, false));
}
