// One step of training as section 5 of the paper has it. The benchmark times this same function.
import { type Captured, captureOr } from "../capture/capture.js";
import type { DataParallel } from "../distributed/data-parallel.js";
import { TransformerModel } from "../models/index.js";
import { Adam, clipGradNorm, type Optimizer, type Schedule } from "../optim/index.js";
import type { Model } from "../pretrained/directory.js";
import { tensor } from "../tensor/create.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { type Batch, partsOf, type Room, roomFor, roundUp } from "./rounding.js";

interface StepOptions {
  labelSmoothing: number;
  clipNorm?: number;
  /** The limit that the batches were planned under. */
  batchTokens?: number;
  /** With this, the other ranks' batches are part of the step too. */
  parallel?: DataParallel;
}

/** A batch's mean loss, which is made only when its turn comes, and its weight if it is not alone. */
interface Part {
  mean: () => Tensor;
  weight: number | Tensor | undefined;
}

/** Adam with the paper's constants. */
export function paperAdam(model: Model, lr: number | Schedule): Adam {
  return new Adam(model.parameters(), { lr, betas: [0.9, 0.98], eps: 1e-9 });
}

/** How many target tokens there are in some batches. */
export function tokensIn(batches: readonly Batch[]): number {
  return batches.reduce((sum, { targetOffsets }) => sum + targetOffsets[targetOffsets.length - 1], 0);
}

/** The weighted sum of the losses, whose gradient is left in the parameters. */
function accumulate(parts: Part[]): Tensor {
  const values = parts.map(({ mean, weight }) => {
    const loss = weight === undefined ? mean() : mean().mul(weight);
    loss.backward();
    return loss.detach();
  });
  return values.reduce((sum, loss) => sum.add(loss));
}

/** One update from some losses. It leaves no gradients behind. */
function update(model: Model, optimizer: Optimizer, parts: Part[], { clipNorm, parallel }: StepOptions): Tensor {
  optimizer.zeroGrad();
  const loss =
    parallel?.backward(parts, ({ mean, weight = 1 }) => ({ loss: mean(), tokens: weight })) ?? accumulate(parts);
  if (clipNorm) clipGradNorm(model.parameters(), clipNorm);
  optimizer.step();
  optimizer.zeroGrad();
  return loss;
}

/** `_training` is there so that a change of mode is recorded anew. */
function roundedUpdate(
  model: TransformerModel,
  optimizer: Optimizer,
  batches: { all: Tensor; weight: Tensor | undefined }[],
  room: Room,
  options: StepOptions,
  _training: boolean,
): Tensor {
  const parts = batches.map(({ all, weight }) => ({
    mean: () => model.loss(partsOf(all, room), { labelSmoothing: options.labelSmoothing }),
    weight,
  }));
  return update(model, optimizer, parts, options);
}

const replays = new WeakMap<Optimizer, Captured<Parameters<typeof roundedUpdate>, Tensor>>();

/** Frees the recordings of an optimiser's steps now, where they would otherwise last as long as it does. */
export function disposeRecordings(optimizer: Optimizer): void {
  replays.get(optimizer)?.dispose();
}

/**
 * Updates the model once, as if `batches` were one large batch, and returns the mean loss that it had on them.
 * A GPU would wait for JavaScript between kernels, so there the batches are rounded up and the step is replayed.
 */
export function accumulatedStep(
  model: Model,
  optimizer: Optimizer,
  batches: readonly Batch[],
  { labelSmoothing, clipNorm, batchTokens, parallel }: StepOptions,
): Tensor {
  const options = { labelSmoothing, clipNorm, parallel };
  const room = roomFor(batches, batchTokens);
  // Ranks learn their total only as they sum their gradients, so there a weight is a count of tokens and not a share.
  const total = parallel ? 1 : tokensIn(batches);
  const weights = parallel || batches.length > 1 ? batches.map((batch) => tokensIn([batch]) / total) : undefined;
  return scope(() => {
    if (!(model instanceof TransformerModel) || model.embedding.weight.device === "cpu") {
      const parts = batches.map((batch, i) => ({
        // The stated length decides how attention's dropout is laid out, which is then the same on every device.
        mean: () => model.loss({ ...batch, maxLength: room.maxLength }, { labelSmoothing }),
        weight: weights?.[i],
      }));
      return update(model, optimizer, parts, options);
    }
    const { device } = model.embedding.weight;
    const uploaded = batches.map((batch, i) => ({
      all: tensor(roundUp(batch, room), { device }),
      weight: weights && tensor(weights[i], { device }),
    }));
    const replay = replays.get(optimizer) ?? captureOr(roundedUpdate);
    replays.set(optimizer, replay);
    return replay(model, optimizer, uploaded, room, options, model.training).clone();
  });
}

/** Updates the model from one batch, and returns the mean loss that it had on it. */
export function trainStep(model: Model, optimizer: Optimizer, batch: Batch, labelSmoothing = 0.1): Tensor {
  return accumulatedStep(model, optimizer, [batch], { labelSmoothing });
}
