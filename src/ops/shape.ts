// Ops that rearrange elements. All but `concat`, `stack`, `clone` and `to` give views wherever the strides allow.

import { type Gradient, primitive, recordOutputs } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { describe } from "../checks/describe.js";
import { checkCount, refuseExtra } from "../checks/options.js";
import { checkDevice, type Device } from "../native/devices.js";
import { type DType, isDType } from "../tensor/dtype.js";
import * as kernels from "../tensor/kernels.js";
import {
  broadcastsTo,
  checkAxis,
  checkShape,
  checkSizeList,
  MAX_RANK,
  type Shape,
  sameShape,
  show,
  sizeOf,
} from "../tensor/layout.js";
import { commonType } from "../tensor/precision.js";
import { checkAlike, checkTensor, type Tensor } from "../tensor/tensor.js";
import { transfer } from "../tensor/transfer.js";
import { composite } from "./fused.js";

/** The same elements in the same order, under a new shape. One size may be −1, and is then worked out. */
export const reshape: (x: Tensor, shape: Shape) => Tensor = primitive("reshape", (_, x: Tensor, given: Shape) => {
  checkTensor("reshape", x);
  const open = Array.isArray(given) ? given.indexOf(-1) : -1;
  const known = checkShape("reshape", open < 0 ? given : given.with(open, 1));
  const shape = open < 0 ? known : known.with(open, Math.floor(x.size / sizeOf(known)));
  if (sizeOf(shape) !== x.size) throw new RangeError(`reshape: ${show(x.shape)} cannot become ${show(given)}`);
  return {
    value: kernels.reshape(x, shape),
    backward: (dy) => [(mode.recording ? reshape : kernels.reshape)(dy, x.dims)],
  };
});

/** Reorders the axes: axis i of the result is axis `axes[i]` of x. */
export const permute: (x: Tensor, axes: Shape) => Tensor = primitive("permute", (_, x: Tensor, given: Shape) => {
  checkTensor("permute", x);
  if (!Array.isArray(given)) throw new TypeError(`permute: expected an array of axes, got ${describe(given)}`);
  const axes = given.map((axis) => checkAxis("permute", x.shape, axis));
  const inverse = x.shape.map((_size, axis) => axes.indexOf(axis));
  if (axes.length !== inverse.length || inverse.includes(-1)) {
    throw new RangeError(`permute: ${show(given)} must name each axis of ${show(x.shape)} once`);
  }
  return {
    value: kernels.permute(x, axes),
    backward: (dy) => [(mode.recording ? permute : kernels.permute)(dy, inverse)],
  };
});

/** Swaps two axes, by default the last two. */
export function transpose(x: Tensor, a = -2, b = -1): Tensor {
  refuseExtra("transpose", arguments, 3);
  checkTensor("transpose", x);
  const [i, j] = [checkAxis("transpose", x.dims, a), checkAxis("transpose", x.dims, b)];
  return permute(
    x,
    x.dims.map((_, axis) => (axis === i ? j : axis === j ? i : axis)),
  );
}

/** Repeats axes of size 1, and adds axes in front, to fill `shape`. A size of −1 stays as it is. */
export const expand: (x: Tensor, shape: Shape) => Tensor = primitive("expand", (_, x: Tensor, given: Shape) => {
  checkTensor("expand", x);
  const sized = (size: number, axis: number): number => (size === -1 ? (x.shape.at(axis - given.length) ?? -1) : size);
  const shape = checkShape("expand", Array.isArray(given) ? given.map(sized) : given);
  if (!broadcastsTo(x.shape, shape)) throw new RangeError(`expand: ${show(x.shape)} cannot become ${show(given)}`);
  return { value: kernels.expand(x, shape), backward: (dy) => [dy] };
});

/** Removes `axis` if its size is 1, or, with no axis given, every axis of size 1. */
export function squeeze(x: Tensor, axis?: number): Tensor {
  refuseExtra("squeeze", arguments, 2);
  checkTensor("squeeze", x);
  const only = axis === undefined ? undefined : checkAxis("squeeze", x.shape, axis);
  return reshape(
    x,
    x.shape.filter((size, i) => size !== 1 || i !== (only ?? i)),
  );
}

/** Inserts an axis of size 1, which becomes axis `axis` of the result. */
export function unsqueeze(x: Tensor, axis: number): Tensor {
  refuseExtra("unsqueeze", arguments, 2);
  checkTensor("unsqueeze", x);
  const shape = x.dims;
  const longer = shape.toSpliced(checkAxis("unsqueeze", shape, axis, shape.length + 1), 0, 1);
  return reshape(x, longer.length > MAX_RANK ? checkShape("unsqueeze", longer) : longer);
}

