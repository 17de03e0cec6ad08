// Between a projection and its heads. Neither way copies, in forward or in backward.

import { describe } from "../checks/describe.js";
import { checkCount, refuseExtra } from "../checks/options.js";
import { show } from "../tensor/layout.js";
import { scope } from "../tensor/scope.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";

/** Cuts the last axis into heads of one width, and deals them out: part i is [..., counts[i], width]. */
export function splitHeads(x: Tensor, counts: readonly number[]): Tensor[] {
  refuseExtra("splitHeads", arguments, 2);
  checkTensor("splitHeads", x);
  if (!Array.isArray(counts) || counts.length === 0)
    throw new TypeError(`splitHeads: expected a count of heads for each part, got ${describe(counts)}`);
  let heads = 0;
  for (const count of counts) heads += checkCount("splitHeads", "each count", count, 1);
  const width = (x.shape.at(-1) ?? NaN) / heads;
  if (!Number.isInteger(width)) throw new RangeError(`splitHeads: ${heads} heads do not divide ${show(x.shape)}`);
  return scope(() => {
    const all = x.reshape(x.shape.toSpliced(-1, 1, heads, width));
    return counts.length > 1 ? all.split(counts, -2) : [all];
  });
}

/** Concat(head₁, …, headₕ): [..., heads, width] as [..., heads · width]. */
export function joinHeads(y: Tensor): Tensor {
  refuseExtra("joinHeads", arguments, 1);
  checkTensor("joinHeads", y);
  if (y.shape.length < 2) throw new RangeError(`joinHeads: expected [..., heads, width], got ${show(y.shape)}`);
  const [heads, width] = y.shape.slice(-2);
  return y.reshape(y.shape.toSpliced(-2, 2, heads * width));
}
