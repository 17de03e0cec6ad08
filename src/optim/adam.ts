import { launch } from "../native/launch.js";
import { contiguous, reshape } from "../tensor/kernels.js";
import { checkOptions } from "../tensor/options.js";
import { updateWithCopy } from "../tensor/rounded.js";
import type { Tensor } from "../tensor/tensor.js";
import { checkRange, Optimizer, type OptimizerOptions, type Parameters, type Slot } from "./optimizer.js";

export interface AdamOptions extends OptimizerOptions {
  /** The decay of the averages of the gradient and of its square. Default [0.9, 0.999]; the paper has [0.9, 0.98]. */
  betas?: readonly [number, number];
  /** Default 1e-8; the paper has 1e-9. */
  eps?: number;
}

const KEYS = ["lr", "betas", "eps", "weightDecay"];
const MOMENTS = ["mean", "square"];

/** Adam (Kingma and Ba, 2015). `weightDecay` · parameter is added to the gradient; it is 0 by default. */
export class Adam extends Optimizer {
  readonly betas: readonly [number, number];
  readonly eps: number;
  protected readonly decoupled: boolean = false;

  constructor(parameters: Parameters, options: AdamOptions = {}) {
    const { betas = [0.9, 0.999], eps = 1e-8 } = checkOptions("Adam", options, KEYS);
    super(parameters, options, MOMENTS);
    const { name } = this.constructor;
    this.betas = [checkRange(name, "betas[0]", betas[0], 1), checkRange(name, "betas[1]", betas[1], 1)];
    this.eps = checkRange(name, "eps", eps);
  }

  protected update(slot: Slot, gradient: Tensor, rate: number): void {
    const { parameter, steps, weightDecay = 0 } = slot;
    const dense = contiguous(parameter);
    const moments = MOMENTS.map((name) => this.moment(slot, name));
    const [values, mean, square, slope] = [dense, ...moments, gradient].map((x) => reshape(x, [x.size]));
    const [l2, decay] = this.decoupled ? [0, 1 - rate * weightDecay] : [weightDecay, 1];
    updateWithCopy(dense, (copy) =>
      launch("adam", values, mean, square, copy, slope, rate, ...this.betas, this.eps, l2, decay, steps),
    );
    if (dense !== parameter) parameter.assign(dense);
  }
}

/** Adam that shrinks the parameter itself by lr · `weightDecay` (Loshchilov and Hutter, 2019), 0.01 by default. */
export class AdamW extends Adam {
  protected override readonly decoupled = true;

  constructor(parameters: Parameters, options: AdamOptions = {}) {
    const { weightDecay = 0.01 } = checkOptions("AdamW", options, KEYS);
    super(parameters, { ...options, weightDecay });
  }
}
