// The training loop. Every rank runs it, and whatever could differ between them is settled together.
import { setImmediate } from "node:timers/promises";
import { autocast } from "../autograd/mode.js";
import { Profiler } from "../capture/profile.js";
import { gather, share, together } from "../distributed/agreement.js";
import { broadcast } from "../distributed/collectives.js";
import { DataParallel } from "../distributed/data-parallel.js";
import { world } from "../distributed/world.js";
import { synchronize } from "../native/launch.js";
import { inverseSqrt, type Optimizer, type Schedule } from "../optim/index.js";
import type { Model } from "../pretrained/directory.js";
import { getRngState, setRngState } from "../tensor/random.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { type Corpus, packBatch, planBatches } from "../text/index.js";
import type { Checkpoint, Progress } from "./checkpoint.js";
import type { EpochEvent } from "./events.js";
import type { Keeper } from "./keeper.js";
import { checkLoss, PendingLosses } from "./losses.js";
import type { Settings } from "./options.js";
import { accumulatedStep, disposeRecordings, paperAdam, tokensIn } from "./step.js";
import { outOfPatience } from "./validation.js";

const NEW_EPOCH = { batches: 0, tokens: 0, lossSum: 0, seconds: 0 };

/** Takes a model from its first step, or from a checkpoint, to the end of its run. */
export class Trainer {
  readonly #schedule: Schedule;
  readonly #optimizer: Optimizer;
  readonly #losses = new PendingLosses();
  readonly #profiler = new Profiler();
  /** The batches in a step, on all ranks together. */
  readonly #round: number;
  #parallel: DataParallel | undefined;
  #history: EpochEvent[] = [];
  #current: Progress["current"] = { ...NEW_EPOCH };
  #saved = { step: 0, at: 0 };

  /** Only rank 0 has a `keeper`. The other ranks take their state from it as the run starts. */
  constructor(
    readonly settings: Settings,
    readonly corpus: Corpus,
    readonly model: Model,
    readonly keeper?: Keeper,
  ) {
    this.#schedule = inverseSqrt({ peak: settings.lr, warmup: settings.warmup });
    this.#optimizer = paperAdam(model.to(settings.device).train(), this.#schedule);
    this.#round = settings.accumulate * world().size;
  }

  /** Takes up, and takes over, all of a checkpoint but its weights. */
  restore(checkpoint: Checkpoint): void {
    const { progress, tensors } = checkpoint;
    this.#optimizer.loadStateDict(tensors.optimizer);
    for (const x of tensors.optimizer.values()) x.dispose();
    this.keeper?.restore(checkpoint);
    this.#resume(progress);
  }

  /** Trains to the end, saves the model, and returns what each epoch reported. */
  async run(): Promise<EpochEvent[]> {
    const { settings, keeper } = this;
    if (world().connected) this.#followRankZero();
    await together(() => settings.signal?.throwIfAborted());
    await together(() => keeper?.begin(this.#optimizer.steps, this.#lastStep()));
    this.#saved = { step: this.#optimizer.steps, at: performance.now() };
    try {
      while (this.#history.length < settings.epochs && !outOfPatience(this.#history, settings)) {
        await this.#trainEpoch();
        await this.#endEpoch();
      }
    } finally {
      disposeRecordings(this.#optimizer);
      if (keeper && settings.profile) settings.onEvent?.({ type: "profile", profile: this.#profiler.report() });
    }
    await together(() => keeper?.finish(this.#history, this.#optimizer.steps));
    return this.#history;
  }

  get #epoch(): number {
    return this.#history.length + 1;
  }

  get #progress(): Omit<Progress, "averaged"> {
    return { step: this.#optimizer.steps, history: this.#history, current: this.#current, rng: getRngState() };
  }

  #resume({ history, current, rng }: Omit<Progress, "averaged">): void {
    [this.#history, this.#current] = [history, current];
    setRngState(rng);
  }

  #followRankZero(): void {
    this.#parallel = new DataParallel(this.model);
    scope(() => {
      const state = this.#optimizer.stateDict();
      for (const x of state.values()) broadcast(x);
      this.#optimizer.loadStateDict(state);
    });
    synchronize();
    this.#resume(share(this.#progress));
  }

  #plan(epoch: number): Int32Array[] {
    return planBatches(this.corpus, { batchTokens: this.settings.batchTokens, seed: this.settings.seed, epoch });
  }

  /** Counted on from here, since the steps so far may have been taken by another number of ranks. */
  #lastStep(): number {
    let step = this.#optimizer.steps;
    for (let epoch = this.#epoch, done = this.#current.batches; epoch <= this.settings.epochs; epoch++, done = 0) {
      step += Math.ceil((this.#plan(epoch).length - done) / this.#round);
    }
    return step;
  }

  async #trainEpoch(): Promise<void> {
    const { checkpointEvery, signal } = this.settings;
    const { rank, size } = world();
    const [plan, current] = [this.#plan(this.#epoch), this.#current];
    const begun = performance.now() - 1000 * current.seconds;
    while (current.batches < plan.length) {
      const [due] = gather(signal?.aborted || performance.now() - this.#saved.at >= 1000 * checkpointEvery);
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
    const { settings } = this;
    const batches = plan.map((indices) => packBatch(this.corpus, indices));
    const options = { ...settings, parallel: this.#parallel };
    const take = (): Tensor =>
      autocast(settings.dtype, () => accumulatedStep(this.model, this.#optimizer, batches, options));
    const done = settings.profile ? this.#profiler.run(take) : take();

    const rng = getRngState();
    const [counts, calls, due] = gather(tokensIn(batches), rng.calls, this.#losses.due);
    // A rank with fewer batches has drawn less. One state must stand for them all in a checkpoint.
    setRngState({ ...rng, calls: Math.max(...calls) });
    const [step, epoch, tokens] = [this.#optimizer.steps, this.#epoch, counts.reduce((sum, n) => sum + n)];
    this.#losses.add(done, (loss) => {
      this.#current.lossSum += checkLoss(loss, `at step ${step}, in epoch ${epoch}`) * tokens;
      this.#current.tokens += tokens;
      this.keeper?.report({ type: "step", step, epoch, loss, lr: this.#schedule(step), tokens });
    });
    if (due.some(Boolean)) await this.#readLosses();
  }

  #readLosses(): Promise<void> {
    return together(() => this.#losses.read());
  }

  async #endEpoch(): Promise<void> {
    const [epoch, step, { lossSum, tokens, seconds }] = [this.#epoch, this.#optimizer.steps, this.#current];
    const event: EpochEvent = { type: "epoch", epoch, step, loss: lossSum / tokens, tokens, seconds };
    await together(() => this.keeper?.endEpoch(event, this.#history));
    this.#history.push(share(event));
    this.#current = { ...NEW_EPOCH };
  }

  /** Saves, and stops if any rank's signal says so. Called only just before a step, so a step's number names a state. */
  async #checkpoint(): Promise<void> {
    const step = this.#optimizer.steps;
    if (step !== this.#saved.step) {
      await this.#readLosses();
      await together(() => this.keeper?.checkpoint(this.#progress, this.#optimizer.stateDict()));
      this.#saved = { step, at: performance.now() };
    }
    await together(() => this.settings.signal?.throwIfAborted());
  }
}
