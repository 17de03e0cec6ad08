// The rules for the two sides of an elementwise op: tensors broadcast, and a plain number takes the tensor's type.
import { checkValue, type DType, isFloating } from "../tensor/dtype.js";
import { empty, emptyLike, mapInto, type Operand } from "../tensor/kernels.js";
import { broadcastShapes, sameShape } from "../tensor/layout.js";
import { commonType, sumType } from "../tensor/precision.js";
import { checkAlike, checkTensor, type Tensor } from "../tensor/tensor.js";

/** Which types an op takes. */
export type Domain = "floating" | "numeric" | "bool" | "any";

function takes(domain: Domain, dtype: DType): boolean {
  if (domain === "floating") return isFloating(dtype);
  return domain === "any" || (domain === "bool") === (dtype === "bool");
}

/** Checks two operands, of which at least one is a tensor, and returns that one, or under autocast the one whose type wins. */
export function checkOperands(op: string, a: Operand, b: Operand, domain: Domain): Tensor {
  const x = typeof a === "number" ? b : a;
  const other = typeof a === "number" ? a : b;
  checkTensor(op, x);
  const { dtype } = x;
  if (!takes(domain, dtype)) throw new TypeError(`${op}: expected a ${domain} type, got ${dtype}: use to()`);
  if (typeof other !== "object") {
    checkValue(op, other, dtype);
    return x;
  }
  checkAlike(op, x, other);
  // Two scalars, such as a loss and a penalty, are no activations.
  const common = commonType(dtype, other.dtype);
  return (x.dims.length + other.dims.length > 0 ? common : sumType(common)) === dtype ? x : other;
}

/** Checks two operands, and makes room for their result, which has their type unless `dtype` is given. */
export function resultFor(op: string, a: Operand, b: Operand, domain: Domain, dtype?: DType): Tensor {
  const x = checkOperands(op, a, b, domain);
  const shape = typeof a === "number" || typeof b === "number" ? x.dims : broadcastShapes(op, a.dims, b.dims);
  if (sameShape(shape, x.dims)) return emptyLike(x, dtype);
  return typeof b === "object" && sameShape(shape, b.dims) ? emptyLike(b, dtype ?? x.dtype) : empty(shape, x, dtype);
}

/** The scalar function `f` of two operands, as the value of `op`. */
export function combine(op: string, f: string, a: Operand, b: Operand, domain: Domain): Tensor {
  return mapInto(resultFor(op, a, b, domain), f, a, b);
}
