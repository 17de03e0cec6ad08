import { stack } from "../ops/index.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";

/** Often enough for a progress bar, and seldom enough that a GPU's queue of work is hardly ever drained. */
const MILLISECONDS_BETWEEN_READS = 250;

/** Returns a loss that is finite, and otherwise ends the run. */
export function checkLoss(loss: number, when: string): number {
  if (Number.isFinite(loss)) return loss;
  throw new Error(`the loss became ${loss} ${when}: try a lower --lr, a longer --warmup or --clip-norm`);
}

/** Holds the losses of recent steps where they were computed, and reads them together, so that no step has to wait. */
export class PendingLosses {
  #pending: { loss: Tensor; use: (loss: number) => void }[] = [];
  #readAt = performance.now();

  /** Takes `loss` over. `use` gets its value later, in the order of these calls. */
  add(loss: Tensor, use: (loss: number) => void): void {
    this.#pending.push({ loss, use });
  }

  /** Whether it is time to `read`. */
  get due(): boolean {
    return performance.now() - this.#readAt >= MILLISECONDS_BETWEEN_READS;
  }

  /** Waits for the losses so far. */
  read(): void {
    const pending = this.#pending.splice(0);
    const values = pending.length > 0 ? scope(() => stack(pending.map(({ loss }) => loss)).data()) : [];
    for (const { loss } of pending) loss.dispose();
    for (const [i, { use }] of pending.entries()) use(values[i]);
    this.#readAt = performance.now();
  }
}
