// The device's basic operations on tensors, with no gradients and no checks. Ops are built on these.
import { addon } from "../native/addon.js";
import type { Device } from "../native/devices.js";
import { idsOf, launch, type View } from "../native/launch.js";
import { countOperations } from "../native/observers.js";
import { accumulatorOf, BYTES, type DType } from "./dtype.js";
import {
  broadcastStrides,
  contiguousStrides,
  isContiguous,
  reshapedStrides,
  type Shape,
  sameShape,
  sizeOf,
} from "./layout.js";
import { storageFor } from "./storage.js";
import { Tensor } from "./tensor.js";

export type Operand = Tensor | number;
export type Reduction = "sum" | "max" | "min";

const REDUCTIONS: readonly Reduction[] = ["sum", "max", "min"];
const functionIds = idsOf(addon.functions);

export function functionId(name: string): number {
  return functionIds.get(name) ?? -1;
}

/** A run of elementwise ops makes tensors of one shape, which then share their strides too. */
const latest: { shape: Shape; strides: Shape } = { shape: [], strides: [] };

/** A contiguous tensor that holds whatever its memory held before. */
export function empty(shape: Shape, like: { dtype: DType; device: Device }, dtype: DType = like.dtype): Tensor {
  if (dtype === "float64" && like.device !== "cpu")
    throw new TypeError(`float64 is for the CPU alone, not ${like.device}`);
  if (!sameShape(shape, latest.shape)) {
    latest.shape = shape;
    latest.strides = contiguousStrides(shape);
  }
  return new Tensor(storageFor(sizeOf(shape) * BYTES[dtype], like.device), dtype, shape, latest.strides, 0);
}

/** The axes from the outermost in memory to the innermost, unless that is the order that they have. */
function memoryOrder({ dims, strides }: Tensor): Shape | undefined {
  for (let axis = 0, above = Infinity; axis < dims.length; axis++) {
    if (dims[axis] === 1 || strides[axis] === 0) continue;
    if (strides[axis] > above)
      return dims.map((_, i) => i).sort((a, b) => (strides[b] || 2 ** 53) - (strides[a] || 2 ** 53));
    above = strides[axis];
  }
  return undefined;
}

function unpermute(x: Tensor, order: Shape): Tensor {
  return permute(
    x,
    order.map((_, axis) => order.indexOf(axis)),
  );
}

/** Room for an op's value, whose axes lie in memory as those of x do, so that an elementwise kernel transposes nothing. */
export function emptyLike(x: Tensor, dtype: DType = x.dtype): Tensor {
  const order = memoryOrder(x);
  if (!order) return empty(x.dims, x, dtype);
  const ordered = empty(
    order.map((axis) => x.dims[axis]),
    x,
    dtype,
  );
  const y = unpermute(ordered, order);
  ordered.dispose(); // `using` would slow every call, however it returned
  return y;
}

function broadcast(x: Operand | undefined, shape: Shape): View | undefined {
  if (typeof x !== "object") return undefined;
  if (sameShape(x.dims, shape)) return x;
  const { store, dtype, offset } = x;
  return { store, dtype, offset, dims: shape, strides: broadcastStrides(x.dims, x.strides, shape) };
}

function constant(x: Operand | undefined): number {
  return typeof x === "number" ? x : 0;
}

/** y = f(a, b, c) for a function named in native/core/functions.h. The operands broadcast to y, of any type. */
export function mapInto(y: Tensor, f: string, a: Operand, b?: Operand, c?: Operand): Tensor {
  const shape = y.dims;
  launch(
    "map",
    functionId(f),
    y,
    broadcast(a, shape),
    broadcast(b, shape),
    broadcast(c, shape),
    constant(a),
    constant(b),
    constant(c),
  );
  y.store.version++;
  return y;
}

/** f(a, b, c) with the shape and type of a. */
export function map(f: string, a: Tensor, b?: Operand, c?: Operand): Tensor {
  return mapInto(empty(a.dims, a), f, a, b, c);
}

/** A contiguous copy, converted to `dtype`. */
export function copy(x: Tensor, dtype: DType = x.dtype): Tensor {
  return mapInto(empty(x.dims, x, dtype), "copy", x);
}

export function filled(shape: Shape, like: { dtype: DType; device: Device }, value: number): Tensor {
  return mapInto(empty(shape, like), "copy", value);
}

export function contiguous(x: Tensor): Tensor {
  return isContiguous(x.dims, x.strides) ? x : copy(x);
}

/** A view with a new shape where the strides allow one, and otherwise a copy. */
export function reshape(x: Tensor, shape: Shape): Tensor {
  if (sameShape(x.dims, shape)) return x;
  const strides = reshapedStrides(x.dims, x.strides, shape);
  return strides ? x.alias(shape, strides) : copy(x).alias(shape, contiguousStrides(shape));
}

export function permute(x: Tensor, axes: Shape): Tensor {
  return x.alias(
    axes.map((axis) => x.dims[axis]),
    axes.map((axis) => x.strides[axis]),
  );
}

