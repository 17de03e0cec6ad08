import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";

/** A learning rate for each step, counted from 1. */
export type Schedule = (step: number) => number;

function checkPositive(name: string, values: Record<string, number>): void {
  for (const [key, value] of Object.entries(values)) {
    if (!Number.isFinite(value) || value <= 0)
      throw new RangeError(`${name}: ${key} must be above 0, got ${describe(value)}`);
  }
}

/** Rises in a straight line to `peak` at step `warmup`, and then falls as 1 / √step. */
export function inverseSqrt(options: { peak: number; warmup: number }): Schedule {
  refuseExtra("inverseSqrt", arguments, 1);
  const { peak, warmup } = checkOptions("inverseSqrt", options, ["peak", "warmup"]);
  checkPositive("inverseSqrt", { peak, warmup });
  return (step) => peak * Math.min(step / warmup, Math.sqrt(warmup / step));
}

/** Equation 3 of the paper: dModel^−0.5 · min(step^−0.5, step · warmup^−1.5). */
export function noam(options: { dModel: number; warmup?: number }): Schedule {
  refuseExtra("noam", arguments, 1);
  const { dModel, warmup = 4000 } = checkOptions("noam", options, ["dModel", "warmup"]);
  checkPositive("noam", { dModel, warmup });
  return inverseSqrt({ peak: (dModel * warmup) ** -0.5, warmup });
}

/** A rise in a straight line to `peak` at step `warmup`, and a fall to `end` at step `steps`, where it then stays. */
export interface DecayOptions {
  peak: number;
  /** Default 0. */
  warmup?: number;
  steps: number;
  /** Default 0. */
  end?: number;
}

/** `left` gives the share of the fall that is still to come, from the share of its steps that have passed. */
function decay(name: string, options: DecayOptions, left: (progress: number) => number): Schedule {
  const { peak, warmup = 0, steps, end = 0 } = checkOptions(name, options, ["peak", "warmup", "steps", "end"]);
  checkPositive(name, { peak, steps });
  for (const [key, value, limit, most] of [
    ["warmup", warmup, "steps", steps],
    ["end", end, "peak", peak],
  ] as const) {
    if (typeof value === "number" && value >= 0 && value <= most) continue;
    throw new RangeError(`${name}: ${key} must be from 0 to ${limit}, which is ${most}, got ${describe(value)}`);
  }
  return (step) => {
    if (warmup > 0 && step <= warmup) return (peak * step) / warmup;
    return step >= steps ? end : end + (peak - end) * left((step - warmup) / (steps - warmup));
  };
}

/** Warms up, and then falls along half a period of a cosine (Loshchilov and Hutter, 2017). */
export function cosine(options: DecayOptions): Schedule {
  refuseExtra("cosine", arguments, 1);
  return decay("cosine", options, (progress) => (1 + Math.cos(Math.PI * progress)) / 2);
}

/** Warms up, and then falls in a straight line. */
export function linearDecay(options: DecayOptions): Schedule {
  refuseExtra("linearDecay", arguments, 1);
  return decay("linearDecay", options, (progress) => 1 - progress);
}
