// Trying a model on held-out data, and choosing among epochs by the results.
import { setImmediate } from "node:timers/promises";
import { autocast, noGrad } from "../autograd/mode.js";
import { scope } from "../tensor/scope.js";
import type { EpochEvent } from "./events.js";
import type { Recipe } from "./recipe.js";

/** The mean loss of all that the batches count. Timers and signals have their turn between batches. */
export async function meanLoss(
  plan: readonly Int32Array[],
  dtype: Recipe["dtype"],
  lossOf: (batch: Int32Array) => { sum: number; count: number },
): Promise<number> {
  let [total, counted] = [0, 0];
  for (const batch of plan) {
    const { sum, count } = autocast(dtype, () => noGrad(() => scope(() => lossOf(batch))));
    [total, counted] = [total + sum, counted + count];
    await setImmediate();
  }
  return total / counted;
}

/** The epoch with the highest BLEU or accuracy. Between equals, and where there is neither, the lower loss decides. */
export function bestEpoch(history: readonly EpochEvent[]): number | undefined {
  const score = ({ validBleu, validAccuracy }: EpochEvent): number => validBleu ?? validAccuracy ?? 0;
  const validated = history.filter(({ validLoss }) => validLoss !== undefined);
  return validated.sort((a, b) => score(b) - score(a) || Number(a.validLoss) - Number(b.validLoss))[0]?.epoch;
}

/** Whether a run should end before the last of its `epochs`, because `patience` have passed since its best. */
export function outOfPatience(history: readonly EpochEvent[], epochs: number, patience = Infinity): boolean {
  return history.length < epochs && history.length - (bestEpoch(history) ?? Infinity) >= patience;
}
