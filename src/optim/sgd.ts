import { checkOptions } from "../tensor/options.js";
import type { Tensor } from "../tensor/tensor.js";
import { checkRange, Optimizer, type OptimizerOptions, type Parameters, type Slot } from "./optimizer.js";

export interface SGDOptions extends OptimizerOptions {
  /** Default 0. */
  momentum?: number;
}

/** Stochastic gradient descent, with optional momentum. */
export class SGD extends Optimizer {
  readonly momentum: number;

  constructor(parameters: Parameters, options: SGDOptions = {}) {
    // Adam's settings are let through, so that one object can serve every optimiser.
    const { momentum = 0 } = checkOptions("SGD", options, ["lr", "momentum", "weightDecay", "betas", "eps"]);
    super(parameters, options, momentum > 0 ? ["velocity"] : []);
    this.momentum = checkRange("SGD", "momentum", momentum);
  }

  protected update(slot: Slot, gradient: Tensor, rate: number): void {
    const { parameter, weightDecay } = slot;
    let direction = weightDecay ? gradient.add(parameter.mul(weightDecay)) : gradient;
    if (this.momentum > 0) {
      const velocity = this.moment(slot, "velocity");
      direction = velocity.assign(velocity.mul(this.momentum).add(direction.to(velocity.dtype))).to(parameter.dtype);
    }
    parameter.assign(parameter.sub(direction.mul(rate)));
  }
}
