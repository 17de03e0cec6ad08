// Ops that put elements in order, or find the first in that order. NaN is the largest, and the earlier equal comes first.

import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { launch } from "../native/launch.js";
import * as kernels from "../tensor/kernels.js";
import { checkAxis, show } from "../tensor/layout.js";
import { scope } from "../tensor/scope.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";
import { composite } from "./fused.js";
import { gather } from "./indexing.js";
import { flip } from "./rearrange.js";
import type { ReduceOptions } from "./reduce.js";

/** Some elements of a tensor, and where they were along the axis. */
export interface Ranked {
  values: Tensor;
  indices: Tensor;
}

function numbers(x: Tensor): Tensor {
  return x.dtype === "bool" ? kernels.copy(x, "int32") : x.detach();
}

/** Where the k largest along `axis` are, largest first. */
export function topIndices(op: string, x: Tensor, k: number, axis: number): Tensor {
  if (!Number.isInteger(k) || k < 0 || k > x.dims[axis]) {
    throw new RangeError(`${op}: cannot take ${describe(k)} along axis ${axis} of ${show(x.dims)}`);
  }
  const rows = kernels.transposed(x, axis);
  const indices = kernels.empty(rows.dims.with(-1, k), x, "int32");
  launch("topk", kernels.rows(indices), undefined, kernels.rows(rows));
  return kernels.transposed(indices, axis);
}

/** The k largest values along the last axis, largest first, and their indices. NaN is largest; the earlier equal wins. */
export function topk(x: Tensor, k: number): Ranked {
  refuseExtra("topk", arguments, 2, "axis: transpose that axis to the end");
  checkTensor("topk", x);
  const last = checkAxis("topk", x.dims, -1);
  return scope(() => {
    const indices = topIndices("topk", numbers(x), k, last);
    return { values: gather(x, last, indices), indices };
  });
}

/** The values in order along `axis`, and their indices. NaN is largest, and equals keep their order. */
export function sort(x: Tensor, axis = -1, options: { descending?: boolean } = {}): Ranked {
  refuseExtra("sort", arguments, 3);
  const { descending = false } = checkOptions("sort", options, ["descending"]);
  checkTensor("sort", x);
  const along = checkAxis("sort", x.dims, axis);
  const n = x.dims[along];
  return scope(() => {
    // Rising order is the mirror of the falling order of the mirror, which leaves equals as they were.
    const falling = topIndices("sort", descending ? numbers(x) : flip(numbers(x), along), n, along);
    const indices = descending
      ? falling.contiguous()
      : kernels.mapInto(kernels.empty(x.dims, falling), "sub", n - 1, flip(falling, along));
    return { values: gather(x, along, indices), indices };
  });
}

type Finder = (x: Tensor, axis?: number, options?: ReduceOptions) => Tensor;

/** The op that finds the first largest of `key(x)`. */
function finder(op: string, key: (x: Tensor) => Tensor): Finder {
  return (...args) => {
    refuseExtra(op, args, 3);
    const [x, axis, options = {}] = args;
    const { keepDims } = checkOptions(op, options, ["keepDims"]);
    checkTensor(op, x);
    return composite(() => {
      const keys = key(numbers(x));
      if (axis === undefined)
        return topIndices(op, keys.reshape([x.size]), 1, 0).reshape(keepDims ? x.dims.map(() => 1) : []);
      const along = checkAxis(op, x.dims, axis);
      const found = topIndices(op, keys, 1, along);
      return keepDims ? found : found.squeeze(along);
    });
  };
}

/** The index of the first largest value along `axis`, or, with no axis given, in the flattened tensor. NaN wins. */
export const argmax: Finder = finder("argmax", (x) => x);

/** The same for the first smallest value. NaN wins here too. */
export const argmin: Finder = finder("argmin", (x) =>
  kernels.mapInto(kernels.emptyLike(x), "sub", x.dtype === "int32" ? -1 : 0, x),
);
