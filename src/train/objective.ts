// What the loop asks of the thing that is being learned. translation.ts is one answer, and fine-tune/ has the others.
import type { Module } from "../nn/index.js";
import type { Description, Scores } from "./events.js";
import type { RunGenerator } from "./generator.js";
import type { Choices, Recipe } from "./recipe.js";
import type { StepLoss } from "./step.js";

/** Values by the name of their option. */
export type Facts = Record<string, string | number | null>;

/** A model, its data, and the loss that joins them. Every rank has one. */
export interface Objective {
  /** Its parameters that want gradients are trained. */
  readonly model: Module;
  readonly recipe: Recipe;
  /** An epoch's batches, as the numbers of their examples. It is the same on every call. */
  plan(epoch: number): Int32Array[];
  /** The loss of some of those batches. Its tensors belong to the open scope. */
  loss(batches: readonly Int32Array[]): StepLoss;
}

/** The objective of rank 0, which alone validates and saves. */
export interface FullObjective<Shared = unknown> extends Objective {
  readonly description: Description;
  /** What the other ranks need for their own, in a form that `structuredClone` copies. */
  readonly shared: Shared;
  /** Tries the model, which is in eval mode, on the held-out data, if there is any. */
  validate?(): Promise<Scores>;
  /** Writes the model into a directory that exists: all that its users need if it is `final`, else what `open` does. */
  save(directory: string, final: boolean): Promise<void>;
}

/** A run's files, once they have been read. */
export interface Inputs<Saved, Shared> {
  /** Their digests by name, which a resumed run must share with the run that it continues. */
  digests: Facts;
  /** The objective, with a checkpoint's model or else a first one, for which it may draw from `generator`. */
  prepare(chosen: Choices, generator: RunGenerator, saved?: Saved): Promise<FullObjective<Shared>>;
}

/** The way from a run's options to its objective. */
export interface Setup<Saved extends { model: Module } = { model: Module }, Shared = unknown> {
  /** The objective's options that a resumed run must share with the run that it continues. */
  readonly facts: Facts;
  /** Whether a model's weights are worth trying before it is trained. */
  readonly pretrained: boolean;
  /** The names that its saved model may take up in the run's directory. */
  readonly names: readonly string[];
  /** With `literal`, a table has no header and no quoting, as in a run of format 1. */
  read(literal: boolean): Promise<Inputs<Saved, Shared>>;
  /** Opens what `save` wrote, on the CPU. */
  open(directory: string): Promise<Saved>;
  /** The objective of any other rank. Its weights will be replaced by those of rank 0. */
  follow(shared: Shared, recipe: Choices, generator: RunGenerator): Promise<Objective>;
}
