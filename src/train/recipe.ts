// How a model is trained: the rates, the optimiser, the batches. An objective proposes, and the options overrule.
import type { Device } from "../native/devices.js";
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
  "dtype",
  "tokenize",
] as const;

/** Those that have been decided, by the options or by the run that is being resumed. */
export type Choices = Pick<TrainOptions, (typeof KEPT)[number]>;

/** A recipe with nothing left open, but for a warm-up that follows the number of steps in the run. */
export interface Recipe
  extends Required<Omit<Choices, "warmup" | "dropout" | "tokenize">>,
    Pick<Choices, "dropout" | "tokenize"> {
  warmup: number | ((steps: number) => number);
  clipNorm?: number;
}

/** The parts of a recipe that are in `options`. */
export function choicesIn(options: object): Choices {
  return Object.fromEntries(Object.entries(options).filter(([key]) => (KEPT as readonly string[]).includes(key)));
}

/** The type of the activations, where nothing has chosen one. */
export function defaultType(device: Device): Recipe["dtype"] {
  return device === "cpu" && !fastBfloat16 ? "float32" : "bfloat16";
}

/** An objective's own recipe, with the `chosen` parts in their place. */
export function settleRecipe(own: Omit<Recipe, "dtype">, chosen: Choices, { device }: Settings): Recipe {
  const recipe = { dtype: defaultType(device), ...own, ...chosen };
  // Early weights are so much worse than late ones that they spoil a mean.
  const most = chosen.average ? recipe.epochs : Math.ceil(recipe.epochs / 3);
  return { ...recipe, average: Math.min(recipe.average, most) };
}
