// Ops that keep some elements and not others.
import { arange } from "../tensor/create.js";
import { broadcastShapes, broadcastsTo, show } from "../tensor/layout.js";
import { checkCount, refuseExtra } from "../tensor/options.js";
import { checkTensor, checkTogether, type Tensor } from "../tensor/tensor.js";
import { where } from "./binary.js";
import { composite } from "./fused.js";
import { indexSelect } from "./indexing.js";
import { checkOperands } from "./operands.js";

function checkMask(op: string, x: Tensor, mask: Tensor): void {
  checkTensor(op, x);
  checkTensor(op, mask);
  if (mask.dtype !== "bool") throw new TypeError(`${op}: the mask must be bool, got ${mask.dtype}`);
  checkTogether(op, x, mask);
}

/** x, but `value` where the bool `mask` is true. The mask and the value broadcast to x. */
export function maskedFill(x: Tensor, mask: Tensor, value: number | Tensor): Tensor {
  refuseExtra("maskedFill", arguments, 3);
  checkMask("maskedFill", x, mask);
  checkOperands("maskedFill", x, value, "any");
  for (const other of typeof value === "number" ? [mask] : [mask, value]) {
    checkTensor("maskedFill", other);
    if (broadcastsTo(other.dims, x.dims)) continue;
    throw new RangeError(`maskedFill: ${show(other.dims)} does not broadcast to ${show(x.dims)}`);
  }
  return where(mask, value, x);
}

/** The elements where the bool `mask` is true, as a list. Its length depends on the mask, so the mask is read. */
export function maskedSelect(x: Tensor, mask: Tensor): Tensor {
  refuseExtra("maskedSelect", arguments, 2);
  checkMask("maskedSelect", x, mask);
  const shape = broadcastShapes("maskedSelect", x.dims, mask.dims);
  return composite(() => {
    const wanted = mask.expand(shape).data();
    const index = new Int32Array(wanted.length + 1);
    let count = 0;
    for (let i = 0; i < wanted.length; count += wanted[i++]) index[count] = i;
    return indexSelect(x.expand(shape).reshape([wanted.length]), 0, index.subarray(0, count));
  });
}

/** x where `column − row` compares so with `diagonal`, and 0 elsewhere. */
function triangle(op: string, x: Tensor, diagonal: number, keeps: "le" | "ge"): Tensor {
  checkTensor(op, x);
  if (x.dims.length < 2) throw new RangeError(`${op}: ${show(x.dims)} is no matrix`);
  const [rows, columns] = x.dims.slice(-2);
  const first = Math.max(-rows, Math.min(checkCount(op, "the diagonal", diagonal, -Infinity), columns));
  const on = { device: x.device };
  return composite(() => where(arange(columns, on)[keeps](arange(first, first + rows, on).unsqueeze(1)), x, 0));
}

/** Each matrix with zeros above a diagonal: the main one, or the one so many places above it. */
export function tril(x: Tensor, diagonal = 0): Tensor {
  refuseExtra("tril", arguments, 2);
  return triangle("tril", x, diagonal, "le");
}

/** Each matrix with zeros below a diagonal. */
export function triu(x: Tensor, diagonal = 0): Tensor {
  refuseExtra("triu", arguments, 2);
  return triangle("triu", x, diagonal, "ge");
}
