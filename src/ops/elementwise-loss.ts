// Losses that compare each element with its own target.

import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { sameShape, show } from "../tensor/layout.js";
import { checkFloating, checkTensor, type Tensor } from "../tensor/tensor.js";
import { where } from "./binary.js";
import { composite } from "./fused.js";

/** The options of `mseLoss` and `binaryCrossEntropy`. */
export interface LossOptions {
  /** "mean", the default, divides the sum by the number of elements. */
  reduction?: "mean" | "sum" | "none";
}

/** The options of `klDivergence`. */
export interface KlDivergenceOptions {
  /** As for the other losses; or "batchmean", which divides the sum by the size of the first axis. */
  reduction?: LossOptions["reduction"] | "batchmean";
  /** The target is the logarithms of probabilities. */
  logTarget?: boolean;
}

const REDUCTIONS = ["mean", "sum", "none"];

/** The shapes must be equal: [n] against [n, 1] would broadcast to a wrong loss that looks right. */
function loss(
  op: string,
  x: Tensor,
  target: Tensor,
  reduction: string,
  each: (x: Tensor, target: Tensor) => Tensor,
  reductions = REDUCTIONS,
): Tensor {
  checkTensor(op, target);
  checkFloating(op, x, target);
  if (!sameShape(x.dims, target.dims))
    throw new RangeError(`${op}: the shapes ${show(x.dims)} and ${show(target.dims)} differ`);
  if (!reductions.includes(reduction)) {
    throw new TypeError(`${op}: reduction must be one of ${reductions.join(", ")}, got ${describe(reduction)}`);
  }
  const wide = (y: Tensor): Tensor => (y.dtype === "bfloat16" ? y.to(accumulatorOf(y.dtype)) : y);
  return composite(() => {
    const losses = each(wide(x), wide(target));
    if (reduction === "none") return losses;
    return reduction === "sum" ? losses.sum() : losses.sum().div(reduction === "mean" ? x.size : (x.dims[0] ?? 1));
  });
}

/** (x − target)². */
export function mseLoss(x: Tensor, target: Tensor, options: LossOptions = {}): Tensor {
  refuseExtra("mseLoss", arguments, 3);
  const { reduction = "mean" } = checkOptions("mseLoss", options, ["reduction"]);
  return loss("mseLoss", x, target, reduction, (a, b) => a.sub(b).pow(2));
}

/** The cross-entropy of sigmoid(logits) against probabilities from 0 to 1. */
export function binaryCrossEntropy(logits: Tensor, target: Tensor, options: LossOptions = {}): Tensor {
  refuseExtra("binaryCrossEntropy", arguments, 3);
  const { reduction = "mean" } = checkOptions("binaryCrossEntropy", options, ["reduction"]);
  return loss("binaryCrossEntropy", logits, target, reduction, (x, p) => x.sub(x.mul(p)).add(x.neg().softplus()));
}

/** target · (log target − logP), which is 0 where the target's probability is. */
export function klDivergence(logP: Tensor, target: Tensor, options: KlDivergenceOptions = {}): Tensor {
  refuseExtra("klDivergence", arguments, 3);
  const { reduction = "mean", logTarget } = checkOptions("klDivergence", options, ["reduction", "logTarget"]);
  const each = (x: Tensor, given: Tensor): Tensor => {
    const p = logTarget ? given.exp() : given;
    const none = p.eq(0);
    return p.mul(where(none, 0, (logTarget ? given : where(none, 1, p).log()).sub(x)));
  };
  return loss("klDivergence", logP, target, reduction, each, [...REDUCTIONS, "batchmean"]);
}