/** x laid out in row-major order: a view if it already is, and otherwise a copy. */
export const contiguous: (x: Tensor) => Tensor = primitive("contiguous", (_, x: Tensor) => {
  checkTensor("contiguous", x);
  return { value: kernels.contiguous(x), backward: (dy) => [dy] };
});

/** A contiguous copy, through which gradients flow. */
export const clone: (x: Tensor) => Tensor = primitive("clone", (_, x: Tensor) => {
  checkTensor("clone", x);
  return { value: kernels.copy(x), backward: (dy) => [dy] };
});

const toOp = primitive("to", (_, x: Tensor, dtype: DType, device: Device) => ({
  value: device === x.device ? kernels.converted(x, dtype) : transfer(x, device),
  backward: (dy) => [dy.to(x.dtype).to(x.device)],
}));

/**
 * x as another type, or on another device. Conversion to int32 rounds towards zero.
 * If nothing changes, the result is a view; or x itself, if that is a leaf that wants a gradient.
 */
export function to(x: Tensor, target: DType | Device): Tensor {
  refuseExtra("to", arguments, 2);
  checkTensor("to", x);
  if (!isDType(target) && (typeof target !== "string" || !/^(cpu|cuda)/.test(target))) {
    throw new TypeError(`to: ${describe(target)} is neither a dtype nor a device`);
  }
  const [dtype, device] = isDType(target) ? [target, x.device] : [x.dtype, checkDevice(target)];
  const same = dtype === x.dtype && device === x.device;
  return same && mode.recording && x.requiresGrad && !x.node ? x : toOp(x, dtype, device);
}

/** Adds dy to the part of a sum that it is the gradient of. With no sum yet, the rest of `size` is zeros. */
function addToSlice(
  earlier: Tensor | null,
  dy: Tensor,
  axis: number,
  start: number,
  size: number,
  step: number,
): Tensor {
  const sum = earlier ?? kernels.filled(dy.dims.with(axis, size), dy, 0);
  const part = kernels.narrow(sum, axis, start, dy.dims[axis], step);
  kernels.mapInto(part, earlier ? "add" : "copy", dy, earlier ? part : undefined);
  return sum;
}

/**
 * Every `step`-th element of `axis` from `start` up to `end`. As with an array, negative ends count from the back and
 * are clamped.
 */
export const slice: (x: Tensor, axis: number, start: number, end?: number, step?: number) => Tensor = primitive(
  "slice",
  (_, x: Tensor, given: number, start: number, end?: number, every?: number) => {
    checkTensor("slice", x);
    const axis = checkAxis("slice", x.dims, given);
    const size = x.dims[axis];
    const [first, stop] = [start, end ?? size].map((at) => {
      if (typeof at !== "number" || Math.trunc(at) !== at)
        throw new RangeError(`slice: expected a whole number, got ${describe(at)}`);
      return at < 0 ? Math.max(0, size + at) : Math.min(at, size);
    });
    const step = every === undefined ? 1 : Math.min(checkCount("slice", "the step", every, 1), size || 1);
    const backward = (dy: Tensor): Gradient[] => [
      mode.recording ? unslice(dy, axis, first, size, step) : (sum) => addToSlice(sum, dy, axis, first, size, step),
    ];
    return { value: kernels.narrow(x, axis, first, Math.ceil(Math.max(0, stop - first) / step), step), backward };
  },
);

/** The gradient of a slice, as an op: x from `start` on along an axis of `size`, and zeros elsewhere. */
export const unslice: (x: Tensor, axis: number, start: number, size: number, step: number) => Tensor = primitive(
  "slice gradient",
  (_, x: Tensor, axis: number, start: number, size: number, step: number) => ({
    value: addToSlice(null, x, axis, start, size, step),
    backward: (dy) => [slice(dy, axis, start, start + x.dims[axis] * step, step)],
  }),
);

/** Pieces laid end to end along `axis`, with zeros for those that are null. At least one is not. */
function joinWithZeros(pieces: readonly (Tensor | null)[], sizes: Shape, axis: number): Tensor {
  const some = pieces.find(Boolean) as Tensor;
  const zeros = (size: number): Tensor => kernels.expand(kernels.filled([], some, 0), some.dims.with(axis, size));
  return concat(
    pieces.map((piece, i) => piece ?? zeros(sizes[i])),
    axis,
  );
}

