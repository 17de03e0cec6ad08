import { describe } from "../checks/describe.js";
import { DTYPES } from "../native/launch.js";

/** An element type. */
export type DType = "float32" | "float64" | "bfloat16" | "int32" | "bool";

export const BYTES: Readonly<Record<DType, number>> = { float32: 4, float64: 8, bfloat16: 2, int32: 4, bool: 1 };

export function isDType(name: unknown): name is DType {
  return DTYPES.includes(name as DType);
}

export function isFloating(dtype: DType): boolean {
  return dtype !== "int32" && dtype !== "bool";
}

/** The type of a loss or a statistic of `dtype` values: never less than float32. */
export function accumulatorOf(dtype: DType): DType {
  return dtype === "bfloat16" ? "float32" : dtype;
}

/** Throws unless `value` is a number that `dtype` can stand for. Floating types may round it. */
export function checkValue(op: string, value: unknown, dtype: DType): number {
  if (typeof value !== "number") throw new TypeError(`${op}: expected a number, got ${describe(value)}`);
  const fits = dtype === "int32" ? (value | 0) === value : dtype !== "bool" || value === 0 || value === 1;
  if (!fits) throw new RangeError(`${op}: ${value} is not a value of type ${dtype}`);
  return value;
}