/** x with its last axis swapped for another, by default the one before it. */
export function transposed(x: Tensor, axis = x.dims.length - 2): Tensor {
  const last = x.dims.length - 1;
  if (axis === last) return x;
  const swap = (list: Shape): Shape => list.map((_, i) => list[i === axis ? last : i === last ? axis : i]);
  return x.alias(swap(x.dims), swap(x.strides));
}

export function expand(x: Tensor, shape: Shape): Tensor {
  return sameShape(x.dims, shape) ? x : x.alias(shape, broadcastStrides(x.dims, x.strides, shape));
}

export function narrow(x: Tensor, axis: number, start: number, length: number, step = 1): Tensor {
  const strides = step === 1 ? x.strides : x.strides.with(axis, step * x.strides[axis]);
  return x.alias(x.dims.with(axis, length), strides, x.offset + start * x.strides[axis]);
}

/** x as a matrix of the rows along its last axis. */
export function matrix(x: Tensor): Tensor {
  return x.dims.length === 2 ? x : reshape(x, [sizeOf(x.dims, 0, x.dims.length - 1), x.dims.at(-1) ?? 1]);
}

/** x with a last axis of stride 1, which the row-wise kernels need. */
export function denseRows(x: Tensor): Tensor {
  return x.strides.at(-1) === 1 || x.dims.at(-1) === 1 ? x : contiguous(x);
}

/** `matrix`, with dense rows. */
export function rows(x: Tensor): Tensor {
  return denseRows(matrix(x));
}

/** Reduces over `axes`, which must be ascending, and leaves them with size 1. Only the result is rounded to `dtype`. */
export function reduce(kind: Reduction, x: Tensor, axes: Shape, dtype: DType = x.dtype): Tensor {
  if (axes.length === 0) return x;
  // The axes are taken in the order in which they lie in memory, so that a transposed x is not copied first.
  const order = memoryOrder(x);
  if (order) {
    const moved = order.flatMap((axis, to) => (axes.includes(axis) ? to : []));
    return contiguous(unpermute(reduce(kind, permute(x, order), moved, dtype), order));
  }
  // The kernel reduces one run of neighbouring axes, so take the last such run and then the rest.
  let runStart = axes.length - 1;
  while (runStart > 0 && axes[runStart - 1] === axes[runStart] - 1) runStart--;
  const [first, end] = [axes[runStart], axes[axes.length - 1] + 1];
  const box = [sizeOf(x.dims, 0, first), sizeOf(x.dims, first, end), sizeOf(x.dims, end)];
  const y = empty(
    x.dims.map((size, axis) => (axis < first || axis >= end ? size : 1)),
    x,
    runStart > 0 ? accumulatorOf(dtype) : dtype,
  );
  launch("reduce", REDUCTIONS.indexOf(kind), y.alias([box[0], box[2]], [box[2], 1]), denseRows(reshape(x, box)));
  return runStart > 0 ? reduce(kind, y, axes.slice(0, runStart), dtype) : y;
}

/** x as `dtype`: itself, or a converted copy. */
export function converted(x: Tensor, dtype: DType): Tensor {
  return x.dtype === dtype ? x : copy(x, dtype);
}

/** Undoes broadcasting: sums x over the axes along which `like` was repeated, into a tensor of its shape and type. */
export function sumTo(x: Tensor, { dims: shape, dtype }: { dims: Shape; dtype: DType }): Tensor {
  if (sameShape(x.dims, shape)) return converted(x, dtype);
  const extra = x.dims.length - shape.length;
  const axes = x.dims
    .map((_, axis) => axis)
    .filter((axis) => x.dims[axis] !== (axis < extra ? 1 : shape[axis - extra]));
  return reshape(converted(reduce("sum", x, axes, dtype), dtype), shape);
}

export interface Epilogue {
  bias?: Tensor;
  activation?: string;
  /** The activation's second argument, shaped like c. */
  operand?: Tensor;
  /** Add to what c holds. */
  accumulate?: boolean;
  /** Receives the sum of each row of a, which must be one matrix with dense columns. */
  sums?: Tensor;
}

/** c = activation(a · b + bias). The batch axes of a and b broadcast to those of c. */
export function gemm(c: Tensor, a: Tensor, b: Tensor, epilogue: Epilogue = {}): Tensor {
  const { bias, activation = "copy", accumulate, operand, sums } = epilogue;
  const batch = c.dims.slice(0, -2);
  const batched = (x: Tensor): View | undefined =>
    batch.length === 0 ? x : broadcast(x, [...batch, ...x.dims.slice(-2)]);
  countOperations(() => 2 * c.size * a.dims[a.dims.length - 1]);
  launch(
    "gemm",
    c,
    batched(a),
    batched(b),
    bias && contiguous(bias),
    functionId(activation),
    accumulate,
    operand,
    sums,
  );
  c.store.version++;
  return c;
}
