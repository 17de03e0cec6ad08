// Ops that pick elements by index, or find the indices to pick.

import { type Context, defineOp, type Gradient, type OpResult } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { launch } from "../native/launch.js";
import { countOperations } from "../native/observers.js";
import { arange, asIndices } from "../tensor/create.js";
import { checkValue, describe } from "../tensor/dtype.js";
import * as kernels from "../tensor/kernels.js";
import { checkAxis, checkShape, type Shape, show, sizeOf } from "../tensor/layout.js";
import { checkCount, refuseExtra } from "../tensor/options.js";
import { activationType } from "../tensor/precision.js";
import { scope } from "../tensor/scope.js";
import { checkIndices, checkTensor, type Tensor } from "../tensor/tensor.js";
import { composite, fused } from "./fused.js";

/** y[o, j, i] = x[o, index[o, j, i], i], where the middle axis of x is its `axis`. Repeated indices add up in backward. */
function pick(context: Context, x: Tensor, axis: number, index: Tensor, shape: Shape): OpResult {
  const [outer, picks, inner] = index.shape;
  const boxed = (source: Tensor): Tensor => kernels.reshape(source, [outer, x.shape[axis], inner]);
  const y = kernels.empty(index.shape, x);
  const box = boxed(x);
  countOperations(() => y.size);
  launch("gather", y, box, index);
  const saved = context.save(index);
  const addTo = (dy: Tensor, earlier: Tensor | null): Tensor => {
    const sum = earlier ?? kernels.filled(x.shape, x, 0);
    const source = kernels.reshape(dy, [outer, picks, inner]);
    countOperations(() => source.size);
    launch("scatterAdd", boxed(sum), source, saved);
    return sum;
  };
  const backward = (dy: Tensor): Gradient[] => {
    if (!mode.recording) return [(sum) => addTo(dy, sum), null];
    const scattered = defineOp(
      "scatterAdd",
      (second, from: Tensor) => {
        const picked = second.save(saved);
        const gathered = (ddx: Tensor): Tensor => gatherOp(ddx.reshape([outer, x.dims[axis], inner]), 1, picked);
        return { value: addTo(from, null), backward: (ddx) => [gathered(ddx).reshape(shape)] };
      },
      { higherOrder: true },
    );
    return [scattered(dy), null];
  };
  return { value: kernels.reshape(y, shape), backward };
}

const gatherOp: (x: Tensor, axis: number, index: Tensor) => Tensor = defineOp(
  "gather",
  (context, x: Tensor, axis: number, index: Tensor) => {
    const { shape } = index;
    const box = [sizeOf(shape.slice(0, axis)), shape[axis], sizeOf(shape.slice(axis + 1))];
    return pick(context, x, axis, kernels.reshape(index, box), shape);
  },
  { higherOrder: true },
);

/** Takes elements along `axis`: for axis 1, y[i, j] = x[i, index[i, j]]. The result has the shape of `index`. */
export function gather(x: Tensor, axis: number, index: Tensor): Tensor {
  checkTensor("gather", x);
  checkIndices("gather", "the index", index);
  const along = checkAxis("gather", x.shape, axis);
  if (index.shape.length !== x.shape.length || index.shape.some((size, i) => i !== along && size > x.shape[i])) {
    throw new RangeError(`gather: an index of ${show(index.shape)} does not fit ${show(x.shape)} along axis ${axis}`);
  }
  return composite(() => {
    const cut = (part: Tensor, size: number, i: number): Tensor =>
      i === along || size === x.shape[i] ? part : part.slice(i, 0, size);
    return gatherOp(index.shape.reduce(cut, x), along, index);
  });
}

const indexSelectOp = defineOp(
  "indexSelect",
  (context, x: Tensor, axis: number, index: Tensor) => {
    const box = [sizeOf(x.dims.slice(0, axis)), index.size, sizeOf(x.dims.slice(axis + 1))];
    const across = kernels.expand(kernels.reshape(index, [index.size, 1]), box);
    return pick(context, x, axis, across, x.dims.with(axis, index.size));
  },
  { higherOrder: true },
);

