// One step of training as section 5 of the paper has it. The benchmark times this same function.
import type { PackedPairs, TransformerModel } from "../models/index.js";
import type { Indices } from "../ops/index.js";
import { Adam, type Optimizer, type Schedule } from "../optim/index.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";

/** Adam with the paper's constants. */
export function paperAdam(model: TransformerModel, lr: number | Schedule): Adam {
  return new Adam(model.parameters(), { lr, betas: [0.9, 0.98], eps: 1e-9 });
}

/** Updates the model from one batch, and returns the mean loss that it had on it. */
export function trainStep(
  model: TransformerModel,
  optimizer: Optimizer,
  batch: PackedPairs & { labels: Indices },
  labelSmoothing = 0.1,
): Tensor {
  return scope(() => {
    optimizer.zeroGrad();
    const loss = model.loss(batch, { labelSmoothing });
    loss.backward();
    optimizer.step();
    return loss.detach();
  });
}