/** The pieces joined along `axis` with no copy, if they already lie that way in one block of memory. */
function joinedInPlace(pieces: readonly (Tensor | null)[], axis: number): Tensor | undefined {
  const [first, second] = pieces;
  if (!first || !second) return undefined;
  // The stride of an axis of size 1 means nothing, so the step along this one is taken from where the pieces start.
  const strides = first.strides.with(axis, (second.offset - first.offset) / first.dims[axis]);
  if (!Number.isInteger(strides[axis]) || strides[axis] < 0) return undefined;
  let size = 0;
  for (const piece of pieces) {
    if (piece?.store !== first.store || piece.offset !== first.offset + size * strides[axis]) return undefined;
    if (piece.size === 0 || piece.dims.some((length, i) => length > 1 && piece.strides[i] !== strides[i]))
      return undefined;
    size += piece.dims[axis];
  }
  return first.alias(first.dims.with(axis, size), strides);
}

function cut(x: Tensor, sizes: Shape, axis: number): Tensor[] {
  let end = 0;
  return sizes.map((size) => {
    end += size;
    return kernels.narrow(x, axis, end - size, size);
  });
}

/** Each is an object on the JavaScript heap, which ends the process if it fills. */
const MOST_PIECES = 2 ** 22;

/** Cuts `axis` into pieces of the given sizes. One number gives pieces of that size, and a last one of what is left. */
export function split(x: Tensor, sizes: number | Shape, axis = 0): Tensor[] {
  refuseExtra("split", arguments, 3);
  checkTensor("split", x);
  const along = checkAxis("split", x.dims, axis);
  const total = x.dims[along];
  if (typeof sizes === "number" && sizes >= 1 && total / sizes > MOST_PIECES) {
    throw new RangeError(
      `split: ${show(x.shape)} in pieces of ${sizes} is more than the ${MOST_PIECES} pieces allowed`,
    );
  }
  const even = (size: number): number[] =>
    Array.from({ length: Math.ceil(total / size) || 1 }, (_, i) => Math.min(size, total - i * size));
  const list = checkSizeList("split", typeof sizes !== "number" ? sizes : sizes >= 1 ? even(sizes) : [sizes]);
  if (list.reduce((a, b) => a + b, 0) !== total) {
    throw new RangeError(`split: the sizes ${show(list)} do not add up to axis ${axis} of ${show(x.shape)}`);
  }
  return recordOutputs("split", x, cut(x, list, along), (gradients) => {
    if (gradients.length === 1) return gradients[0];
    return (!mode.recording && joinedInPlace(gradients, along)) || joinWithZeros(gradients, list, along);
  });
}

function checkList(op: string, xs: readonly Tensor[]): void {
  if (!Array.isArray(xs) || xs.length === 0) throw new TypeError(`${op}: expected an array of at least one tensor`);
  for (const x of xs) checkAlike(op, x, xs[0]);
}

/** Joins tensors along an axis that they have. */
export const concat: (xs: readonly Tensor[], axis?: number) => Tensor = primitive(
  "concat",
  (_, xs: readonly Tensor[], given?: number) => {
    checkList("concat", xs);
    const shape = xs[0].dims;
    const axis = checkAxis("concat", shape, given ?? 0);
    const sizes = xs.map((x) => {
      if (x.dims.length === shape.length && x.dims.every((size, i) => i === axis || size === shape[i]))
        return x.dims[axis];
      throw new RangeError(`concat: ${show(shape)} and ${show(x.shape)} may differ only in axis ${axis}`);
    });
    const total = sizes.reduce((a, b) => a + b);
    const value = kernels.empty(shape.with(axis, total), xs[0], xs.map((x) => x.dtype).reduce(commonType));
    for (const [i, part] of cut(value, sizes, axis).entries()) kernels.mapInto(part, "copy", xs[i]);
    return { value, backward: (dy) => split(dy, sizes, axis) };
  },
);

/** Joins tensors of one shape along a new axis. */
export function stack(xs: readonly Tensor[], axis = 0): Tensor {
  refuseExtra("stack", arguments, 2);
  checkList("stack", xs);
  const odd = xs.find((x) => !sameShape(x.dims, xs[0].dims));
  if (odd) throw new RangeError(`stack: the shapes ${show(xs[0].shape)} and ${show(odd.shape)} differ`);
  const at = checkAxis("stack", xs[0].dims, axis, xs[0].dims.length + 1);
  checkShape("stack", xs[0].dims.toSpliced(at, 0, xs.length));
  return composite(() =>
    concat(
      xs.map((x) => unsqueeze(x, at)),
      at,
    ),
  );
}
