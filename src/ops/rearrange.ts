// Rearrangements along one axis or a few: merging, cutting, reversing, padding and repeating.
import { primitive } from "../autograd/graph.js";
import { checkCount, refuseExtra } from "../checks/options.js";
import { asIndices } from "../tensor/create.js";
import { checkValue } from "../tensor/dtype.js";
import { emptyLike, expand, filled, mapInto } from "../tensor/kernels.js";
import { around, checkAxes, checkAxis, checkShape, type Shape, show, sizeOf } from "../tensor/layout.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";
import { composite } from "./fused.js";
import { indexSelect } from "./indexing.js";
import { concat, reshape, split } from "./shape.js";

/** Merges the axes from `first` to `last`, both included, into one. By default that is all of them. */
export function flatten(x: Tensor, first = 0, last = -1): Tensor {
  refuseExtra("flatten", arguments, 3);
  checkTensor("flatten", x);
  const shape = x.dims.length > 0 ? x.dims : [1];
  const [from, to] = [first, last].map((axis) => checkAxis("flatten", shape, axis));
  if (from > to) throw new RangeError(`flatten: axis ${first} comes after axis ${last} of ${show(x.dims)}`);
  return reshape(x, shape.toSpliced(from, to + 1 - from, sizeOf(shape.slice(from, to + 1))));
}

/** Cuts `axis` into at most `count` pieces of one size, of which the last may be smaller. */
export function chunk(x: Tensor, count: number, axis = 0): Tensor[] {
  refuseExtra("chunk", arguments, 3);
  checkTensor("chunk", x);
  const size = x.dims[checkAxis("chunk", x.dims, axis)];
  checkCount("chunk", "the number of pieces", count, 1, size > 0 ? Infinity : 2 ** 16);
  return split(x, size > 0 ? Math.ceil(size / count) : new Array(count).fill(0), axis);
}

/** Reverses the order of the elements along one axis or several. */
export const flip: (x: Tensor, axes: number | Shape) => Tensor = primitive(
  "flip",
  (_, x: Tensor, given: number | Shape) => {
    checkTensor("flip", x);
    if (given === undefined) throw new TypeError("flip: name the axis or the axes to reverse");
    const axes = checkAxes("flip", x.dims, given);
    const last = axes.reduce((offset, axis) => offset + Math.max(0, x.dims[axis] - 1) * x.strides[axis], x.offset);
    const backwards = x.alias(
      x.dims,
      x.strides.map((stride, axis) => (axes.includes(axis) ? -stride : stride)),
      last,
    );
    return { value: mapInto(emptyLike(x), "copy", backwards), backward: (dy) => [flip(dy, axes)] };
  },
);

/** Lengthens `axis` with `before` and `after` copies of `value`. A negative count cuts elements off. */
export function pad(x: Tensor, axis: number, before: number, after: number, value = 0): Tensor {
  refuseExtra("pad", arguments, 5);
  checkTensor("pad", x);
  const along = checkAxis("pad", x.dims, axis);
  const start = Math.max(0, -checkCount("pad", "before", before, -x.dims[along]));
  const end = x.dims[along] + Math.min(0, checkCount("pad", "after", after, start - x.dims[along]));
  checkShape("pad", x.dims.with(along, before + x.dims[along] + after));
  checkValue("pad", value, x.dtype);
  return composite(() => {
    const filler = filled([], x, value);
    const margin = (size: number): Tensor => expand(filler, x.dims.with(along, Math.max(0, size)));
    return concat([margin(before), before < 0 || after < 0 ? x.slice(along, start, end) : x, margin(after)], along);
  });
}

/**
 * Repeats each slice along `axis` where it stands: `repeats` times, or each by its own count in a list. With no axis
 * given, x is flattened first.
 */
export function repeatInterleave(x: Tensor, repeats: number | Tensor | ArrayLike<number>, axis?: number): Tensor {
  refuseExtra("repeatInterleave", arguments, 3);
  const op = "repeatInterleave";
  checkTensor(op, x);
  if (axis === undefined) return composite(() => repeatInterleave(flatten(x), repeats, 0));
  const along = checkAxis(op, x.dims, axis);
  const [outer, size, inner] = around(x.dims, along);
  return composite(() => {
    const counts = typeof repeats === "number" ? [repeats] : asIndices(op, "repeats", repeats, "cpu").data();
    for (const count of counts) checkCount(op, "a count", count, 0);
    if (counts.length === 1) {
      const shape = checkShape(op, x.dims.with(along, size * counts[0]));
      return x.reshape([outer, size, 1, inner]).expand([outer, size, counts[0], inner]).clone().reshape(shape);
    }
    if (counts.length !== size)
      throw new RangeError(`${op}: ${counts.length} counts for axis ${axis} of ${show(x.dims)}`);
    let total = 0;
    for (const count of counts) total += count;
    const index = new Int32Array(checkValue(`${op}: the sum of the counts`, total, "int32"));
    for (let i = 0, at = 0; i < size; i++) for (let copy = 0; copy < counts[i]; copy++) index[at++] = i;
    return indexSelect(x, along, index);
  });
}
