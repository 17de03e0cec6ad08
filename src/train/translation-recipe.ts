// The recipes of heed's own translators. Those of `tiny` with Muon were tuned on Multi30k's validation set.
import { noGrad } from "../autograd/mode.js";
import { FeedForward, MultiHeadAttention } from "../nn/index.js";
import { kindOf, type Model, type ModelOptions } from "../pretrained/directory.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Settings } from "./options.js";
import { type Choices, hasFirstMuon, type Recipe, settleRecipe } from "./recipe.js";

/** The paper's 100,000 steps of 25,000 tokens, and 300,000 for big, are about this many passes over its corpus. */
export const RECIPES = {
  tiny: { vocab: 10_000, epochs: 10, batchTokens: 1024, average: 3 },
  base: { vocab: 37_000, epochs: 18, batchTokens: 25_000, average: 5 },
  big: { vocab: 37_000, epochs: 54, batchTokens: 25_000, average: 20 },
};

const ADAM = { optimizer: "adam", schedule: "inverse-sqrt", weightDecay: 0 } as const;
/** A rate that falls to zero leaves nothing for a mean of epochs to gain. */
const MUON = { optimizer: "muon", schedule: "linear", weightDecay: 0.1, average: 1 } as const;
/** What `tiny` takes with Muon, whatever it starts from. */
export const TINY_MUON = { lr: 0.01, warmup: 100, batchTokens: 2048, momentum: 0.9 };

/** The bytes of text, on both sides together, from which `tiny` has its full recipe: a little less than Multi30k's. */
const FULL_CORPUS = 3_500_000;

/** A translator's recipe, with what it asks of a model that is trained from nothing. */
export interface TranslationRecipe extends Recipe {
  /** The most tokens to learn. */
  vocab: number;
  startsSmall?: boolean;
  lengthPenalty?: number;
}

/** What a new `tiny` takes with Muon. Less text gets fewer tokens, smaller batches, and more epochs with more noise. */
function fromNothing(bytes: number, chosen: Choices): Partial<Omit<TranslationRecipe, "warmup">> {
  const scale = Math.min(1, Math.sqrt(bytes / FULL_CORPUS));
  const epochs = Math.min(60, Math.round(RECIPES.tiny.epochs / scale));
  const repeats = chosen.epochs === undefined && epochs >= 20;
  // A short run has no time to learn its text by heart, and noise only slows it.
  const short = (chosen.epochs ?? epochs) < 8;
  return {
    vocab: Math.max(1000, Math.round(RECIPES.tiny.vocab * scale)),
    batchTokens: Math.max(512, Math.round(TINY_MUON.batchTokens * scale)),
    ...{ epochs, weightDecay: 0.2, startsSmall: true, lengthPenalty: 1 },
    ...(repeats ? { dropout: 0.25, wordDropout: 0.1 } : { dropout: 0.15, wordDropout: 0.05 }),
    ...(short && { weightDecay: MUON.weightDecay, wordDropout: 0 }),
  };
}

/** The recipe of the preset, the kind of model and the optimiser, for a corpus of so many `bytes`. */
export function translationRecipe(
  settings: Settings,
  { kind = "transformer", dropout, vocab }: ModelOptions,
  chosen: Choices,
  bytes: number,
): TranslationRecipe {
  const { preset, clipNorm, fineTune } = settings;
  const tiny = preset === "tiny";
  const { optimizer = tiny && kind === "transformer" ? "muon" : "adam" } = chosen;
  const tuned = tiny && optimizer === "muon" && !hasFirstMuon(chosen);
  const own = {
    ...{ ...RECIPES[preset], ...kindOf({ kind }).presets[preset].recipe, dropout, wordDropout: 0, vocab },
    ...(clipNorm && { clipNorm }),
    ...(optimizer === "muon" ? MUON : ADAM),
    ...(tuned && { ...TINY_MUON, ...(!fineTune && fromNothing(bytes, chosen)) }),
  };
  const warmup = tiny ? (steps: number) => Math.min(own.warmup, Math.ceil(steps / 5)) : own.warmup;
  return { ...own, ...settleRecipe({ ...own, warmup }, chosen, settings, kind === "transformer" && !fineTune) };
}

/** Shrinks the embedding and what each sublayer adds, so that a new model is nearly shallow, and learns much sooner. */
export function startSmall(model: Model): void {
  const shrink = (x: Tensor, factor: number): void => noGrad(() => scope(() => void x.assign(x.mul(factor))));
  shrink(model.embedding.weight, 0.5);
  for (const module of model.namedModules().values()) {
    if (module instanceof MultiHeadAttention) shrink(module.output.weight, 0.1);
    if (module instanceof FeedForward) shrink(module.outer.weight, 0.1);
  }
}
