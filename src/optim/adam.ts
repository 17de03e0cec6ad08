import { checkOptions, refuseExtra } from "../checks/options.js";
import { launch } from "../native/launch.js";
import { countOperations } from "../native/observers.js";
import { contiguous, reshape } from "../tensor/kernels.js";
import { changedWithCopy, keptCopy } from "../tensor/rounded.js";
import type { Tensor } from "../tensor/tensor.js";
import { checkRange, Optimizer, type OptimizerOptions, type Parameters, type Slot } from "./optimizer.js";

/** The options of `Adam` and `AdamW`. */
export interface AdamOptions extends OptimizerOptions {
  /** The decay of the averages of the gradient and of its square. Default [0.9, 0.999]; the paper has [0.9, 0.98]. */
  betas?: readonly [number, number];
  /** Default 1e-8; the paper has 1e-9. */
  eps?: number;
}

const KEYS = ["lr", "betas", "eps", "weightDecay"];
const MOMENTS = ["mean", "square"];
/** Nine for each tensor, and few enough for the arguments of one JavaScript call. */
const OPERANDS_A_LAUNCH = 9 * 1024;

/** Adam (Kingma and Ba, 2015). `weightDecay` · parameter is added to the gradient; it is 0 by default. */
export class Adam extends Optimizer {
  readonly betas: readonly [number, number];
  readonly eps: number;
  protected readonly decoupled: boolean = false;

  constructor(parameters: Parameters, options: AdamOptions = {}) {
    refuseExtra("Adam", arguments, 2);
    const { betas = [0.9, 0.999], eps = 1e-8 } = checkOptions("Adam", options, KEYS);
    super(parameters, options, MOMENTS);
    const { name } = this.constructor;
    this.betas = [checkRange(name, "betas[0]", betas?.[0], 1), checkRange(name, "betas[1]", betas?.[1], 1)];
    this.eps = checkRange(name, "eps", eps);
  }

  protected update(slots: readonly Slot[]): void {
    const [beta1, beta2] = this.betas;
    // As AdamStep in native/core/kernels.h reads them. Both averages start from zero, and the first two undo that bias.
    const settings = this.settings(slots, 4, ({ rate, steps, group: { weightDecay } }) => [
      rate / (1 - beta1 ** steps),
      1 / Math.sqrt(1 - beta2 ** steps),
      ...(this.decoupled ? [0, 1 - rate * weightDecay] : [weightDecay, 1]),
    ]);
    const dense = slots.map(({ parameter }) => contiguous(parameter));
    const copies = dense.map(keptCopy);
    const flat = (x: Tensor): Tensor => reshape(x, [x.size]);
    const operands = slots.flatMap((slot, i) => [
      flat(dense[i]),
      ...MOMENTS.map((name) => flat(this.moment(slot, name))),
      copies[i],
      flat(contiguous(slot.parameter.grad as Tensor)),
      settings.alias([4], [1], 4 * i),
      beta1,
      beta2,
      this.eps,
    ]);
    for (let i = 0; i < operands.length; i += OPERANDS_A_LAUNCH) {
      const each = operands.length / slots.length;
      countOperations(() => dense.slice(i / each, (i + OPERANDS_A_LAUNCH) / each).reduce((sum, x) => sum + x.size, 0));
      launch("adam", ...operands.slice(i, i + OPERANDS_A_LAUNCH));
    }
    for (const [i, { parameter }] of slots.entries()) {
      changedWithCopy(dense[i], copies[i]);
      if (dense[i] !== parameter) parameter.assign(dense[i]);
    }
  }
}

/** Adam that shrinks the parameter itself by lr · `weightDecay` (Loshchilov and Hutter, 2019), 0.01 by default. */
export class AdamW extends Adam {
  protected override readonly decoupled = true;

  constructor(parameters: Parameters, options: AdamOptions = {}) {
    refuseExtra("AdamW", arguments, 2);
    const { weightDecay = 0.01 } = checkOptions("AdamW", options, KEYS);
    super(parameters, { ...options, weightDecay });
  }
}
