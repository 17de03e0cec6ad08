// Comparisons and logic. They give bool tensors, and so have no gradient.
import { filled, mapInto, type Operand } from "../tensor/kernels.js";
import type { Tensor } from "../tensor/tensor.js";
import { composite } from "./fused.js";
import { combine, resultFor } from "./operands.js";

type Comparison = (a: Tensor | number, b: Tensor | number) => Tensor;

/** Kernels compute bfloat16 in float32, so a number that is to equal a bfloat16 value must first be rounded to one. */
function representable(x: Operand, other: Operand): Operand {
  return typeof x === "number" && typeof other === "object" && other.dtype === "bfloat16" ? filled([], other, x) : x;
}

/** The scalar function named `op`, or, if there is none, its `mirror` with the operands swapped. */
function comparison(op: string, mirror?: string): Comparison {
  return (a, b) =>
    composite(() => {
      const y = resultFor(op, a, b, "any", "bool");
      const [left, right] = [representable(a, b), representable(b, a)];
      return mirror ? mapInto(y, mirror, right, left) : mapInto(y, op, left, right);
    });
}

/** a = b. */
export const eq: Comparison = comparison("eq");
/** a ≠ b. */
export const ne: Comparison = comparison("ne");
/** a < b. */
export const lt: Comparison = comparison("lt");
/** a ≤ b. */
export const le: Comparison = comparison("le");
/** a > b. */
export const gt: Comparison = comparison("gt", "lt");
/** a ≥ b. */
export const ge: Comparison = comparison("ge", "le");

/** True where both bool tensors are. */
export const logicalAnd = (a: Tensor, b: Tensor): Tensor => combine("logicalAnd", "minimum", a, b, "bool");
/** True where either bool tensor is. */
export const logicalOr = (a: Tensor, b: Tensor): Tensor => combine("logicalOr", "maximum", a, b, "bool");
/** True where a bool tensor is false. */
export const logicalNot = (x: Tensor): Tensor => combine("logicalNot", "eq", x, 0, "bool");
