// What a training run tells its caller.
import { z } from "zod";
import type { Profile } from "../capture/profile.js";
import type { Corpus } from "../text/index.js";

/** The data and the model are ready. */
export interface StartEvent {
  type: "start";
  pairs: number;
  skipped: Corpus["skipped"];
  vocab: number;
  parameters: number;
  epochs: number;
  /** In the whole run. */
  steps: number;
  /** How many of them were taken before the run was resumed. */
  step: number;
  warmup: number;
}

/** A step has been taken. These come a few at a time, since reading a loss makes a GPU wait. */
export interface StepEvent {
  type: "step";
  step: number;
  epoch: number;
  /** The mean label-smoothed loss of the step's target tokens. */
  loss: number;
  lr: number;
  tokens: number;
}

/** An epoch has ended. */
export interface EpochEvent {
  type: "epoch";
  epoch: number;
  /** Its last step. */
  step: number;
  /** The mean over the epoch's target tokens, with dropout and label smoothing. */
  loss: number;
  /** The same over the validation text, with neither. */
  validLoss?: number;
  /** Of greedy translations of the validation text. */
  validBleu?: number;
  tokens: number;
  seconds: number;
}

/** A checkpoint is on the disk. */
export interface CheckpointEvent {
  type: "checkpoint";
  step: number;
  path: string;
}

/** With the `profile` option: where the time of this call's steps went. */
export interface ProfileEvent {
  type: "profile";
  profile: Profile;
}

/** What `onEvent` receives. */
export type TrainingEvent = StartEvent | StepEvent | EpochEvent | CheckpointEvent | ProfileEvent;

/** What `train` resolves to. */
export interface TrainResult {
  /** What each epoch reported, those before a resume included. */
  epochs: EpochEvent[];
  steps: number;
  /** The epoch that did best on the validation text, if there is one. */
  bestEpoch?: number;
  /** Whether `patience` ran out before the last epoch. */
  stoppedEarly: boolean;
  /** Of this call, from reading the text to saving the model. */
  seconds: number;
}

/** An `EpochEvent` in a file. */
export const epochSchema: z.ZodType<EpochEvent> = z.object({
  type: z.literal("epoch"),
  epoch: z.int(),
  step: z.int(),
  loss: z.number(),
  tokens: z.int(),
  seconds: z.number(),
  validLoss: z.number().optional(),
  validBleu: z.number().optional(),
});
