import { checkOptions, refuseExtra } from "../checks/options.js";
import { empty, mapInto } from "../tensor/kernels.js";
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
    refuseExtra("SGD", arguments, 2);
    const { momentum = 0 } = checkOptions("SGD", options, ["lr", "momentum", "weightDecay"]);
    super(parameters, options, checkRange("SGD", "momentum", momentum) > 0 ? ["velocity"] : []);
    this.momentum = momentum;
  }

  protected update(slots: readonly Slot[]): void {
    const settings = this.settings(slots, 2, ({ rate, group }) => [-rate, group.weightDecay]);
    const setting = (at: number): Tensor => settings.alias([], [], at);
    for (const [i, slot] of slots.entries()) scope(() => this.#descend(slot, setting(2 * i), setting(2 * i + 1)));
  }

  #descend(slot: Slot, step: Tensor, weightDecay: Tensor): void {
    const { parameter } = slot;
    let direction = mapInto(empty(parameter.dims, step), "mulAdd", parameter, weightDecay, parameter.grad as Tensor);
    if (this.momentum > 0) {
      const velocity = this.moment(slot, "velocity");
      direction = mapInto(velocity, "mulAdd", velocity, this.momentum, direction);
    }
    mapInto(parameter, "mulAdd", direction, step, parameter);
  }
}
