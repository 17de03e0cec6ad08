// A step of training on sentence pairs, as section 5 of the paper has it. The benchmark times this same code.

import { refuseExtra } from "../checks/options.js";
import { TransformerModel } from "../models/index.js";
import { Adam, type Optimizer, type Schedule } from "../optim/index.js";
import type { Model } from "../pretrained/directory.js";
import { tensor } from "../tensor/create.js";
import { rand } from "../tensor/random.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Batch as Packed } from "../text/index.js";
import { FIRST_BYTE_ID, SPECIAL_IDS } from "../text/vocabulary.js";
import { type Batch, fitInto, partsOf, type Room, roomFor } from "./fixed-batches.js";
import { PAPER_ADAM } from "./optimizer.js";
import { type StepLoss, type StepOptions, takeStep } from "./step.js";

interface LossOptions {
  labelSmoothing: number;
  /** The limit that the batches were planned under. */
  batchTokens?: number;
}

/** Adam with the paper's constants. */
export function paperAdam(model: Model, lr: number | Schedule): Adam {
  return new Adam(model.parameters(), { lr, ...PAPER_ADAM });
}

/** Blanks a `share` of the tokens that the model reads, so that it leans on no one of them. The labels stay. */
export function dropWords(batch: Packed, share: number): Packed {
  if (share === 0) return batch;
  const [source, target] = [batch.source, batch.target].map((ids) => {
    const draws = scope(() => rand([ids.length]).toArray()) as number[];
    return ids.map((id, i) => (id >= FIRST_BYTE_ID && draws[i] < share ? SPECIAL_IDS.pad : id));
  });
  return { ...batch, source, target };
}

function fixedMean(input: { model: TransformerModel; all: Tensor; room: Room; labelSmoothing: number }): Tensor {
  const { model, all, room, labelSmoothing } = input;
  return model.loss(partsOf(all, room), { labelSmoothing });
}

/** A GPU would wait for JavaScript between kernels, so there the batches get fixed sizes and the step is replayed. */
export function pairLoss(
  model: Model,
  batches: readonly Batch[],
  { labelSmoothing, batchTokens }: LossOptions,
): StepLoss {
  const [room, { device }] = [roomFor(batches, batchTokens), model.embedding.weight];
  const counted = (inputOf: (batch: Batch) => unknown): StepLoss["batches"] =>
    batches.map((batch) => ({ input: inputOf(batch), count: batch.targetOffsets[batch.targetOffsets.length - 1] }));
  if (device !== "cpu" && model instanceof TransformerModel) {
    const upload = (batch: Batch): object => ({
      model,
      all: tensor(fitInto(batch, room), { device }),
      room,
      labelSmoothing,
    });
    return { batches: counted(upload), mean: fixedMean, replayOn: device };
  }
  return {
    // The stated length decides how attention's dropout is laid out, which is then the same on every device.
    batches: counted((batch) => ({ ...batch, maxLength: room.maxLength })),
    mean: (batch: Batch) => model.loss(batch, { labelSmoothing }),
  };
}

/** Updates the model once, as if `batches` were one large batch, and returns the mean loss that it had on them. */
export function accumulatedStep(
  model: Model,
  optimizer: Optimizer,
  batches: readonly Batch[],
  options: LossOptions & StepOptions,
): Tensor {
  return scope(() => takeStep(model, optimizer, pairLoss(model, batches, options), options));
}

/** Updates the model from one batch, and returns the mean loss that it had on it. */
export function trainStep(model: Model, optimizer: Optimizer, batch: Batch, labelSmoothing = 0.1): Tensor {
  refuseExtra("trainStep", arguments, 4);
  return accumulatedStep(model, optimizer, [batch], { labelSmoothing });
}
