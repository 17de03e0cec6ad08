// The objective of a translator of heed's own: from scratch, or from a model directory.
import { setImmediate } from "node:timers/promises";
import type { RunSizes } from "../models/kind.js";
import { SEARCH_TOKENS, search } from "../models/search.js";
import {
  createModel,
  digestModel,
  kindOf,
  type LoadedModel,
  loadModel,
  MODEL_FILES,
  MODEL_NAMES,
  type Model,
  type ModelName,
  type ModelOptions,
  saveModel,
} from "../pretrained/directory.js";
import { bleu, type Corpus, packBatch, planBatches } from "../text/index.js";
import { describeCorpus, digestsOf, encodeText, learnTokenizer, readingOptions, readText, surveyText } from "./data.js";
import type { Scores } from "./events.js";
import type { RunGenerator } from "./generator.js";
import type { Facts, FullObjective, Inputs, Objective, Setup } from "./objective.js";
import { badOption, OptionError, type Settings } from "./options.js";
import { type Choices, type Recipe, settleRecipe } from "./recipe.js";
import { pairLoss } from "./translation-step.js";
import { meanLoss } from "./validation.js";
import { disposeAll } from "./weights.js";

/** The paper's 100,000 steps of 25,000 tokens, and 300,000 for big, are about this many passes over its corpus. */
const RECIPES = {
  tiny: { vocab: 10_000, epochs: 10, batchTokens: 1024, average: 3 },
  base: { vocab: 37_000, epochs: 18, batchTokens: 25_000, average: 5 },
  big: { vocab: 37_000, epochs: 54, batchTokens: 25_000, average: 20 },
};

/** A rate that falls to zero leaves nothing for a mean of epochs to gain. */
const MUON = { optimizer: "muon", schedule: "linear", weightDecay: 0.1, average: 1 } as const;
const TINY_MUON = { lr: 0.01, warmup: 200, batchTokens: 2048 };
const TINY_MUON_DROPOUT = 0.15;
const ADAM = { optimizer: "adam", schedule: "inverse-sqrt", weightDecay: 0 } as const;

/** The options that only some models may take. */
const SIZES = ["dModel", "heads", "dFF", "hidden", "cell", "layers", "norm"] as const;

interface Shared {
  corpus: Corpus;
  options: ModelOptions;
}

const sentences = (ids: Int32Array, offsets: number[]): Int32Array[] =>
  offsets.slice(1).map((end, i) => ids.subarray(offsets[i], end));

/** The model that the options describe. Its `vocab` is an upper bound until the tokenizer is trained. */
function modelOf(settings: Settings, maxLength: number): ModelOptions {
  const { model: kind = "transformer", preset } = settings;
  if (!MODEL_NAMES.includes(kind)) throw badOption("model", `expected one of ${MODEL_NAMES.join(", ")}, got ${kind}`);
  const { sizes } = kindOf({ kind }).presets[preset];
  const foreign = SIZES.find((name) => name in settings && !(name in sizes));
  if (foreign) throw badOption(foreign, `the ${kind} model has no such size`);
  try {
    return {
      ...kindOf({ kind }).optionsOf({ ...RECIPES[preset], ...sizes, ...settings, maxLength } as RunSizes),
      kind,
    };
  } catch (error) {
    const message = (error as Error).message.replace(/^train: /, "");
    throw new OptionError((name) => message.replace(/^\w+(?=:)|\b[a-z]+[A-Z]\w+/g, name));
  }
}

/** Checks that the options ask for no other model than the one to fine-tune. */
export function checkUnchanged(settings: Settings, kind?: ModelName): void {
  const size = [...SIZES, "vocab"].find((name) => name in settings);
  if (size) throw new OptionError((name) => `${name(size)}: with ${name("fineTune")}, the model keeps its own`);
  if (settings.model && settings.model !== kind) {
    const stays = kind ?? "what it is";
    throw new OptionError(
      (name) => `${name("model")}: with ${name("fineTune")}, it stays ${stays}, got ${settings.model}`,
    );
  }
}

/** Learning to translate with a model of the registry and a vocabulary of heed's own. */
export class TranslationSetup implements Setup<LoadedModel, Shared> {
  readonly model: ModelOptions;
  readonly facts: Facts;
  readonly pretrained: boolean;
  readonly names = Object.values(MODEL_FILES);
  readonly open = loadModel;
  readonly #maxLength: number;
  readonly #labelSmoothing: number;

