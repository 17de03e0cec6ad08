// Bringing a tensor's values into JavaScript.

import { inspect } from "node:util";
import { refuseExtra } from "../checks/options.js";
import type { HostArray } from "../native/addon.js";
import { download } from "../native/launch.js";
import { cannotRepeat } from "../native/observers.js";
import { HOST_ARRAYS } from "./create.js";
import { accumulatorOf, BYTES } from "./dtype.js";
import { contiguous, copy, narrow } from "./kernels.js";
import { type Shape, show, sizeOf } from "./layout.js";
import { scope } from "./scope.js";
import { addMethods, checkTensor, Tensor } from "./tensor.js";

/** A tensor's values as nested arrays: booleans for a bool tensor, and otherwise numbers. */
export type NestedArray = number | boolean | NestedArray[];

declare module "./tensor.js" {
  interface Tensor {
    /** A flat copy of the values, in row-major order. bfloat16 comes as a Float32Array, and bool as a Uint8Array. */
    data(): HostArray;
    /** The value of a tensor with one element. A bool gives 0 or 1. */
    item(): number;
    /** The values as nested arrays. The types do not know how deep they are, so say it if you want it checked. */
    // biome-ignore lint/suspicious/noExplicitAny: as with JSON.parse, the caller knows the shape
    toArray<Values extends NestedArray = any>(): Values;
    /** The same, for `JSON.stringify`. */
    toJSON(): NestedArray;
    /** The values, with the middle of each long axis left out, then the shape and type. */
    toString(): string;
  }
}

function data(x: Tensor): HostArray {
  refuseExtra("data", arguments, 1);
  checkTensor("data", x);
  cannotRepeat("read a tensor's values");
  return scope(() => {
    const dense = x.dtype === "bfloat16" ? copy(x, accumulatorOf(x.dtype)) : contiguous(x);
    const host = new HOST_ARRAYS[dense.dtype](x.size);
    download(dense.store, dense.offset * BYTES[dense.dtype], host);
    return host;
  });
}

function item(x: Tensor): number {
  refuseExtra("item", arguments, 1);
  checkTensor("item", x);
  if (x.size !== 1) throw new RangeError(`item: ${show(x.shape)} has ${x.size} elements, not one`);
  return data(x)[0];
}

/** A full JavaScript heap ends the process. An inner array takes about as much of it as eight numbers. */
const MOST_NESTED = 2 ** 26;

function toArray(x: Tensor, op: string): NestedArray {
  checkTensor(op, x);
  const arrays = x.dims.reduce((sum, _, axis) => sum + sizeOf(x.dims.slice(0, axis)), 0);
  if (x.size + 8 * arrays > MOST_NESTED) {
    throw new RangeError(`${op}: ${show(x.dims)} is too large for nested arrays: use data()`);
  }
  const values = data(x);
  const nest = (shape: Shape, start: number): NestedArray => {
    if (shape.length === 0) return x.dtype === "bool" ? values[start] !== 0 : values[start];
    const rest = shape.slice(1);
    return Array.from({ length: shape[0] }, (_, i) => nest(rest, start + i * sizeOf(rest)));
  };
  return nest(x.shape, 0);
}

/** The part of x from `axis` on. Only what is shown is read. */
function formatValues(x: Tensor, axis: number, edge: number): string {
  if (axis === x.shape.length) {
    const value = item(x);
    if (x.dtype === "bool") return String(value !== 0);
    return String(Number.isInteger(value) ? value : Number(value.toPrecision(5)));
  }
  const size = x.shape[axis];
  const part = (i: number): string => formatValues(narrow(x, axis, i, 1), axis + 1, edge);
  const parts = (start: number, length: number): string[] => Array.from({ length }, (_, i) => part(start + i));
  const shown = size > 2 * edge ? [...parts(0, edge), "...", ...parts(size - edge, edge)] : parts(0, size);
  return `[${shown.join(axis === x.shape.length - 1 ? ", " : `,\n${" ".repeat("tensor([".length + axis)}`)}]`;
}

function format(x: Tensor): string {
  const edge = x.size > 200 || x.size === 0 ? 3 : Infinity;
  const values = x.disposed ? "disposed" : scope(() => formatValues(x, 0, edge));
  const notes = (x.device === "cpu" ? "" : `, device: ${x.device}`) + (x.requiresGrad ? ", requiresGrad" : "");
  return `tensor(${values}, shape: ${show(x.shape)}, dtype: ${x.dtype}${notes})`;
}

addMethods({
  data,
  item,
  toArray(x) {
    refuseExtra("toArray", arguments, 1);
    return toArray(x, "toArray");
  },
  toJSON: (x) => toArray(x, "toJSON"),
  toString: format,
});
Object.defineProperty(Tensor.prototype, inspect.custom, { value: Tensor.prototype.toString });
// Without this, `loss < best` would compare text, and always be false.
Object.defineProperty(Tensor.prototype, Symbol.toPrimitive, {
  value(this: Tensor, hint: string): number | string {
    return hint === "number" ? item(this) : format(this);
  },
});
