// What a training run tells its caller.
import { z } from "zod";
import type { Profile } from "../capture/profile.js";
import type { Corpus } from "../text/index.js";

/** What a run learns from. */
export interface Description {
  /** How many pairs there are, or other examples. */
  pairs: number;
  /** What those are called. */
  examples: "pairs" | "rows" | "blocks" | "chats";
  /** What the `tokens` of steps and epochs count. */
  counting: "tokens" | "rows";
  skipped: Corpus["skipped"];
  vocab: number;
  /** What else the user should know, such as that a header was skipped. */
  notes: string[];
}

/** How a model does on the held-out data. */
export interface Scores {
  /** Without dropout or label smoothing. */
  validLoss: number;
  /** Of greedy translations. */
  validBleu?: number;
  /** Of a classifier, from 0 to 1. */
  validAccuracy?: number;
}

/** The data and the model are ready. */
export interface StartEvent extends Description {
  type: "start";
  /** How many are trained. */
  parameters: number;
  /** The scores of a model that is fine-tuned, before its first step. */
  before?: Scores;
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
export interface EpochEvent extends Partial<Scores> {
  type: "epoch";
  epoch: number;
  /** Its last step. */
  step: number;
  /** The mean over the epoch's target tokens, with dropout and label smoothing. */
  loss: number;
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
  /** The scores of a model that was fine-tuned, before its first step. */
  before?: Scores;
  /** Of this call, from reading the text to saving the model. */
  seconds: number;
}

/** `Scores` in a file. */
export const scoresSchema = z.object({
  validLoss: z.number(),
  validBleu: z.number().optional(),
  validAccuracy: z.number().optional(),
});

/** An `EpochEvent` in a file. */
export const epochSchema: z.ZodType<EpochEvent> = z.object({
  type: z.literal("epoch"),
  epoch: z.int(),
  step: z.int(),
  loss: z.number(),
  tokens: z.int(),
  seconds: z.number(),
  ...scoresSchema.partial().shape,
});
