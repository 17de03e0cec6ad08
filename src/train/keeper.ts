// What one rank does for the whole run: it validates, reports, and writes everything that is written.
import { mkdir } from "node:fs/promises";
import { noGrad } from "../autograd/mode.js";
import type { State } from "../nn/index.js";
import { StateAverage } from "../optim/index.js";
import { type LoadedModel, saveModel } from "../pretrained/directory.js";
import { scope } from "../tensor/scope.js";
import { type Corpus, packBatch } from "../text/index.js";
import { type Checkpoint, type Progress, pruneCheckpoints, saveCheckpoint } from "./checkpoint.js";
import type { EpochEvent, StepEvent } from "./events.js";
import { checkLoss } from "./losses.js";
import { appendMetrics, startMetrics } from "./metrics.js";
import type { Settings } from "./options.js";
import type { RunDirectory } from "./run-directory.js";
import { bestEpoch, outOfPatience, validationBleu, validationLoss } from "./validation.js";

/** The text of a run, as ids. */
export interface Data {
  corpus: Corpus;
  valid?: Corpus;
}

/** Looks after a run's directory, and the weights that it may end with. It calls no collective. */
export class Keeper {
  readonly #average = new StateAverage();
  /** The weights after the best epoch so far, on the CPU. */
  #best: State = new Map();

  constructor(
    readonly settings: Settings,
    readonly directory: RunDirectory,
    readonly data: Data,
    readonly learner: LoadedModel,
  ) {}

  /** Takes over a checkpoint's average and best weights. */
  restore({ progress, tensors }: Checkpoint): void {
    if (progress.averaged > 0) {
      scope(
        () =>
          void this.#average.add(new Map([...tensors.average].map(([name, x]) => [name, x.to(this.settings.device)]))),
      );
    }
    for (const x of tensors.average.values()) x.dispose();
    this.#average.count = progress.averaged;
    this.#best = tensors.best;
  }

  /** Makes the directory ready for the steps after `step`, and announces them. */
  async begin(step: number, steps: number): Promise<void> {
    await this.directory.begin();
    await startMetrics(this.directory.metrics, step);
    // The directory may hold the best model of steps that were lost, which a GPU will not repeat exactly.
    if (this.#best.size > 0) await this.#saveBest();
    const { epochs, warmup, onEvent } = this.settings;
    const { size: pairs, skipped } = this.data.corpus;
    const { model, tokenizer } = this.learner;
    const parameters = model.parameters().reduce((sum, x) => sum + x.size, 0);
    onEvent?.({ type: "start", pairs, skipped, vocab: tokenizer.size, parameters, epochs, steps, step, warmup });
  }

  report(event: StepEvent | EpochEvent): void {
    appendMetrics(this.directory.metrics, event);
    this.settings.onEvent?.(event);
  }

  /** Adds the results of validation to the `event` of an epoch that has just ended, and reports it. */
  async endEpoch(event: EpochEvent, earlier: readonly EpochEvent[]): Promise<void> {
    const { settings, learner } = this;
    if (event.epoch > settings.epochs - settings.average) this.#average.add(learner.model.stateDict());
    if (this.data.valid) {
      learner.model.eval();
      event.validLoss = checkLoss(await validationLoss(learner, this.data.valid, settings), `after step ${event.step}`);
      event.validBleu = await validationBleu(learner, this.data.valid, settings);
      learner.model.train();
    }
    if (bestEpoch([...earlier, event]) === event.epoch) {
      for (const x of this.#best.values()) x.dispose();
      const weights = [...learner.model.stateDict()];
      this.#best = scope(() => new Map(weights.map(([name, x]) => [name, x.detach().to("cpu").clone()])));
      await this.#saveBest();
    }
    this.report(event);
  }

  async checkpoint(progress: Omit<Progress, "averaged">, optimizer: State): Promise<void> {
    const { step, history, current, rng } = progress;
    this.#checkWeights(`after step ${step}`);
    const path = await saveCheckpoint(this.directory.checkpoints, {
      ...this.learner,
      progress: { step, history, current, averaged: this.#average.count, rng },
      tensors: { optimizer, average: this.#average.state, best: this.#best },
    });
    await pruneCheckpoints(this.directory.checkpoints, this.settings.keepCheckpoints);
    this.settings.onEvent?.({ type: "checkpoint", step, path });
  }

  /** Saves the model, and records that the run has finished. */
  async finish(history: EpochEvent[], step: number): Promise<void> {
    const { learner } = this;
    learner.model.loadStateDict(outOfPatience(history, this.settings) ? this.#best : this.#average.state);
    this.#checkWeights(`after the last step, ${step}`);
    await saveModel(this.directory.path, learner.options, learner);
    await this.directory.record(history);
  }

  async #saveBest(): Promise<void> {
    const { options, tokenizer } = this.learner;
    await mkdir(this.directory.best, { recursive: true });
    await saveModel(this.directory.best, options, { tokenizer, model: { stateDict: () => this.#best } });
  }

  /** A step reports the loss from before its update, so nothing has yet tried the weights that it leaves. */
  #checkWeights(when: string): void {
    const { model } = this.learner;
    model.eval();
    const loss = noGrad(() => scope(() => model.loss(packBatch(this.data.corpus, [0])).item()));
    model.train();
    checkLoss(loss, when);
  }
}
