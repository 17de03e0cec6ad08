// One update of a model, from the losses of some batches.
import { type Captured, captureOr } from "../capture/capture.js";
import type { DataParallel } from "../distributed/data-parallel.js";
import type { Device } from "../native/devices.js";
import type { Module } from "../nn/index.js";
import { clipGradNorm, type Optimizer } from "../optim/index.js";
import { tensor } from "../tensor/create.js";
import type { Tensor } from "../tensor/tensor.js";

/** The losses of a step's batches, each of which is computed only when its turn comes. */
export interface StepLoss<Input = unknown> {
  /** What `mean` takes for each batch, and how many tokens or examples its loss is the mean of. */
  batches: { input: Input; count: number }[];
  mean(input: Input): Tensor;
  /** To replay the step on this device. Then `mean` is one function for all steps, and inputs differ only in tensors. */
  replayOn?: Device;
}

/** What a step does beside the losses. */
export interface StepOptions {
  clipNorm?: number;
  /** With this, the other ranks' batches are part of the step too. */
  parallel?: DataParallel;
}

/** All that a step needs of an optimiser. */
export type Stepper = Pick<Optimizer, "step" | "zeroGrad">;

/** A batch, and its weight if it is not alone. */
interface Weighted {
  input: unknown;
  weight: number | Tensor | undefined;
}

/** The weighted sum of the losses, whose gradient is left in the parameters. */
function accumulate(mean: StepLoss["mean"], batches: Weighted[]): Tensor {
  const values = batches.map(({ input, weight }) => {
    const loss = weight === undefined ? mean(input) : mean(input).mul(weight);
    loss.backward();
    return loss.detach();
  });
  return values.reduce((sum, loss) => sum.add(loss));
}

/** It leaves no gradients behind. `_training` is there so that a change of mode is recorded anew. */
function update(
  model: Module,
  optimizer: Stepper,
  mean: StepLoss["mean"],
  batches: Weighted[],
  { clipNorm, parallel }: StepOptions,
  _training?: boolean,
): Tensor {
  optimizer.zeroGrad();
  const loss =
    parallel?.backward(batches, ({ input, weight = 1 }) => ({ loss: mean(input), tokens: weight })) ??
    accumulate(mean, batches);
  if (clipNorm) clipGradNorm(model.parameters(), clipNorm);
  optimizer.step();
  optimizer.zeroGrad();
  return loss;
}

const replays = new WeakMap<Stepper, Captured<Parameters<typeof update>, Tensor>>();

/** Frees the recordings of an optimiser's steps now, where they would otherwise last as long as it does. */
export function disposeRecordings(optimizer: Stepper): void {
  replays.get(optimizer)?.dispose();
}

/** How many tokens or examples a step learns from. */
export function countOf({ batches }: StepLoss): number {
  return batches.reduce((sum, { count }) => sum + count, 0);
}

/** Updates the model once, as if the batches were one large one, and returns the mean loss that it had on them. */
export function takeStep(
  model: Module,
  optimizer: Stepper,
  loss: StepLoss,
  { clipNorm, parallel }: StepOptions,
): Tensor {
  const { batches, mean, replayOn: device } = loss;
  // Ranks learn their total only as they sum their gradients, so there a weight is a count and not a share.
  const total = parallel ? 1 : countOf(loss);
  const weighted = batches.map(({ input, count }) => {
    if (!parallel && batches.length === 1) return { input, weight: undefined };
    return { input, weight: device ? tensor(count / total, { device }) : count / total };
  });
  if (!device) return update(model, optimizer, mean, weighted, { clipNorm, parallel });
  const replay = replays.get(optimizer) ?? captureOr(update);
  replays.set(optimizer, replay);
  return replay(model, optimizer, mean, weighted, { clipNorm, parallel }, model.training).clone();
}
