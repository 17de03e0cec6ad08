// How a model is trained: the rates, the optimiser, the batches. An objective proposes, and the options overrule.
import { fastBfloat16 } from "../native/runtime.js";
import type { Settings, TrainOptions } from "./options.js";

/** The parts of a recipe that a resumed run takes from its record, so that it goes on whatever the defaults become. */
export const KEPT = [
  "optimizer",
  "schedule",
  "lr",
  "warmup",
  "weightDecay",
  "epochs",
  "batchTokens",
  "average",
  "dropout",
  "wordDropout",
  "vocab",
  "dtype",
  "tokenize",
] as const;

/** Those that have been decided, by the options or by the run that is being resumed. */
export interface Choices extends Pick<TrainOptions, (typeof KEPT)[number]> {
  /** The format of that run, which decides the parts that have no option. */
  formatVersion?: number;
}

type Optional = "dropout" | "wordDropout" | "vocab" | "tokenize" | "formatVersion";

/** A recipe with nothing left open, but for a warm-up that follows the number of steps in the run. */
export interface Recipe extends Required<Omit<Choices, "warmup" | Optional>>, Pick<Choices, Optional> {
  warmup: number | ((steps: number) => number);
  clipNorm?: number;
  /** Muon's, if it is not the usual one. */
  momentum?: number;
}

/** Runs before format 3 keep the Muon that they had: its usual momentum and start, and no convolutions. */
export function hasFirstMuon({ formatVersion = Infinity }: Pick<Choices, "formatVersion">): boolean {
  return formatVersion < 3;
}

/** The parts of a recipe that are in `options`. */
export function choicesIn(options: object): Choices {
  return Object.fromEntries(Object.entries(options).filter(([key]) => (KEPT as readonly string[]).includes(key)));
}

/**
 * An objective's own recipe, with the `chosen` parts in their place. Activations are bfloat16 on a GPU; and on a CPU that
 * is faster so, for a model that `bearsBfloat16`, which is to say that it has been shown to learn as well.
 */
export function settleRecipe(
  own: Omit<Recipe, "dtype">,
  chosen: Choices,
  { device }: Settings,
  bearsBfloat16 = false,
): Recipe {
  const dtype = device !== "cpu" || (fastBfloat16 && bearsBfloat16) ? "bfloat16" : "float32";
  const recipe: Recipe = { dtype, ...own, ...chosen };
  // Early weights are so much worse than late ones that they spoil a mean.
  const most = chosen.average ? recipe.epochs : Math.ceil(recipe.epochs / 3);
  return { ...recipe, average: Math.min(recipe.average, most) };
}
