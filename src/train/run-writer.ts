// What rank 0 does for the whole run: it validates, reports, and writes everything that is written.
import { mkdir } from "node:fs/promises";
import { noGrad } from "../autograd/mode.js";
import type { State } from "../nn/index.js";
import { StateAverage } from "../optim/index.js";
import { scope } from "../tensor/scope.js";
import { type Checkpoint, type Progress, pruneCheckpoints, saveCheckpoint } from "./checkpoint.js";
import type { EpochEvent, Scores, StepEvent } from "./events.js";
import { checkLoss } from "./losses.js";
import { appendMetrics, startMetrics } from "./metrics.js";
import type { FullObjective } from "./objective.js";
import type { Settings } from "./options.js";
import { choicesIn } from "./recipe.js";
import type { RunDirectory } from "./run-directory.js";
import { bestEpoch, outOfPatience } from "./validation.js";
import { copyLearned, countLearned, disposeAll, learnedState } from "./weights.js";

/** Looks after a run's directory, and the weights that it may end with. It calls no collective. */
export class RunWriter {
  readonly #average = new StateAverage();
  /** The weights after the best epoch so far, on the CPU. */
  #best: State = new Map();

  constructor(
    readonly settings: Settings,
    readonly directory: RunDirectory,
    readonly objective: FullObjective,
    /** Whether the model is tried before its first step. */
    readonly pretrained: boolean,
  ) {}

  /** Takes over a checkpoint's average and best weights. */
  restore({ progress, tensors }: Checkpoint): void {
    const { device } = this.settings;
    if (progress.averaged > 0) {
      scope(() => void this.#average.add(new Map([...tensors.average].map(([name, x]) => [name, x.to(device)]))));
    }
    disposeAll(tensors.average);
    this.#average.count = progress.averaged;
    this.#best = tensors.best;
  }

  /** Makes the directory ready for the steps after `step`, and announces them. */
  async begin(step: number, steps: number, warmup: number): Promise<void> {
    const { directory, objective } = this;
    const { model, recipe, description } = objective;
    if (this.pretrained && step === 0) directory.before ??= await this.#validate("before the first step");
    await directory.begin(choicesIn({ ...recipe, warmup }));
    await startMetrics(directory.metrics, step, directory.before);
    // The directory may hold the best model of steps that were lost, which a GPU will not repeat exactly.
    if (this.#best.size > 0) {
      const current = copyLearned(model);
      this.#load(this.#best);
      await this.#saveBest();
      this.#load(current);
      disposeAll(current);
    }
    const parameters = countLearned(model);
    this.settings.onEvent?.({
      ...{ type: "start", ...description, notes: [...description.notes, ...directory.notes] },
      ...{
        parameters,
        epochs: recipe.epochs,
        steps,
        step,
        warmup,
        ...(directory.before && { before: directory.before }),
      },
    });
  }

  report(event: StepEvent | EpochEvent): void {
    appendMetrics(this.directory.metrics, event);
    this.settings.onEvent?.(event);
  }

  /** Adds the results of validation to the `event` of an epoch that has just ended, and reports it. */
  async endEpoch(event: EpochEvent, earlier: readonly EpochEvent[]): Promise<void> {
    const { model, recipe } = this.objective;
    // A mean of the last epoch alone is the model itself.
    if (recipe.average > 1 && event.epoch > recipe.epochs - recipe.average) this.#average.add(learnedState(model));
    Object.assign(event, await this.#validate(`after step ${event.step}`));
    if (bestEpoch([...earlier, event]) === event.epoch) {
      disposeAll(this.#best);
      this.#best = copyLearned(model);
      await this.#saveBest();
    }
    this.report(event);
  }

  async checkpoint(progress: Omit<Progress, "averaged">, optimizer: State): Promise<void> {
    const { step, history, current, rng } = progress;
    this.#checkWeights(`after step ${step}`);
    const checkpoint = {
      progress: { step, history, current, averaged: this.#average.count, rng },
      tensors: { optimizer, average: this.#average.state, best: this.#best },
    };
    const { checkpoints } = this.directory;
    const path = await saveCheckpoint(checkpoints, checkpoint, (folder) => this.objective.save(folder, false));
    await pruneCheckpoints(checkpoints, this.settings.keepCheckpoints);
    this.settings.onEvent?.({ type: "checkpoint", step, path });
  }

  /** Saves the model, and records that the run has finished. */
  async finish(history: EpochEvent[], step: number): Promise<void> {
    const stoppedEarly = outOfPatience(history, this.objective.recipe.epochs, this.settings.patience);
    this.#load(stoppedEarly ? this.#best : this.#average.state);
    disposeAll(this.#best);
    this.#checkWeights(`after the last step, ${step}`);
    await this.directory.finish(history, (folder) => this.objective.save(folder, true));
  }

  #load(weights: State): void {
    this.objective.model.loadStateDict(weights, { strict: false });
  }

  async #validate(when: string): Promise<Scores | undefined> {
    const { objective } = this;
    objective.model.eval();
    const scores = await objective.validate?.();
    objective.model.train();
    if (scores) checkLoss(scores.validLoss, when);
    return scores;
  }

  async #saveBest(): Promise<void> {
    await mkdir(this.directory.best, { recursive: true });
    await this.objective.save(this.directory.best, false);
  }

  /** A step reports the loss from before its update, so nothing has yet tried the weights that it leaves. */
  #checkWeights(when: string): void {
    const { objective } = this;
    const tryOne = (): number => {
      const { mean, batches } = objective.loss([Int32Array.of(0)]);
      return mean(batches[0].input).item();
    };
    objective.model.eval();
    const loss = noGrad(() => scope(tryOne));
    objective.model.train();
    checkLoss(loss, when);
  }
}
