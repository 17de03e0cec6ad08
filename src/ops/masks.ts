// Ops that keep some elements and not others.
import { primitive } from "../autograd/graph.js";
import { checkCount, refuseExtra } from "../checks/options.js";
import { empty, filled, mapInto, narrow } from "../tensor/kernels.js";
import { broadcastShapes, broadcastsTo, show } from "../tensor/layout.js";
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

type Triangle = (x: Tensor, diagonal?: number) => Tensor;

/** So many columns pay for a kernel of their own. */
const WIDE = 1024;

function triangle(op: "tril" | "triu"): Triangle {
  const kept: Triangle = primitive(op, (_, x: Tensor, given?: number) => {
    checkTensor(op, x);
    if (x.dims.length < 2) throw new RangeError(`${op}: ${show(x.dims)} is no matrix`);
    const [rows, columns] = x.dims.slice(-2);
    const diagonal = given === undefined ? 0 : checkCount(op, "the diagonal", given, -Infinity);
    const [lower, value] = [op === "tril", empty(x.dims, x)];
    const below = Math.max(0, Math.min(rows + diagonal + Number(lower), rows + columns));
    // From column `below` on, all is above the diagonal. In a wide matrix that is most of it, and it needs no mask.
    const masked = columns - below > WIDE ? below : columns;
    const part = (whole: Tensor, from: number, count: number): Tensor =>
      count === columns ? whole : narrow(whole, x.dims.length - 1, from, count);
    if (masked < columns)
      mapInto(part(value, masked, columns - masked), "copy", lower ? 0 : part(x, masked, columns - masked));
    // One flag for each diagonal. Every row of the mask reads that list from one place further back.
    const flags = filled([rows + masked], x, Number(!lower));
    mapInto(narrow(flags, 0, 0, below), "copy", Number(lower));
    mapInto(part(value, 0, masked), "where", flags.alias([rows, masked], [-1, 1], rows), part(x, 0, masked), 0);
    return { value, backward: (dy) => [kept(dy, diagonal)] };
  });
  return kept;
}

/** Each matrix with zeros above a diagonal: the main one, or the one so many places above it. */
export const tril: Triangle = triangle("tril");

/** Each matrix with zeros below a diagonal. */
export const triu: Triangle = triangle("triu");
