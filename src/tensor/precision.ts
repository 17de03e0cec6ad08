// Mixed precision. While it is on, products read and give bfloat16, and float32 may meet bfloat16 in any op.
import type { DType } from "./dtype.js";

export const precision = { autocast: false };

/** Whether two types may meet in one op. */
export function mixable(a: DType, b: DType): boolean {
  return a === b || (precision.autocast && activationType(a) === activationType(b));
}

/** The type of a result made from two that may meet. */
export function commonType(a: DType, b: DType): DType {
  return a === b ? a : "bfloat16";
}

/** The type in which a product reads a tensor of type `dtype`. */
export function activationType(dtype: DType): DType {
  return precision.autocast && dtype === "float32" ? "bfloat16" : dtype;
}

/** The type of a sum of values of type `dtype`. */
export function sumType(dtype: DType): DType {
  return precision.autocast && dtype === "bfloat16" ? "float32" : dtype;
}
