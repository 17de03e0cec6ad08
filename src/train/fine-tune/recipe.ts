// The recipe for fine-tuning, which follows from the model, from what it learns, and from how much data there is.
import type { Pretrained } from "../../pretrained/index.js";
import type { Corpus } from "../../text/index.js";
import type { Settings } from "../options.js";
import { type Choices, type Recipe, settleRecipe } from "../recipe.js";

/** Peak rates. T5's weights are several times larger than other models', and so are its steps. */
const RATES = {
  classifier: { whole: 5e-5, lora: 1e-3 },
  t5: { whole: 3e-4, lora: 1e-3 },
  other: { whole: 5e-5, lora: 5e-4 },
};

/** The most tokens in a batch: a classifier has only one label for each row to learn from, and so needs more steps. */
const BATCH_TOKENS = { classifier: 512, other: 1024, least: 128 };

/** A small file gets smaller batches and then more epochs, until the run has about this many steps. */
const ENOUGH_STEPS = 150;
const EPOCHS = { usual: 3, most: 10 };

/** Gradients are scaled down to this norm. */
export const CLIP_NORM = 1;

/** AdamW, with a rate that rises for a tenth of the run and then falls to zero. */
export function recipeFor({ model, config }: Pretrained, corpus: Corpus, chosen: Choices, settings: Settings): Recipe {
  const classifies = model.head === "sequence";
  const tokens = Math.max(corpus.source.ids.length, corpus.target.ids.length);
  const fitting = Math.max(BATCH_TOKENS.least, Math.ceil((EPOCHS.usual * tokens) / ENOUGH_STEPS));
  const { batchTokens = Math.min(BATCH_TOKENS[classifies ? "classifier" : "other"], fitting) } = chosen;
  const batches = Math.min(corpus.size, Math.ceil(tokens / batchTokens));
  const own = {
    ...({ optimizer: "adam", schedule: "linear", weightDecay: 0.01, average: 1 } as const),
    lr: RATES[classifies ? "classifier" : config.model_type === "t5" ? "t5" : "other"][
      settings.lora ? "lora" : "whole"
    ],
    warmup: (steps: number) => Math.ceil(steps / 10),
    epochs: Math.min(EPOCHS.most, Math.max(EPOCHS.usual, Math.round(ENOUGH_STEPS / batches))),
    batchTokens,
    clipNorm: settings.clipNorm ?? CLIP_NORM,
  } as const;
  return settleRecipe(own, chosen, settings);
}
