// The training loop. Every rank runs it, and whatever could differ between them is settled together.
import { setImmediate } from "node:timers/promises";
import { autocast } from "../autograd/mode.js";
import { Profiler } from "../capture/profile.js";
import { allGather, share, together } from "../distributed/agreement.js";
import { broadcast } from "../distributed/collectives.js";
import { DataParallel } from "../distributed/data-parallel.js";
import { world } from "../distributed/world.js";
import { synchronize } from "../native/launch.js";
import type { Schedule } from "../optim/index.js";
import { releaseMemory } from "../tensor/memory.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Checkpoint, Progress } from "./checkpoint.js";
import type { EpochEvent } from "./events.js";
import type { RunGenerator } from "./generator.js";
import { checkLoss, PendingLosses } from "./losses.js";
import type { Objective } from "./objective.js";
import { RunOptimizer, scheduleOf } from "./optimizer.js";
import type { Settings } from "./options.js";
import type { RunWriter } from "./run-writer.js";
import { countOf, disposeRecordings, takeStep } from "./step.js";
import { outOfPatience } from "./validation.js";
import { countLearned, disposeAll } from "./weights.js";

/** A minute; or the paper's ten, where a checkpoint takes half a gigabyte or more. */
function secondsBetweenCheckpoints({ model }: Objective, { preset }: Settings): number {
  return preset === "tiny" && countLearned(model) < 40e6 ? 60 : 600;
}

const NEW_EPOCH = { batches: 0, tokens: 0, lossSum: 0, seconds: 0 };

/** Takes a model from its first step, or from a checkpoint, to the end of its run. */
export class Trainer {
  readonly #optimizer: RunOptimizer;
  readonly #losses = new PendingLosses();
  readonly #profiler = new Profiler();
  /** The batches in a step, on all ranks together. */
  readonly #round: number;
  /** It depends on the length of the run, which is known once that starts. */
  #schedule: Schedule = () => 0;
  #parallel: DataParallel | undefined;
  #history: EpochEvent[] = [];
  #current: Progress["current"] = { ...NEW_EPOCH };
  #saved = { step: 0, at: 0 };

  /** Only rank 0 has a `writer`. The other ranks take their state from it as the run starts. */
  constructor(
    readonly settings: Settings,
    readonly objective: Objective,
    readonly generator: RunGenerator,
    readonly writer?: RunWriter,
  ) {
    const model = objective.model.to(settings.device).train();
    this.#optimizer = new RunOptimizer(model, objective.recipe, (step) => this.#schedule(step));
    this.#round = settings.accumulate * world().size;
  }

  /** Takes up, and takes over, all of a checkpoint but its weights. */
  restore(checkpoint: Checkpoint & { path: string }): void {
    const { progress, tensors, path } = checkpoint;
    try {
      this.#optimizer.loadStateDict(tensors.optimizer);
    } catch (cause) {
      throw new Error(
        `cannot load ${path}: it is not of the optimiser that run.json names: ${(cause as Error).message}`,
        { cause },
      );
    }
    disposeAll(tensors.optimizer);
    this.writer?.restore(checkpoint);
    this.#resume(progress);
  }

