import { map } from "../tensor/kernels.js";
import { checkOptions } from "../tensor/options.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { checkRange, Optimizer, type OptimizerOptions, type Parameters, type Slot } from "./optimizer.js";

/** The options of `SGD`. */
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
    super(parameters, options, checkRange("SGD", "momentum", momentum) > 0 ? ["velocity"] : []);
    this.momentum = momentum;
  }

  protected update(slots: readonly Slot[]): void {
    const rates = this.settings(slots, 1, ({ rate }) => [rate]);
    for (const [i, slot] of slots.entries()) scope(() => this.#descend(slot, rates.alias([], [], i)));
  }

  #descend(slot: Slot, rate: Tensor): void {
    const { parameter, weightDecay } = slot;
    const gradient = parameter.grad as Tensor;
    let direction = weightDecay ? gradient.add(parameter.mul(weightDecay)) : gradient;
    if (this.momentum > 0) {
      const velocity = this.moment(slot, "velocity");
      direction = velocity.assign(velocity.mul(this.momentum).add(direction.to(velocity.dtype))).to(parameter.dtype);
    }
    parameter.assign(parameter.sub(map("mul", direction, rate)));
  }
}
