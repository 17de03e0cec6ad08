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
import type { Choices, Recipe } from "./recipe.js";
import { RECIPES, startSmall, type TranslationRecipe, translationRecipe } from "./translation-recipe.js";
import { dropWords, pairLoss } from "./translation-step.js";
import { meanLoss } from "./validation.js";
import { disposeAll } from "./weights.js";

/** The options that only some models may take. */
const SIZES = ["dModel", "heads", "dFF", "hidden", "cell", "layers", "norm"] as const;

interface Shared {
  corpus: Corpus;
  options: ModelOptions;
  bytes: number;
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
    const { kind = "transformer" } = this.model;
    const { dropout: _, ...sizes } = kindOf({ kind }).sizesOf(this.model);
    const { clipNorm = null } = this.recipe({});
    this.facts = {
      ...(kind !== "transformer" && { model: kind }),
      ...{ ...sizes, maxLength: this.#maxLength, clipNorm, labelSmoothing },
    };
  }

  /** By default, for a large corpus. */
  recipe(chosen: Choices, bytes = Infinity): TranslationRecipe {
    return translationRecipe(this.settings, this.model, chosen, bytes);
  }

  async read(literal: boolean): Promise<Inputs<LoadedModel, Shared>> {
    const { files, validFiles, fineTune } = this.settings;
    const text = await readText(files, readingOptions(this.settings, literal));
    const validText = validFiles && (await readText(validFiles, readingOptions(this.settings, literal)));
    return {
      digests: { ...digestsOf(text, validText), fineTune: fineTune ? await digestModel(fineTune) : null },
      prepare: async (chosen, generator, saved) => {
        const bytes = text.source.bytes + text.target.bytes;
        const recipe = this.recipe(chosen, bytes);
        const from = saved ?? (fineTune ? await loadModel(fineTune) : undefined);
        const tokenizer = from?.tokenizer ?? learnTokenizer(text, recipe.vocab);
        const corpus = encodeText(tokenizer, text, this.#maxLength);
        const valid = validText && encodeText(tokenizer, validText, this.#maxLength);
        const options = { ...this.model, vocab: tokenizer.size, dropout: recipe.dropout ?? this.model.dropout };
        const model = generator.use(() => createModel(options));
        if (from) {
          model.loadStateDict(from.model.stateDict());
          disposeAll(from.model.namedParameters());
        } else if (recipe.startsSmall) startSmall(model);
        const trainedOn = surveyText(text, corpus, from?.trainedOn);
        const learner = { model, tokenizer, options, trainedOn, lengthPenalty: (from ?? recipe).lengthPenalty };
        return {
          ...this.#objective(model, corpus, recipe),
          description: describeCorpus(corpus, tokenizer.size, [text, validText]),
          shared: { corpus, options, bytes },
          ...this.#keeping(learner, recipe, valid),
        };
      },
    };
  }

  async follow({ corpus, options, bytes }: Shared, chosen: Choices, generator: RunGenerator): Promise<Objective> {
    const model = generator.use(() => createModel(options));
    return this.#objective(model, corpus, this.recipe(chosen, bytes));
  }

  #objective(model: Model, corpus: Corpus, recipe: Recipe): Objective {
    const { batchTokens, wordDropout = 0 } = recipe;
    return {
      model,
      recipe,
      plan: (epoch) => planBatches(corpus, { batchTokens, seed: this.settings.seed, epoch }),
      loss: (plan) => {
        const batches = plan.map((indices) => dropWords(packBatch(corpus, indices), model.training ? wordDropout : 0));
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