  /** Trains to the end, saves the model, and returns what each epoch reported. */
  async run(): Promise<EpochEvent[]> {
    const { settings, writer } = this;
    const { recipe } = this.objective;
    if (world().connected) this.#followRankZero();
    const steps = this.#lastStep();
    const warmup = typeof recipe.warmup === "number" ? recipe.warmup : recipe.warmup(steps);
    this.#schedule = scheduleOf(recipe, warmup, steps);
    await together(() => settings.signal?.throwIfAborted());
    await together(() => writer?.begin(this.#optimizer.steps, steps, warmup));
    this.#saved = { step: this.#optimizer.steps, at: performance.now() };
    try {
      while (this.#epoch <= recipe.epochs && !outOfPatience(this.#history, recipe.epochs, settings.patience)) {
        await this.#trainEpoch();
        await this.#endEpoch();
      }
    } finally {
      disposeRecordings(this.#optimizer);
      disposeAll(this.#optimizer.stateDict());
      releaseMemory(settings.device); // saving needs room of its own
      if (writer && settings.profile) settings.onEvent?.({ type: "profile", profile: this.#profiler.report() });
    }
    await together(() => writer?.finish(this.#history, this.#optimizer.steps));
    return this.#history;
  }

  get #epoch(): number {
    return this.#history.length + 1;
  }

  get #progress(): Omit<Progress, "averaged"> {
    return {
      step: this.#optimizer.steps,
      history: this.#history,
      current: this.#current,
      rng: { ...this.generator.state },
    };
  }

  #resume({ history, current, rng }: Omit<Progress, "averaged">): void {
    [this.#history, this.#current, this.generator.state] = [history, current, rng];
  }

  #followRankZero(): void {
    this.#parallel = new DataParallel(this.objective.model);
    scope(() => {
      const state = this.#optimizer.stateDict();
      for (const x of state.values()) broadcast(x);
      this.#optimizer.loadStateDict(state);
    });
    synchronize();
    this.#resume(share(this.#progress));
  }

  /** Counted on from here, since the steps so far may have been taken by another number of ranks. */
  #lastStep(): number {
    let step = this.#optimizer.steps;
    for (
      let epoch = this.#epoch, done = this.#current.batches;
      epoch <= this.objective.recipe.epochs;
      epoch++, done = 0
    ) {
      step += Math.ceil((this.objective.plan(epoch).length - done) / this.#round);
    }
    return step;
  }

  async #trainEpoch(): Promise<void> {
    const { checkpointEvery = secondsBetweenCheckpoints(this.objective, this.settings), signal } = this.settings;
    const { rank, size } = world();
    const [plan, current] = [this.objective.plan(this.#epoch), this.#current];
    const begun = performance.now() - 1000 * current.seconds;
    while (current.batches < plan.length) {
      const [due] = allGather(signal?.aborted || performance.now() - this.#saved.at >= 1000 * checkpointEvery);
      if (due.some(Boolean)) await this.#checkpoint();
      const round = plan.slice(current.batches, current.batches + this.#round);
      await this.#step(round.filter((_, i) => i % size === rank));
      current.batches += round.length;
      await setImmediate(); // lets timers, signals and the terminal have their turn
      if (current.batches === plan.length) await this.#readLosses();
      current.seconds = (performance.now() - begun) / 1000;
    }
  }

  /** `plan` is this rank's share of a round. In an epoch's last round it may be empty. */
  async #step(plan: Int32Array[]): Promise<void> {
    const { objective, generator } = this;
    const { dtype, clipNorm } = objective.recipe;
    let count = 0;
    const update = (): Tensor => {
      const loss = objective.loss(plan);
      count = countOf(loss);
      return takeStep(objective.model, this.#optimizer, loss, { clipNorm, parallel: this.#parallel });
    };
    const take = (): Tensor => generator.use(() => autocast(dtype, () => scope(update)));
    const done = this.settings.profile ? this.#profiler.run(take) : take();

    const [counts, calls, due] = allGather(count, generator.state.calls, this.#losses.due);
    // A rank with fewer batches has drawn less. One state must stand for them all in a checkpoint.
    generator.state.calls = Math.max(...calls);
    const [step, epoch, tokens] = [this.#optimizer.steps, this.#epoch, counts.reduce((sum, n) => sum + n)];
    this.#losses.add(done, (loss) => {
      this.#current.lossSum += checkLoss(loss, `at step ${step}, in epoch ${epoch}`) * tokens;
      this.#current.tokens += tokens;
      this.writer?.report({ type: "step", step, epoch, loss, lr: this.#schedule(step), tokens });
    });
    if (due.some(Boolean)) await this.#readLosses();
  }

  #readLosses(): Promise<void> {
    return together(() => this.#losses.read());
  }

  async #endEpoch(): Promise<void> {
    const [epoch, step, { lossSum, tokens, seconds }] = [this.#epoch, this.#optimizer.steps, this.#current];
    const event: EpochEvent = { type: "epoch", epoch, step, loss: lossSum / tokens, tokens, seconds };
    await together(() => this.writer?.endEpoch(event, this.#history));
    this.#history.push(share(event));
    this.#current = { ...NEW_EPOCH };
  }

  /** Saves, and stops if any rank's signal says so. Called only just before a step, so a step's number names a state. */
  async #checkpoint(): Promise<void> {
    const step = this.#optimizer.steps;
    if (step !== this.#saved.step) {
      await this.#readLosses();
      await together(() => this.writer?.checkpoint(this.#progress, this.#optimizer.stateDict()));
      this.#saved = { step, at: performance.now() };
    }
    await together(() => this.settings.signal?.throwIfAborted());
  }
}
