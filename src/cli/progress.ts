// What `heed train` shows on standard error: a bar on a terminal, and a line now and then in a log.
import { hostname } from "node:os";
import { SingleBar } from "cli-progress";
import type { EpochEvent, Scores, StartEvent, StepEvent, TrainingEvent } from "../train/events.js";

const number = (n: number): string => Math.round(n).toLocaleString("en-US");

/** Such as "3 min 20 s". */
export function duration(seconds: number): string {
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  return whole < 3600
    ? `${Math.floor(whole / 60)} min ${whole % 60} s`
    : `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

/** Such as "loss 2.310 and BLEU 31.20". */
export function describeScores({ validLoss = Number.NaN, validBleu, validAccuracy }: Partial<Scores>): string {
  const loss = `loss ${validLoss.toFixed(3)}`;
  if (validBleu !== undefined) return `${loss} and BLEU ${validBleu.toFixed(2)}`;
  if (validAccuracy !== undefined) return `${loss} and accuracy ${(100 * validAccuracy).toFixed(1)}%`;
  return `${loss} and perplexity ${Math.exp(validLoss).toFixed(2)}`;
}

const SECONDS_BETWEEN_LOG_LINES = 15;

/** Shows a run's events as they come. */
export class Progress {
  readonly #bar = new SingleBar({
    format: "epoch {epoch} [{bar}] {percentage}% | {status}",
    barsize: 16,
    clearOnComplete: true,
    linewrap: true,
  });
  #run = { epochs: 0, steps: 0, first: 0, started: 0, counting: "" };
  #tokens = 0;
  #loss: number | undefined;
  #running = false;
  #loggedAt = 0;

  constructor(readonly ranks = 1) {}

  show(event: TrainingEvent): void {
    if (event.type === "start") this.#start(event);
    if (event.type === "step") this.#step(event);
    if (event.type === "epoch") this.#epoch(event);
  }

  stop(): void {
    if (this.#running) this.#bar.stop();
    this.#running = false;
  }

  #start(event: StartEvent): void {
    const { pairs, examples, counting, skipped, vocab, parameters, epochs, steps, step, warmup, notes, before } = event;
    const where = this.ranks > 1 ? ` on ${this.ranks} ranks` : "";
    console.error(
      `${number(pairs)} ${examples}, ${number(vocab)} tokens in the vocabulary, ${number(parameters)} parameters, ${number(steps)} steps${where}`,
    );
    if (skipped.blank + skipped.tooLong > 0) {
      console.error(
        `Skipped: ${number(skipped.blank)} blank ${examples}, ${number(skipped.tooLong)} over --max-length`,
      );
    }
    for (const note of notes) console.error(note);
    if (before) console.error(`Before the first step: validation ${describeScores(before)}`);
    if (steps < warmup) {
      console.error(
        `Warning: the run ends before its ${number(warmup)} steps of warm-up do. Raise --epochs, or lower --warmup or --batch-tokens.`,
      );
    }
    // Ctrl-C goes to mpirun, which kills the ranks before they can save.
    if (this.ranks > 1) console.error(`To stop with a checkpoint, run \`kill ${process.pid}\` on ${hostname()}`);
    if (step > 0) console.error(`Resuming after step ${number(step)}`);
    this.#run = { epochs, steps, first: step, started: performance.now(), counting };
  }

  #step({ epoch, step, tokens, loss }: StepEvent): void {
    const { epochs, steps, first, started, counting } = this.#run;
    const seconds = (performance.now() - started) / 1000;
    this.#tokens += tokens;
    this.#loss = 0.9 * (this.#loss ?? loss) + 0.1 * loss;
    const left = duration((seconds / (step - first)) * (steps - step));
    const status = `${number(this.#tokens / seconds)} ${counting}/s | loss ${this.#loss.toFixed(3)} | ${left} left`;
    const shown = { epoch: `${epoch}/${epochs}`, status };
    if (process.stderr.isTTY) {
      if (this.#running) this.#bar.update(step, shown);
      else this.#bar.start(steps, step, shown);
      this.#running = true;
    } else if (seconds >= this.#loggedAt + SECONDS_BETWEEN_LOG_LINES) {
      console.error(`epoch ${shown.epoch}, step ${number(step)}/${number(steps)} | ${status}`);
      this.#loggedAt = seconds;
    }
  }

  #epoch({ epoch, loss, tokens, seconds, ...scores }: EpochEvent): void {
    this.stop();
    const valid = scores.validLoss === undefined ? "" : `, validation ${describeScores(scores)}`;
    console.error(
      `epoch ${epoch}: loss ${loss.toFixed(3)}${valid}, ${number(tokens / seconds)} ${this.#run.counting}/s, ${duration(seconds)}`,
    );
  }
}
