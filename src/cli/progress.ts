// What `heed train` shows on standard error: a bar on a terminal, and a line now and then in a log.
import { SingleBar } from "cli-progress";
import type { EpochEvent, StartEvent, StepEvent, TrainingEvent } from "../translate/index.js";

const number = (n: number): string => Math.round(n).toLocaleString("en-US");

export function duration(seconds: number): string {
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  return whole < 3600
    ? `${Math.floor(whole / 60)} min ${whole % 60} s`
    : `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

export class Progress {
  readonly #bar = new SingleBar({
    format: "epoch {epoch} [{bar}] {percentage}% | {speed} tokens/s | loss {loss} | {left} left",
    barsize: 16,
    noTTYOutput: true,
    notTTYSchedule: 15_000,
    clearOnComplete: true,
    linewrap: true,
  });
  #run = { epochs: 0, steps: 0, started: 0 };
  #tokens = 0;
  #loss: number | undefined;
  #running = false;

  show(event: TrainingEvent): void {
    if (event.type === "start") this.#start(event);
    if (event.type === "step") this.#step(event);
    if (event.type === "epoch") this.#epoch(event);
  }

  stop(): void {
    if (this.#running) this.#bar.stop();
    this.#running = false;
  }

  #start({ pairs, skipped, vocab, parameters, epochs, steps, warmup }: StartEvent): void {
    console.error(
      `${number(pairs)} pairs, ${number(vocab)} tokens in the vocabulary, ${number(parameters)} parameters, ${number(steps)} steps`,
    );
    if (skipped.blank + skipped.tooLong > 0) {
      console.error(
        `Pairs skipped: ${number(skipped.blank)} with a blank side, ${number(skipped.tooLong)} over --max-length`,
      );
    }
    if (steps < warmup) {
      console.error(
        `Warning: the run ends before its ${number(warmup)} steps of warm-up do. Raise --epochs, or lower --warmup or --batch-tokens.`,
      );
    }
    this.#run = { epochs, steps, started: performance.now() };
  }

  #step({ epoch, step, tokens, loss }: StepEvent): void {
    const { epochs, steps, started } = this.#run;
    const seconds = (performance.now() - started) / 1000;
    this.#tokens += tokens;
    this.#loss = 0.9 * (this.#loss ?? loss) + 0.1 * loss;
    const shown = {
      epoch: `${epoch}/${epochs}`,
      speed: number(this.#tokens / seconds),
      loss: this.#loss.toFixed(3),
      left: duration((seconds / step) * (steps - step)),
    };
    if (this.#running) this.#bar.update(step, shown);
    else this.#bar.start(steps, step, shown);
    this.#running = true;
  }

  #epoch({ epoch, loss, validLoss, tokens, seconds }: EpochEvent): void {
    this.stop();
    const valid = validLoss === undefined ? "" : `, validation loss ${validLoss.toFixed(3)}`;
    console.error(
      `epoch ${epoch}: loss ${loss.toFixed(3)}${valid}, ${number(tokens / seconds)} tokens/s, ${duration(seconds)}`,
    );
  }
}