/** The slices along `axis` that a list of indices names: for axis 1, y[i, j] = x[i, index[j]]. */
export function indexSelect(x: Tensor, axis: number, index: Tensor | ArrayLike<number>): Tensor {
  checkTensor("indexSelect", x);
  const along = checkAxis("indexSelect", x.dims, axis);
  return composite(() => indexSelectOp(x, along, asIndices("indexSelect", "the index", index, x.device)));
}

function idsAcross(weight: Tensor, ids: Tensor): Tensor {
  return ids.reshape([ids.size, 1]).expand([ids.size, sizeOf(weight.shape.slice(1))]);
}

const embeddingOp = fused(
  defineOp(
    "embedding",
    (context, weight: Tensor, ids: Tensor) =>
      pick(context, weight, 0, idsAcross(weight, ids).unsqueeze(0), [...ids.shape, ...weight.shape.slice(1)]),
    { higherOrder: true },
  ),
  (weight, ids) => {
    const table = weight.reshape([weight.shape[0], sizeOf(weight.shape.slice(1))]);
    return gather(table, 0, idsAcross(weight, ids)).reshape([...ids.shape, ...weight.shape.slice(1)]);
  },
);

/** The rows of `weight` [count, …] that `ids` name, as [...ids.shape, …]. */
export function embedding(weight: Tensor, ids: Tensor): Tensor {
  checkTensor("embedding", weight);
  checkIndices("embedding", "the ids", ids);
  if (weight.shape.length === 0) throw new RangeError("embedding: the weight must have rows, but its shape is []");
  checkShape("embedding", [...ids.shape, ...weight.shape.slice(1)]);
  const dtype = activationType(weight.dtype);
  return dtype === weight.dtype ? embeddingOp(weight, ids) : composite(() => embeddingOp(weight, ids).to(dtype));
}

/** float32 rows of `classes` elements, with a 1 at each id and 0 elsewhere. */
export function oneHot(ids: Tensor, classes: number): Tensor {
  checkIndices("oneHot", "the ids", ids);
  checkCount("oneHot", "the number of classes", classes, 1);
  checkShape("oneHot", [...ids.shape, checkValue("oneHot", classes, "int32")]);
  return composite(() => {
    const all = arange(classes, { device: ids.device });
    // Looking the ids up reports one that is out of range, and on a GPU does so without waiting for it.
    const checked = lookUpClasses(all, ids);
    return checked.unsqueeze(-1).eq(all).to("float32");
  });
}

const lookUpClasses = defineOp(
  "oneHot",
  (_, all: Tensor, ids: Tensor) => ({
    value: embedding(all, ids),
    backward: () => [null, null],
  }),
  { higherOrder: true },
);

function topIndices(op: string, x: Tensor, k: number): Tensor {
  if (x.shape.length === 0 || !Number.isInteger(k) || k < 0 || k > x.shape[x.shape.length - 1]) {
    throw new RangeError(`${op}: cannot take the largest ${describe(k)} along the last axis of ${show(x.shape)}`);
  }
  const indices = kernels.empty(x.shape.with(-1, k), x, "int32");
  launch("topk", kernels.rows(indices), undefined, kernels.rows(x.dtype === "bool" ? kernels.copy(x, "int32") : x));
  return indices;
}

/** The k largest values along the last axis, largest first, and their indices. NaN is largest; the earlier equal wins. */
export function topk(x: Tensor, k: number, ...extra: never[]): { values: Tensor; indices: Tensor } {
  refuseExtra("topk", extra, "axis: transpose that axis to the end");
  checkTensor("topk", x);
  return scope(() => {
    const indices = topIndices("topk", x, k);
    return { values: gatherOp(x, x.shape.length - 1, indices), indices };
  });
}

/** The index of the first largest value along `axis`, or, with no axis given, in the flattened tensor. */
export function argmax(x: Tensor, axis?: number): Tensor {
  checkTensor("argmax", x);
  return composite(() => {
    if (axis === undefined) return topIndices("argmax", kernels.reshape(x, [x.size]), 1).squeeze(-1);
    const along = checkAxis("argmax", x.shape, axis);
    const last = kernels.permute(x, [...[...x.shape.keys()].toSpliced(along, 1), along]);
    return topIndices("argmax", last, 1).squeeze(-1);
  });
}
