// Making tensors.

import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { addon, type HostArray } from "../native/addon.js";
import { checkDevice, type Device } from "../native/devices.js";
import { DTYPES } from "../native/launch.js";
import { currentRecording, everyRun, ownedByRecording } from "../native/observers.js";
import { checkValue, type DType, isDType } from "./dtype.js";
import { empty, mapInto, narrow } from "./kernels.js";
import { checkShape, MAX_RANK, type Shape, show, sizeOf } from "./layout.js";
import { scope } from "./scope.js";
import { checkTensor, Tensor } from "./tensor.js";

/** How to make a tensor. */
export interface TensorOptions {
  dtype?: DType;
  device?: Device;
  requiresGrad?: boolean;
}

/** Numbers or booleans: one, a typed array, or nested arrays of them. */
export type TensorData = number | boolean | ArrayLike<number> | readonly TensorData[];

/** The typed array that holds each type's values in JavaScript. */
export const HOST_ARRAYS: Readonly<Record<DType, new (length: number) => HostArray>> = {
  float32: Float32Array,
  float64: Float64Array,
  bfloat16: Float32Array,
  int32: Int32Array,
  bool: Uint8Array,
};

const KEYS = ["dtype", "device", "requiresGrad"];

/** An uninitialised tensor, from arguments that a user gave to `op`. */
export function allocate(op: string, shape: Shape, options: TensorOptions, fallback: DType = "float32"): Tensor {
  checkOptions(op, options, KEYS);
  const { dtype = fallback, device = "cpu", requiresGrad = false } = options;
  if (!isDType(dtype)) throw new TypeError(`${op}: unknown dtype ${describe(dtype)}: expected ${DTYPES.join(", ")}`);
  const x = empty(checkShape(op, shape), { dtype, device: checkDevice(device) });
  x.requiresGrad = requiresGrad;
  return x;
}

/** Fills a whole contiguous tensor. A replay has no host array to read, so a recording keeps a copy on the device. */
export function upload(x: Tensor, host: HostArray): Tensor {
  if (currentRecording())
    return mapInto(
      x,
      "copy",
      ownedByRecording(() => upload(empty(x.shape, x), host)),
    );
  addon.upload(x.store.handle, 0, host);
  return x;
}

/** A tensor that holds what `values` returns: now, and in a recording, before each replay. Not for bfloat16. */
export function uploadedEachRun(shape: Shape, like: { dtype: DType; device: Device }, values: () => HostArray): Tensor {
  const x = ownedByRecording(() => empty(shape, like));
  everyRun(() => upload(x, values()));
  return x;
}

function isList(data: unknown): data is ArrayLike<TensorData> {
  return Array.isArray(data) || ArrayBuffer.isView(data);
}

/** Copies `data`, which must have the shape `shape`, into `host` from `start` on. Returns where it stopped. */
function flatten(data: TensorData, shape: Shape, dtype: DType, host: HostArray, start = 0, axis = 0): number {
  if (axis === shape.length && !isList(data)) {
    host[start] = checkValue("tensor", typeof data === "boolean" ? Number(data) : data, dtype);
    return start + 1;
  }
  if (!isList(data) || data.length !== shape[axis]) {
    throw new RangeError(`tensor: the nested arrays are ragged: the first of them make the shape ${show(shape)}`);
  }
  if (dtype !== "bool" && axis === shape.length - 1 && data instanceof HOST_ARRAYS[dtype]) {
    host.set(data, start);
    return start + data.length;
  }
  let next = start;
  for (let i = 0; i < data.length; i++) next = flatten(data[i], shape, dtype, host, next, axis + 1);
  return next;
}

/**
 * A tensor that holds a copy of `data`, reshaped to `shape` if that is given.
 * The type is float32, unless the data is booleans, an Int32Array or a Float64Array, or `dtype` names another.
 */
export function tensor(data: TensorData, given: TensorOptions & { shape?: Shape } = {}): Tensor {
  refuseExtra("tensor", arguments, 2);
  const { shape: wanted, ...options } = checkOptions("tensor", given, [...KEYS, "shape"]);
  const found: number[] = [];
  let implied: DType = "float32";
  let first = data;
  for (; isList(first) && found.length <= MAX_RANK; first = first[0]) {
    found.push(first.length);
    if (first instanceof Int32Array) implied = "int32";
    if (first instanceof Float64Array) implied = "float64";
  }
  const shape = checkShape("tensor", wanted ?? found);
  if (sizeOf(shape) !== sizeOf(found)) {
    throw new RangeError(`tensor: ${sizeOf(found)} values cannot fill the shape ${show(shape)}`);
  }
  const x = allocate("tensor", shape, options, typeof first === "boolean" ? "bool" : implied);
  const host = new HOST_ARRAYS[x.dtype](x.size);
  flatten(data, found, x.dtype, host);
  if (x.dtype !== "bfloat16") return upload(x, host);
  using wide = tensor(host, { shape, device: x.device });
  return mapInto(x, "copy", wide);
}

/** A tensor with `value` in every element. */
export function full(shape: Shape, value: number | boolean, options: TensorOptions = {}): Tensor {
  refuseExtra("full", arguments, 3);
  const x = allocate("full", shape, options, typeof value === "boolean" ? "bool" : "float32");
  return mapInto(x, "copy", checkValue("full", typeof value === "boolean" ? Number(value) : value, x.dtype));
}

/** A tensor of zeros. */
export function zeros(shape: Shape, options: TensorOptions = {}): Tensor {
  refuseExtra("zeros", arguments, 2);
  return mapInto(allocate("zeros", shape, options), "copy", 0);
}

