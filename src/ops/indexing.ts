// Ops that pick elements by index, or add to them.

import { type Context, type Gradient, type OpResult, primitive } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { checkCount, refuseExtra } from "../checks/options.js";
import { launch } from "../native/launch.js";
import { countOperations } from "../native/observers.js";
import { arange, asIndices } from "../tensor/create.js";
import { checkValue } from "../tensor/dtype.js";
import * as kernels from "../tensor/kernels.js";
import { around, checkAxis, checkShape, type Shape, show, sizeOf } from "../tensor/layout.js";
import { activationType } from "../tensor/precision.js";
import { checkIndices, checkTensor, type Tensor } from "../tensor/tensor.js";
import { composite, fused } from "./fused.js";
import { checkOperands } from "./operands.js";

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
    const zeros = kernels.filled([outer, x.dims[axis], inner], x, 0);
    return [scatterOp(zeros, 1, saved, dy.reshape(saved.dims)).reshape(x.dims), null];
  };
  return { value: kernels.reshape(y, shape), backward };
}

/** The corner of x that has the sizes of `index`, on every axis but `whole`. */
function corner(x: Tensor, index: Tensor, whole?: number): Tensor {
  return index.dims.reduce((part, size, i) => (i === whole || size === x.dims[i] ? part : part.slice(i, 0, size)), x);
}

function checkFit(op: string, x: Tensor, index: Tensor, axis?: number): void {
  if (index.dims.length === x.dims.length && index.dims.every((size, i) => i === axis || size <= x.dims[i])) return;
  const where = axis === undefined ? `the source ${show(x.dims)}` : `${show(x.dims)} along axis ${axis}`;
  throw new RangeError(`${op}: an index of ${show(index.dims)} does not fit ${where}`);
}

const gatherOp: (x: Tensor, axis: number, index: Tensor) => Tensor = primitive(
  "gather",
  (context, x: Tensor, axis: number, index: Tensor) =>
    pick(context, x, axis, kernels.reshape(index, around(index.dims, axis)), index.dims),
);

/** Takes elements along `axis`: for axis 1, y[i, j] = x[i, index[i, j]]. The result has the shape of `index`. */
export function gather(x: Tensor, axis: number, index: Tensor): Tensor {
  refuseExtra("gather", arguments, 3);
  checkTensor("gather", x);
  checkIndices("gather", "the index", index);
  const along = checkAxis("gather", x.dims, axis);
  checkFit("gather", x, index, along);
  return composite(() => gatherOp(corner(x, index, along), along, index));
}

const scatterOp = primitive("scatterAdd", (context, x: Tensor, axis: number, index: Tensor, source: Tensor) => {
  const value = kernels.copy(x);
  const part = corner(value, index, axis);
  const [sums, terms, places] = [part, source, index].map((each) => kernels.reshape(each, around(each.dims, axis)));
  launch("scatterAdd", sums, terms, places);
  if (sums.store !== value.store) kernels.mapInto(part, "copy", kernels.reshape(sums, part.dims));
  const [saved, [, , wantsSource]] = [context.save(index), context.needsGrad];
  return { value, backward: (dy) => [dy, null, wantsSource && gather(dy, axis, saved)] };
});

/** x with `source` added along `axis`: for axis 1, y[i, index[i, j]] += source[i, j]. Repeated indices add up. */
export function scatterAdd(x: Tensor, axis: number, index: Tensor, source: Tensor): Tensor {
  refuseExtra("scatterAdd", arguments, 4);
  checkTensor("scatterAdd", source);
  checkOperands("scatterAdd", x, source, "numeric");
  checkTensor("scatterAdd", x);
  checkIndices("scatterAdd", "the index", index);
  const along = checkAxis("scatterAdd", x.dims, axis);
  checkFit("scatterAdd", x, index, along);
  checkFit("scatterAdd", source, index);
  return composite(() => scatterOp(x, along, index, corner(source, index)));
}

const indexSelectOp = primitive("indexSelect", (context, x: Tensor, axis: number, index: Tensor) => {
  const box = around(x.dims, axis).with(1, index.size);
  const across = kernels.expand(kernels.reshape(index, [index.size, 1]), box);
  return pick(context, x, axis, across, x.dims.with(axis, index.size));
});

/** The slices along `axis` that a list of indices names: for axis 1, y[i, j] = x[i, index[j]]. */
export function indexSelect(x: Tensor, axis: number, index: Tensor | ArrayLike<number>): Tensor {
  refuseExtra("indexSelect", arguments, 3);
  checkTensor("indexSelect", x);
  const along = checkAxis("indexSelect", x.dims, axis);
  return composite(() => indexSelectOp(x, along, asIndices("indexSelect", "the index", index, x.device)));
}

function idsAcross(weight: Tensor, ids: Tensor): Tensor {
  return ids.reshape([ids.size, 1]).expand([ids.size, sizeOf(weight.shape.slice(1))]);
}

const embeddingOp = fused(
  primitive("embedding", (context, weight: Tensor, ids: Tensor) =>
    pick(context, weight, 0, idsAcross(weight, ids).unsqueeze(0), [...ids.shape, ...weight.shape.slice(1)]),
  ),
  (weight, ids) => {
    const table = weight.reshape([weight.shape[0], sizeOf(weight.shape.slice(1))]);
    return gather(table, 0, idsAcross(weight, ids)).reshape([...ids.shape, ...weight.shape.slice(1)]);
  },
);

/** The rows of `weight` [count, …] that `ids` name, as [...ids.shape, …]. */
export function embedding(weight: Tensor, ids: Tensor): Tensor {
  refuseExtra("embedding", arguments, 2);
  checkTensor("embedding", weight);
  checkIndices("embedding", "the ids", ids);
  if (weight.shape.length === 0) throw new RangeError("embedding: the weight must have rows, but its shape is []");
  checkShape("embedding", [...ids.shape, ...weight.shape.slice(1)]);
  const dtype = activationType(weight.dtype);
  return dtype === weight.dtype ? embeddingOp(weight, ids) : composite(() => embeddingOp(weight, ids).to(dtype));
}

/** float32 rows of `classes` elements, with a 1 at each id and 0 elsewhere. */
export function oneHot(ids: Tensor, classes: number): Tensor {
  refuseExtra("oneHot", arguments, 2);
  checkIndices("oneHot", "the ids", ids);
  checkCount("oneHot", "the number of classes", classes, 1);
  checkShape("oneHot", [...ids.shape, checkValue("oneHot", classes, "int32")]);
  return composite(() => {
    const all = arange(classes, { device: ids.device });
    // Looking the ids up reports one that is out of range, and on a GPU does so without waiting for it.
    const checked = lookUpClasses(all, ids);
    return kernels.mapInto(kernels.empty([...ids.dims, classes], ids, "float32"), "eq", checked.unsqueeze(-1), all);
  });
}

const lookUpClasses = primitive("oneHot", (_, all: Tensor, ids: Tensor) => ({
  value: embedding(all, ids),
  backward: () => [null, null],
}));
