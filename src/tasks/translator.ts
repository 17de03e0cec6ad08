import { checkOptions, refuseExtra } from "../checks/options.js";
import { checkBeam } from "../generate/beam.js";
import type { TransformerModel, TranslationModel } from "../models/index.js";
import type { NatSearchOptions } from "../models/nat.js";
import { type Stepwise, search, translationLimit, writesAtOnce } from "../models/search.js";
import { checkDevice, type Device } from "../native/devices.js";
import { checkWeightFormat, packWeights, type WeightFormat } from "../nn/pack.js";
import { loadModel, type SavedModel } from "../pretrained/directory.js";
import { isPretrained } from "../pretrained/find.js";
import { inKnownCase, isKnown } from "../text/casing.js";
import { isBlank, type TrainedOn } from "../text/sentences.js";
import { tidySource } from "../text/spacing.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { FIRST_BYTE_ID, RESERVED_TOKENS, SPECIAL_IDS } from "../text/vocabulary.js";
import { runAll, type Work } from "./batcher.js";
import { takeLimit } from "./inputs.js";
import { type Search, searchFor, searchWork } from "./searching.js";
import {
  MAX_SENTENCE_TOKENS,
  type Method,
  onceVisible,
  type TranslateOptions,
  type Translation,
  TranslationCall,
} from "./translation.js";

/** Refuses the options that mean nothing to this kind of model. */
function checkSuits(op: string, model: TranslationModel, options: TranslateOptions): void {
  if (options.to !== undefined)
    throw new Error(`${op}: this model has one target language, so it does not take the option "to"`);
  if (!writesAtOnce(model)) {
    if (options.rounds !== undefined) throw new Error(`${op}: only a nat model takes rounds`);
  } else if ((options.temperature ?? options.topK ?? options.topP) !== undefined) {
    throw new Error(`${op}: a nat model writes all its tokens at once, so it cannot sample them one by one`);
  } else if ((options.lengthPenalty ?? options.maxTokens) !== undefined) {
    throw new Error(`${op}: a nat model predicts the length, so it takes no length penalty and no limit on tokens`);
  }
}

/** For a directory that does not say what its model was trained on. */
function inferTraining(tokenizer: Tokenizer): Omit<TrainedOn, "paragraphs"> {
  const learned = Array.from({ length: tokenizer.size }, (_, id) => tokenizer.token(id)).slice(RESERVED_TOKENS.length);
  const merged = learned.filter((token) => [...token].length > 1);
  // In a vocabulary of prose, about one in a hundred has no letter.
  const symbols = merged.filter((token) => !/\p{L}/u.test(token)).length >= merged.length / 25;
  return { symbols, longestTarget: 256 }; // the default of --max-length
}

/** A trained model with its tokenizer: text in, text out. `Model` is what the caller takes the model to be. */
export class Translator<Model extends TranslationModel = TransformerModel> {
  readonly #trainedOn: Omit<TrainedOn, "paragraphs"> & Partial<TrainedOn>;
  readonly #lengthPenalty: number | undefined;
  readonly #canEnd: (ids: readonly number[]) => boolean;

  private constructor(
    readonly model: Model,
    readonly tokenizer: Tokenizer,
    { trainedOn, lengthPenalty }: Pick<SavedModel, "trainedOn" | "lengthPenalty">,
  ) {
    this.#lengthPenalty = lengthPenalty;
    this.#trainedOn = trainedOn ?? inferTraining(tokenizer);
    this.#canEnd = onceVisible((id) => id >= FIRST_BYTE_ID && !isBlank(tokenizer.decode([id])));
  }

  /** Opens a directory that `train` wrote. */
  static async load<Model extends TranslationModel = TransformerModel>(
    directory: string,
    options: { device?: Device; weights?: WeightFormat } = {},
  ): Promise<Translator<Model>> {
    refuseExtra("Translator.load", arguments, 2);
    const { device = "cpu" } = checkOptions("Translator.load", options, ["device", "weights"]);
    const weights = checkWeightFormat("Translator.load", options.weights, device);
    checkDevice(device);
    if (await isPretrained(directory))
      throw new Error(`Translator.load: ${directory} is a pretrained model, which AsyncTranslator runs`);
    const { model, tokenizer, ...known } = await loadModel(directory);
    return new Translator((weights ? packWeights(model, { weights }) : model.to(device)) as Model, tokenizer, known);
  }

  /** One line for each of `lines`, in the same order. A blank line gives an empty one. */
  translate(lines: readonly string[], options: TranslateOptions = {}): string[] {
    refuseExtra("Translator.translate", arguments, 2);
    return this.#lists("translate", lines, 1, options).map(([best]) => best.text);
  }

  /**
   * A list for each line, best first: the `n` best of beam search, less any that spell the same text as a better one, or
   * `n` samples. A blank line gives one empty translation.
   */
  nBest(lines: readonly string[], n: number, options: TranslateOptions = {}): Translation[][] {
    refuseExtra("Translator.nBest", arguments, 3);
    return this.#lists("nBest", lines, n, options);
  }

  #lists(op: string, lines: readonly string[], n: number, given: TranslateOptions): Translation[][] {
    const [options, report] = takeLimit(op, "line", given);
    const call = new TranslationCall(op, lines, n, options, (...args) => this.method(...args));
    const searches = call.read(lines).flatMap((part) => call.searchesFor(part, this.source(part.text)));
    runAll(call.method.work, searches);
    const lists = call.lists(call.found().map((ids) => this.tokenizer.decode(ids)));
    for (const [index, [best]] of lists.entries()) if (best.truncated) report(index);
    return lists;
  }

  /** @internal What the encoder reads. An invisible character that it never saw would only be noise. */
  source(text: string): number[] {
    const seen = text.replace(/\p{Default_Ignorable_Code_Point}/gu, (character) =>
      isKnown(this.tokenizer, character) ? character : "",
    );
    return [
      ...this.tokenizer.encode(inKnownCase(this.tokenizer, seen === text ? text : tidySource(seen))),
      SPECIAL_IDS.eos,
    ];
  }

  /** @internal */
  method(op: string, n: number, options: TranslateOptions): Method {
    const model: TranslationModel = this.model;
    checkSuits(op, model, options);
    const { lengthPenalty = this.#lengthPenalty, temperature, topK, topP, rounds, maxTokens } = options;
    const { paragraphs, symbols, longestTarget } = this.#trainedOn;
    const samples = (temperature ?? topK ?? topP) !== undefined;
    const beam = samples ? 1 : checkBeam(op, options.beam ?? Math.max(5, n), n);
    const { bos, eos } = SPECIAL_IDS;
    const settings = { beam, lengthPenalty, temperature, topK, topP, bos, eos, canEnd: this.#canEnd };
    return {
      ...{ samples, paragraphs, symbols, maxLength: Math.min(MAX_SENTENCE_TOKENS, model.maxLength), marks: 1 },
      work: writesAtOnce(model)
        ? atOnceWork(model, n, { beam, rounds, canEnd: this.#canEnd })
        : searchWork(op, model as Stepwise, samples ? 1 : n, settings),
      searchFor: (ids) => searchFor(ids, beam, translationLimit(model, ids, { longestTarget, maxTokens })),
    };
  }
}

function atOnceWork(model: TranslationModel, n: number, options: NatSearchOptions): Work<Search> {
  search(model, [], n, options);
  return {
    key: JSON.stringify([n, options]),
    run(jobs) {
      const sources = jobs.map(({ item }) => item.ids);
      for (const [i, found] of search(model, sources, n, options).entries()) jobs[i].item.found = found;
    },
  };
}
