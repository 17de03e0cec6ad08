// Comparisons and logic. They give bool tensors, and so have no gradient.
// biome-ignore-all lint/suspicious/noShadowRestrictedNames: isNaN and isFinite are the names that users know

import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { empty, filled, mapInto, type Operand } from "../tensor/kernels.js";
import { scope } from "../tensor/scope.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";
import { composite } from "./fused.js";
import { combine, resultFor } from "./operands.js";

type Comparison = (a: Tensor | number, b: Tensor | number) => Tensor;

/** Kernels compute bfloat16 in float32, so a number that is to equal a bfloat16 value must first be rounded to one. */
function asStored(x: Operand, other: Operand): Operand {
  return typeof x === "number" && typeof other === "object" && other.dtype === "bfloat16" ? filled([], other, x) : x;
}

/** The scalar function named `op`, or, if there is none, its `mirror` with the operands swapped. */
function comparison(op: string, mirror?: string): Comparison {
  return (...args) => {
    refuseExtra(op, args, 2);
    const [a, b] = args;
    return composite(() => {
      const y = resultFor(op, a, b, "any", "bool");
      const [left, right] = [asStored(a, b), asStored(b, a)];
      return mirror ? mapInto(y, mirror, right, left) : mapInto(y, op, left, right);
    });
  };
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
export function logicalAnd(a: Tensor, b: Tensor): Tensor {
  refuseExtra("logicalAnd", arguments, 2);
  return combine("logicalAnd", "minimum", a, b, "bool");
}

/** True where either bool tensor is. */
export function logicalOr(a: Tensor, b: Tensor): Tensor {
  refuseExtra("logicalOr", arguments, 2);
  return combine("logicalOr", "maximum", a, b, "bool");
}

/** True where a bool tensor is false. */
export function logicalNot(x: Tensor): Tensor {
  refuseExtra("logicalNot", arguments, 1);
  return combine("logicalNot", "eq", x, 0, "bool");
}

/** True where x is NaN. */
export function isNaN(x: Tensor): Tensor {
  refuseExtra("isNaN", arguments, 1);
  return mapInto(resultFor("isNaN", x, x, "any", "bool"), "ne", x, x);
}

/** True where x is neither infinite nor NaN. */
export function isFinite(x: Tensor): Tensor {
  refuseExtra("isFinite", arguments, 1);
  return mapInto(resultFor("isFinite", x, x, "any", "bool"), "isFinite", x);
}

/** Whether every |a − b| ≤ atol + rtol · |b|, by default with rtol 1e-5 and atol 1e-8. It reads the answer. */
export function allClose(
  a: Tensor,
  b: Tensor | number,
  options: { rtol?: number; atol?: number; equalNaN?: boolean } = {},
): boolean {
  refuseExtra("allClose", arguments, 3);
  const { rtol = 1e-5, atol = 1e-8, equalNaN } = checkOptions("allClose", options, ["rtol", "atol", "equalNaN"]);
  for (const tolerance of [rtol, atol]) {
    if (typeof tolerance === "number" && tolerance >= 0) continue;
    throw new RangeError(`allClose: rtol and atol must be 0 or more, got ${describe(tolerance)}`);
  }
  checkTensor("allClose", a);
  return scope(() => {
    const equal = mapInto(resultFor("allClose", a, b, "any", "bool"), "eq", a, asStored(b, a));
    const gap = mapInto(empty(equal.dims, a, a.dtype === "float64" ? a.dtype : "float32"), "sub", a, b);
    const allowed = mapInto(empty(gap.dims, gap), "abs", b).mul(rtol).add(atol);
    const close = equal.logicalOr(gap.abs().le(allowed).logicalAnd(isFinite(gap)));
    const both = equalNaN && close.logicalOr(isNaN(a).logicalAnd(mapInto(empty(gap.dims, equal), "ne", b, b)));
    return (both || close).all().item() === 1;
  });
}
