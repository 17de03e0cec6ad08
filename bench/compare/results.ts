// What the comparison has found so far. It is saved after each run, so that the same command can go on from there.
import { z } from "zod";

/** An optimiser and its peak rate. */
const Candidate = z.object({ optimizer: z.enum(["adam", "muon"]), lr: z.number() });
export type Candidate = z.infer<typeof Candidate>;

/** A short run with one candidate. One that diverged has no loss. */
export const Trial = Candidate.extend({ steps: z.number(), validLoss: z.number().nullable() });
export type Trial = z.infer<typeof Trial>;

/** A long run. Its seconds are those of the CPU. */
export const Outcome = Candidate.extend({
  machine: z.string(),
  parameters: z.number(),
  steps: z.number(),
  tokens: z.number(),
  seconds: z.number(),
  /** One for each way of decoding. */
  decodings: z.array(
    z.object({
      rounds: z.number().optional(),
      sentencesPerSecond: z.number(),
      bleu: z.number(),
      byLength: z.array(z.object({ words: z.string(), sentences: z.number(), bleu: z.number() })),
    }),
  ),
});
export type Outcome = z.infer<typeof Outcome>;

export const Comparison = z.object({
  formatVersion: z.literal(1),
  /** Runs that differ in any of these cannot share a table. `corpus` is a digest of its files. */
  setup: z.object({ minutes: z.number(), trialMinutes: z.number(), corpus: z.string() }),
  models: z.record(z.string(), z.object({ trials: z.array(Trial), outcome: Outcome.optional() })),
});
export type Comparison = z.infer<typeof Comparison>;

/** The trial with the lowest loss. Of equals, the first. */
export function bestOf(trials: readonly Trial[]): Trial {
  return trials.reduce((best, trial) => ((trial.validLoss ?? Infinity) < (best.validLoss ?? Infinity) ? trial : best));
}

/**
 * Each optimiser is tried at its `usual` rate. The better one goes on to twice that, and then to one more factor of two
 * beyond whichever of its rates did better.
 */
export function nextCandidate(trials: readonly Trial[], usual: readonly Candidate[]): Candidate | undefined {
  if (trials.length < usual.length) return usual[trials.length];
  const first = bestOf(trials.slice(0, usual.length));
  const [doubled, last] = trials.slice(usual.length);
  const factor = !doubled ? 2 : bestOf([first, doubled]) === first ? 1 / 2 : 4;
  return last ? undefined : { optimizer: first.optimizer, lr: factor * first.lr };
}
