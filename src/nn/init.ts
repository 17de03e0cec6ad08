// Starting values for parameters. Each function fills its tensor in place, and returns it.
import { noGrad } from "../autograd/mode.js";
import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { show } from "../tensor/layout.js";
import { rand, randn } from "../tensor/random.js";
import { scope } from "../tensor/scope.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";

/** How a weight's spread follows from its shape. */
export interface FanOptions {
  /** What the deviation is multiplied by. Default 1 for `xavier`, and √2, which suits ReLU, for `kaiming`. */
  gain?: number;
  /** Default "uniform". */
  distribution?: "uniform" | "normal";
}

function draw(op: string, x: Tensor, from: typeof rand, scale: (unit: Tensor) => Tensor, numbers: object): Tensor {
  checkFloating(op, x);
  for (const [name, value] of Object.entries(numbers)) {
    if (!Number.isFinite(value)) throw new RangeError(`${op}: ${name} is ${describe(value)}, not a finite number`);
  }
  return noGrad(() => scope(() => x.assign(scale(from(x.shape, { dtype: x.dtype, device: x.device })))));
}

/** Uniform from `low`, by default 0, up to `high`, by default 1. */
export function uniform(x: Tensor, options: { low?: number; high?: number } = {}): Tensor {
  refuseExtra("uniform", arguments, 2);
  const { low = 0, high = 1 } = checkOptions("init.uniform", options, ["low", "high"]);
  const spread = (unit: Tensor): Tensor => unit.sub(0.5).mul(high - low);
  return draw("init.uniform", x, rand, (unit) => spread(unit).add((low + high) / 2), { low, high });
}

/** Normal, by default standard. */
export function normal(x: Tensor, options: { mean?: number; std?: number } = {}): Tensor {
  refuseExtra("normal", arguments, 2);
  const { mean = 0, std = 1 } = checkOptions("init.normal", options, ["mean", "std"]);
  return draw("init.normal", x, randn, (unit) => unit.mul(std).add(mean), { mean, std });
}

/** One value throughout, given alone or as `{ value }`. */
export function constant(x: Tensor, value: number | { value: number }): Tensor {
  refuseExtra("constant", arguments, 2);
  checkFloating("init.constant", x);
  const number = typeof value === "number" ? value : checkOptions("init.constant", value, ["value"]).value;
  if (typeof number !== "number") throw new TypeError(`init.constant: value is ${describe(number)}, not a number`);
  return noGrad(() => x.assign(number));
}

/** For a weight [outputs, inputs, ...kernel]: a variance of gain² over `fan`. */
function byFan(
  op: string,
  x: Tensor,
  options: FanOptions,
  usual: number,
  fan: (ins: number, outs: number) => number,
): Tensor {
  const { gain = usual, distribution = "uniform" } = checkOptions(op, options, ["gain", "distribution"]);
  checkFloating(op, x);
  if (x.shape.length < 2) throw new RangeError(`${op}: expected a weight with two axes or more, got ${show(x.shape)}`);
  if (!Number.isFinite(gain)) throw new RangeError(`${op}: gain is ${describe(gain)}, not a finite number`);
  const count = fan(x.size / x.shape[0], x.size / x.shape[1]) || 1;
  if (distribution === "normal") return normal(x, { std: gain / Math.sqrt(count) });
  if (distribution !== "uniform") throw new TypeError(`${op}: distribution must be "uniform" or "normal"`);
  const high = gain * Math.sqrt(3 / count);
  return uniform(x, { low: -high, high });
}

/** Glorot and Bengio's rule, by the mean of a weight's inputs and outputs: how every layer of a Transformer starts. */
export function xavier(weight: Tensor, options: FanOptions = {}): Tensor {
  refuseExtra("xavier", arguments, 2);
  return byFan("init.xavier", weight, options, 1, (inputs, outputs) => (inputs + outputs) / 2);
}

/** He et al.'s rule, by a weight's inputs alone. */
export function kaiming(weight: Tensor, options: FanOptions = {}): Tensor {
  refuseExtra("kaiming", arguments, 2);
  return byFan("init.kaiming", weight, options, Math.SQRT2, (inputs) => inputs);
}
