// Shapes and strides: arithmetic on arrays of numbers, with no tensor in sight.
import { describe } from "../checks/describe.js";

/** The size of each axis, outermost first. */
export type Shape = readonly number[];

/** The most axes that a tensor can have, as in native/core/view.h. */
export const MAX_RANK = 8;
const MAX_ELEMENTS = 2 ** 48;

export function show(shape: Shape): string {
  // What a user gave as a shape may be anything, of any length.
  return `[${Array.from(shape.slice(0, 32), describe).join(", ")}${shape.length > 32 ? ", ..." : ""}]`;
}

/** The number of elements in a shape, or in its axes from `first` up to `end`. */
export function sizeOf(shape: Shape, first = 0, end = shape.length): number {
  let size = 1;
  for (let axis = first; axis < end; axis++) size *= shape[axis];
  return size;
}

/** A shape as [the axes before `axis`, that axis, those after]. */
export function around(shape: Shape, axis: number): Shape {
  return [sizeOf(shape, 0, axis), shape[axis], sizeOf(shape, axis + 1)];
}

/** The smallest power of two that is at least `size` and `least`: a size to grow to, of which there are few. */
export function powerOfTwo(size: number, least: number): number {
  return 2 ** Math.ceil(Math.log2(Math.max(size, least)));
}

export function sameShape(a: Shape, b: Shape): boolean {
  if (a === b) return true;
  if (a.length !== b.length) return false;
  for (let axis = 0; axis < a.length; axis++) if (a[axis] !== b[axis]) return false;
  return true;
}

/** A private copy of a list of sizes that came from a user. */
export function checkSizeList(op: string, sizes: Shape): Shape {
  if (!Array.isArray(sizes)) throw new TypeError(`${op}: expected an array of sizes, got ${describe(sizes)}`);
  if (sizes.findIndex((size) => !Number.isInteger(size) || size < 0) < 0) return sizes.slice();
  throw new RangeError(`${op}: the sizes in ${show(sizes)} must be whole numbers, 0 or more`);
}

/** The same, for sizes that must make a shape that a tensor can have. */
export function checkShape(op: string, shape: Shape): Shape {
  const copy = checkSizeList(op, shape);
  if (copy.length > MAX_RANK) throw new RangeError(`${op}: ${show(copy)} has more than the ${MAX_RANK} axes allowed`);
  if (copy.reduce((count, size) => count * (size || 1), 1) > MAX_ELEMENTS)
    throw new RangeError(`${op}: ${show(copy)} is too large`);
  return copy;
}

/** `axis` counted from the front; a negative one counts from the back. */
export function checkAxis(op: string, shape: Shape, axis: number, rank = shape.length): number {
  if (!Number.isInteger(axis) || axis < -rank || axis >= rank) {
    throw new RangeError(`${op}: axis ${describe(axis)} is out of range for ${show(shape)}`);
  }
  return axis < 0 ? axis + rank : axis;
}

/** One axis or several, or by default all of them, counted from the front and in order. */
export function checkAxes(op: string, shape: Shape, axes: number | Shape | undefined): number[] {
  if (axes === undefined || axes === null) return shape.map((_, axis) => axis);
  if (!Array.isArray(axes)) return [checkAxis(op, shape, axes as number)];
  const list = Array.from(axes, (axis) => checkAxis(op, shape, axis)).sort((a, b) => a - b);
  if (new Set(list).size < list.length) throw new RangeError(`${op}: the axes ${show(axes)} name one twice`);
  return list;
}

export function contiguousStrides(shape: Shape): number[] {
  const strides = new Array<number>(shape.length); // V8 is slow to write to a copy of a literal
  for (let axis = shape.length - 1, stride = 1; axis >= 0; axis--) {
    strides[axis] = stride;
    stride *= shape[axis] || 1;
  }
  return strides;
}

export function isContiguous(shape: Shape, strides: Shape): boolean {
  for (let axis = shape.length - 1, stride = 1; axis >= 0; stride *= shape[axis--]) {
    if (shape[axis] !== 1 && strides[axis] !== stride) return sizeOf(shape) === 0;
  }
  return true;
}

/** The shape that two shapes broadcast to, by NumPy's rule. */
export function broadcastShapes(op: string, a: Shape, b: Shape): Shape {
  if (sameShape(a, b)) return a;
  const [long, short] = a.length >= b.length ? [a, b] : [b, a];
  const extra = long.length - short.length;
  return long.map((size, axis) => {
    const other = axis < extra ? 1 : short[axis - extra];
    if (size === other || other === 1) return size;
    if (size === 1) return other;
    throw new RangeError(`${op}: ${show(a)} and ${show(b)} do not broadcast`);
  });
}

export function broadcastsTo(shape: Shape, target: Shape): boolean {
  if (shape === target) return true;
  const extra = target.length - shape.length;
  return extra >= 0 && shape.every((size, axis) => size === 1 || size === target[axis + extra]);
}

/** Strides that repeat a layout to fill `target`, which it must broadcast to. */
export function broadcastStrides(shape: Shape, strides: Shape, target: Shape): number[] {
  const extra = target.length - shape.length;
  return target.map((size, axis) => (axis >= extra && shape[axis - extra] === size ? strides[axis - extra] : 0));
}

/** Strides that walk the same elements in the same order under a new shape, or undefined if none do. */
export function reshapedStrides(shape: Shape, strides: Shape, target: Shape): number[] | undefined {
  if (isContiguous(shape, strides)) return contiguousStrides(target);
  const result = new Array<number>(target.length);
  let axis = shape.length; // the old axes from here on are used up, but for `left` steps of `stride`
  let left = 1;
  let stride = 1;
  for (let to = target.length - 1; to >= 0; to--) {
    while (left % target[to] !== 0) {
      if (shape[--axis] === 1) continue;
      if (left === 1) stride = strides[axis];
      else if (strides[axis] !== left * stride) return undefined;
      left *= shape[axis];
    }
    result[to] = stride;
    stride *= target[to];
    left /= target[to];
  }
  return result;
}