  /** `base` has the options of the model to fine-tune, of which only `dropout` can change. */
  constructor(
    readonly settings: Settings,
    base?: ModelOptions,
  ) {
    const { maxLength = 256, labelSmoothing = 0.1, patience, validFiles } = settings;
    if (patience && !validFiles) {
      throw new OptionError(
        (name) =>
          `${name("patience")}: needs ${name("validSource")} and ${name("validTarget")}, or ${name("validPairs")}`,
      );
    }
    const foreign = ["labelled", "text", "lora", "to"].find((name) => name in settings);
    if (foreign) throw new OptionError((name) => `${name(foreign)}: needs a pretrained model for ${name("fineTune")}`);
    if (base) checkUnchanged(settings, base.kind);
    this.pretrained = base !== undefined;
    this.#maxLength = Math.min(maxLength, base?.maxLength ?? Infinity);
    this.#labelSmoothing = labelSmoothing;
    this.model = base ?? modelOf(settings, maxLength);
    const { kind = "transformer", vocab } = this.model;
    const { dropout: _, ...sizes } = kindOf({ kind }).sizesOf(this.model);
    const { clipNorm = null } = this.recipe({});
    this.facts = {
      ...(kind !== "transformer" && { model: kind }),
      ...{ ...sizes, vocab, maxLength: this.#maxLength, clipNorm, labelSmoothing },
    };
  }

  /** The recipe of the preset, the kind of model and the optimiser. */
  recipe(chosen: Choices): Recipe {
    const { preset, clipNorm } = this.settings;
    const { kind = "transformer", dropout } = this.model;
    const tiny = preset === "tiny";
    const { optimizer = tiny && kind === "transformer" ? "muon" : "adam" } = chosen;
    const own = {
      ...{ ...RECIPES[preset], ...kindOf({ kind }).presets[preset].recipe, dropout, ...(clipNorm && { clipNorm }) },
      ...(optimizer === "muon" ? MUON : ADAM),
      ...(optimizer === "muon" && tiny && { ...TINY_MUON, dropout: this.pretrained ? dropout : TINY_MUON_DROPOUT }),
    };
    const warmup = tiny ? (steps: number) => Math.min(own.warmup, Math.ceil(steps / 5)) : own.warmup;
    return settleRecipe({ ...own, warmup }, chosen, this.settings, kind === "transformer" && !this.pretrained);
  }

  async read(literal: boolean): Promise<Inputs<LoadedModel, Shared>> {
    const { files, validFiles, fineTune } = this.settings;
    const text = await readText(files, readingOptions(this.settings, literal));
    const validText = validFiles && (await readText(validFiles, readingOptions(this.settings, literal)));
    return {
      digests: { ...digestsOf(text, validText), fineTune: fineTune ? await digestModel(fineTune) : null },
      prepare: async (chosen, generator, saved) => {
        const recipe = this.recipe(chosen);
        const from = saved ?? (fineTune ? await loadModel(fineTune) : undefined);
        const tokenizer = from?.tokenizer ?? learnTokenizer(text, this.model.vocab);
        const corpus = encodeText(tokenizer, text, this.#maxLength);
        const valid = validText && encodeText(tokenizer, validText, this.#maxLength);
        const options = { ...this.model, vocab: tokenizer.size, dropout: recipe.dropout ?? this.model.dropout };
        const model = generator.use(() => createModel(options));
        if (from) {
          model.loadStateDict(from.model.stateDict());
          disposeAll(from.model.namedParameters());
        }
        const learner = { model, tokenizer, options, trainedOn: surveyText(text, corpus, from?.trainedOn) };
        return {
          ...this.#objective(model, corpus, recipe),
          description: describeCorpus(corpus, tokenizer.size, [text, validText]),
          shared: { corpus, options },
          ...this.#keeping(learner, recipe, valid),
        };
      },
    };
  }

  async follow({ corpus, options }: Shared, chosen: Choices, generator: RunGenerator): Promise<Objective> {
    const model = generator.use(() => createModel(options));
    return this.#objective(model, corpus, this.recipe(chosen));
  }

  #objective(model: Model, corpus: Corpus, recipe: Recipe): Objective {
    const { batchTokens } = recipe;
    return {
      model,
      recipe,
      plan: (epoch) => planBatches(corpus, { batchTokens, seed: this.settings.seed, epoch }),
      loss: (plan) => {
        const batches = plan.map((indices) => packBatch(corpus, indices));
        return pairLoss(model, batches, { labelSmoothing: this.#labelSmoothing, batchTokens });
      },
    };
  }

  /** Made apart from `read`, whose text a closure would hold for the whole run. */
  #keeping(learner: LoadedModel, recipe: Recipe, valid?: Corpus): Pick<FullObjective, "save" | "validate"> {
    return {
      save: (directory) => saveModel(directory, learner.options, learner),
      validate: valid && (() => this.#validate(learner, recipe, valid)),
    };
  }

  /** The loss without label smoothing, and the BLEU of greedy translations. */
  async #validate(
    { model, tokenizer, trainedOn }: LoadedModel,
    { batchTokens, dtype, tokenize }: Recipe,
    corpus: Corpus,
  ): Promise<Scores> {
    const validLoss = await meanLoss(planBatches(corpus, { batchTokens }), dtype, (indices) => {
      const batch = packBatch(corpus, indices);
      return { sum: model.loss(batch, { reduction: "sum" }).item(), count: batch.labels.length };
    });
    const [translations, references]: string[][] = [[], []];
    for (const indices of planBatches(corpus, { batchTokens: SEARCH_TOKENS })) {
      const { source, sourceOffsets, labels, targetOffsets } = packBatch(corpus, indices);
      const options = { beam: 1, longestTarget: trainedOn?.longestTarget };
      const found = search(model, sentences(source, sourceOffsets), 1, options);
      translations.push(...found.map(([best]) => tokenizer.decode(best?.ids ?? [])));
      references.push(...sentences(labels, targetOffsets).map((ids) => tokenizer.decode(ids)));
      await setImmediate();
    }
    return { validLoss, validBleu: bleu(translations, references, { tokenize }).score };
  }
}
