// Dropout stores no mask. The kernel draws it from the seed and the call number, and draws it again for backward.

import { primitive } from "../autograd/graph.js";
import { describe } from "../checks/describe.js";
import { refuseExtra } from "../checks/options.js";
import { launch } from "../native/launch.js";
import { empty, rows } from "../tensor/kernels.js";
import { sameShape, show } from "../tensor/layout.js";
import { commonType } from "../tensor/precision.js";
import { nextStream, type Stream } from "../tensor/random.js";
import { checkFloating, checkTensor, type Tensor } from "../tensor/tensor.js";
import { fused } from "./fused.js";

export function checkProbability(op: string, p: number): number {
  if (typeof p === "number" && p >= 0 && p <= 1) return p;
  throw new RangeError(`${op}: a dropout probability must be from 0 to 1, got ${describe(p)}`);
}

/** Which elements are dropped. */
export interface DropoutMask {
  p: number;
  stream: Stream;
}

/** x under a mask, plus a residual. Its gradient is dy under the same mask. */
export const masked: (x: Tensor, mask: DropoutMask, residual?: Tensor) => Tensor = primitive(
  "dropout",
  (_, x: Tensor, mask: DropoutMask, residual?: Tensor) => {
    const value = empty(x.dims, x, commonType(x.dtype, (residual ?? x).dtype));
    launch("dropout", rows(value), rows(x), residual && rows(residual), mask.p, ...mask.stream);
    return { value, backward: (dy) => [masked(dy, mask), dy] };
  },
);

function dropoutOp(x: Tensor, p: number, residual?: Tensor): Tensor {
  return masked(x, { p, stream: nextStream(x.device) }, residual);
}

/** Zeroes each element with probability p, and divides the rest by 1 − p. It always acts: `Dropout` knows about eval. */
export function dropout(x: Tensor, p = 0.5): Tensor {
  refuseExtra("dropout", arguments, 2, "training flag: use the Dropout module");
  checkFloating("dropout", x);
  return checkProbability("dropout", p) === 0 ? x.reshape(x.shape) : dropoutOp(x, p);
}

const dropoutAddOp = fused(
  (x: Tensor, residual: Tensor, p: number) => dropoutOp(x, p, residual),
  (x, residual, p) => dropout(x, p).add(residual),
);

export function checkResidual(x: Tensor, residual: Tensor, p: number): void {
  checkTensor("dropoutAdd", residual);
  checkFloating("dropoutAdd", x, residual);
  checkProbability("dropoutAdd", p);
  if (!sameShape(x.shape, residual.shape)) {
    throw new RangeError(`dropoutAdd: the shapes ${show(x.shape)} and ${show(residual.shape)} differ`);
  }
}

/** dropout(x, p) + residual in one pass, for two tensors of one shape. */
export function dropoutAdd(x: Tensor, residual: Tensor, p: number): Tensor {
  refuseExtra("dropoutAdd", arguments, 3);
  checkResidual(x, residual, p);
  return p === 0 ? x.add(residual) : dropoutAddOp(x, residual, p);
}
