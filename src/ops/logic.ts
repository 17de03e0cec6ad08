// Comparisons and logic. They give bool tensors, and so have no gradient.
import type { Tensor } from "../tensor/tensor.js";
import { combine } from "./operands.js";

type Comparison = (a: Tensor | number, b: Tensor | number) => Tensor;

/** a = b. */
export const eq: Comparison = (a, b) => combine("eq", "eq", a, b, "any", "bool");
/** a ≠ b. */
export const ne: Comparison = (a, b) => combine("ne", "ne", a, b, "any", "bool");
/** a < b. */
export const lt: Comparison = (a, b) => combine("lt", "lt", a, b, "any", "bool");
/** a ≤ b. */
export const le: Comparison = (a, b) => combine("le", "le", a, b, "any", "bool");
/** a > b. */
export const gt: Comparison = (a, b) => combine("gt", "lt", b, a, "any", "bool");
/** a ≥ b. */
export const ge: Comparison = (a, b) => combine("ge", "le", b, a, "any", "bool");

/** True where both bool tensors are. */
export const logicalAnd = (a: Tensor, b: Tensor): Tensor => combine("logicalAnd", "minimum", a, b, "bool");
/** True where either bool tensor is. */
export const logicalOr = (a: Tensor, b: Tensor): Tensor => combine("logicalOr", "maximum", a, b, "bool");
/** True where a bool tensor is false. */
export const logicalNot = (x: Tensor): Tensor => combine("logicalNot", "eq", x, 0, "bool");