/** A tensor of ones. */
export function ones(shape: Shape, options: TensorOptions = {}): Tensor {
  refuseExtra("ones", arguments, 2);
  return mapInto(allocate("ones", shape, options), "copy", 1);
}

/** A tensor like x, but for what `options` says, in which nothing has been written. */
function allocateLike(op: string, x: Tensor, options: TensorOptions): Tensor {
  checkTensor(op, x);
  const { device = x.device } = checkOptions(op, options, KEYS);
  return allocate(op, x.dims, { ...options, device }, x.dtype);
}

/** Zeros with the shape, type and device of x. */
export function zerosLike(x: Tensor, options: TensorOptions = {}): Tensor {
  refuseExtra("zerosLike", arguments, 2);
  return mapInto(allocateLike("zerosLike", x, options), "copy", 0);
}

/** Ones with the shape, type and device of x. */
export function onesLike(x: Tensor, options: TensorOptions = {}): Tensor {
  refuseExtra("onesLike", arguments, 2);
  return mapInto(allocateLike("onesLike", x, options), "copy", 1);
}

/** A longer progression is filled on the device, as the sum of a column and a row of this many. */
const ROW = 1024;

/** Fills the list x with `start + i · step`, except that the last is `last`. */
function progression(op: string, x: Tensor, start: number, step: number, last: number): Tensor {
  const dtype = x.dtype === "bfloat16" || x.dtype === "bool" ? "float32" : x.dtype;
  if (dtype === "int32" && x.size > 0)
    for (const value of [start, last, last - step * Math.sign(x.size - 1)]) checkValue(op, value, dtype);
  const list = (n: number, from: number, by: number, to = from + (n - 1) * by): HostArray => {
    const host = new HOST_ARRAYS[dtype](n);
    for (let i = 0; i < n; i++) host[i] = from + i * by;
    return host.fill(to, -1);
  };
  const rows = x.size > 4 * ROW ? Math.ceil(x.size / ROW) - 1 : 0;
  const rest = list(x.size - rows * ROW, start + rows * ROW * step, step, last);
  if (rows === 0 && dtype === x.dtype) return upload(x, rest);
  scope(() => {
    const placed = (host: HostArray, shape: Shape): Tensor => upload(empty(shape, x, dtype), host);
    mapInto(narrow(x, 0, rows * ROW, rest.length), "copy", placed(rest, [rest.length]));
    if (rows === 0) return;
    const [column, row] = [placed(list(rows, start, ROW * step), [rows, 1]), placed(list(ROW, 0, step), [ROW])];
    mapInto(x.alias([rows, ROW], [ROW, 1]), "add", column, row);
  });
  return x;
}

function checkFinite(op: string, values: readonly unknown[]): asserts values is number[] {
  const bad = values.findIndex((value) => !Number.isFinite(value));
  if (bad >= 0) throw new TypeError(`${op}: expected a finite number, got ${describe(values[bad])}`);
}

/** From `start`, by default 0, up to but not including `end`. The type is int32 if the numbers are whole, or float32. */
export function arange(end: number, options?: TensorOptions): Tensor;
export function arange(start: number, end: number, options?: TensorOptions): Tensor;
export function arange(start: number, end: number, step?: number, options?: TensorOptions): Tensor;
export function arange(...args: unknown[]): Tensor {
  const count = typeof args[1] !== "number" ? 1 : typeof args[2] === "object" ? 2 : 3;
  refuseExtra("arange", args, count + 1);
  const numbers = count === 1 ? [0, args[0], 1] : [args[0], args[1], (count === 3 ? args[2] : undefined) ?? 1];
  checkFinite("arange", numbers);
  const [[start, end, step], [options = {}]] = [numbers, args.slice(count) as TensorOptions[]];
  const n = Math.ceil((end - start) / step) + 0;
  if (step === 0 || n < 0) throw new RangeError(`arange: steps of ${step} do not lead from ${start} to ${end}`);
  const x = allocate("arange", [n], options, numbers.every(Number.isInteger) ? "int32" : "float32");
  return progression("arange", x, start, step, start + (n - 1) * step);
}

/** n evenly spaced numbers, of which the first is `from` and the last `to`. */
export function linspace(from: number, to: number, n: number, options: TensorOptions = {}): Tensor {
  refuseExtra("linspace", arguments, 4);
  checkFinite("linspace", [from, to]);
  return progression(
    "linspace",
    allocate("linspace", [n], options),
    from,
    (to - from) / Math.max(1, n - 1),
    n > 1 ? to : from,
  );
}

/** The identity matrix of n rows. */
export function eye(n: number, options: TensorOptions = {}): Tensor {
  refuseExtra("eye", arguments, 2);
  const x = mapInto(allocate("eye", [n, n], options), "copy", 0);
  using diagonal = x.alias([n], [n + 1]);
  mapInto(diagonal, "copy", 1);
  return x;
}

/** Whole numbers from a user, as an int32 tensor that the caller may not dispose. */
export function asIndices(op: string, name: string, values: Tensor | ArrayLike<number>, device: Device): Tensor {
  if (!isList(values)) {
    if (values instanceof Tensor) checkTensor(`${op}: ${name}`, values);
    if (values instanceof Tensor && values.dtype === "int32" && values.dims.length === 1) return values;
    throw new TypeError(`${op}: ${name} must be an array of numbers or an int32 tensor with one axis`);
  }
  const [host, who] = [new Int32Array(values.length), `${op}: ${name}`];
  if (values instanceof Int32Array && values.length > 0) host.set(values);
  else for (let i = 0; i < host.length; i++) host[i] = checkValue(who, values[i], "int32");
  return upload(empty([host.length], { dtype: "int32", device }), host);
}
