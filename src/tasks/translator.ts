import { checkBeam, type Hypothesis } from "../generate/beam.js";
import { tokenLimit } from "../generate/options.js";
import { complete, searchSteps } from "../generate/search.js";
import type { TransformerModel, TranslationModel } from "../models/index.js";
import { endsFor, SEARCH_TOKENS, type Stepwise, search, writesAtOnce } from "../models/search.js";
import { checkDevice, type Device } from "../native/devices.js";
import { loadModel } from "../pretrained/directory.js";
import { describe } from "../tensor/dtype.js";
import { checkCount, checkOptions } from "../tensor/options.js";
import { getRngState, manualSeed, rand, setRngState } from "../tensor/random.js";
import { scope } from "../tensor/scope.js";
import { SPECIAL_IDS, type Tokenizer } from "../text/index.js";
import { tidySource } from "../text/spacing.js";

/** Any of `temperature`, `topK` and `topP` replaces beam search with sampling. */
export interface TranslateOptions {
  /** How many hypotheses to keep; 1 is greedy. Default 5, or as many as `nBest` asks for. */
  beam?: number;
  /** See `beamSearch`. Default 0.6. */
  lengthPenalty?: number;
  /** What the logits are divided by. Default 1. */
  temperature?: number;
  /** Sample from only this many of the likeliest tokens. */
  topK?: number;
  /** Sample from only the fewest likeliest tokens that hold this share of the probability. */
  topP?: number;
  /** Decides this call's samples. Without it they follow `manualSeed`. */
  seed?: number;
  /** Only for a "nat" model, whose `beam` counts lengths: its passes of mask-and-predict. Default 1. */
  rounds?: number;
}

/** One entry of an n-best list. */
export interface Translation {
  text: string;
  /** Its log-probability over the length penalty. */
  score: number;
}

const KEYS = ["beam", "lengthPenalty", "temperature", "topK", "topP", "seed", "rounds"];

/** Far beyond any sentence. The time to translate a line grows with the square of its length. */
const MAX_LINE_TOKENS = 4096;

/** The longest n-best list. */
const MAX_LIST = 1000;

/** Thrown for a line that is too long to translate. */
export class LineTooLongError extends RangeError {
  /** @param line counted from 1 */
  constructor(
    readonly line: number,
    readonly tokens: number,
    readonly limit = MAX_LINE_TOKENS,
  ) {
    super(`line ${line} has ${tokens} tokens, and the limit is ${limit}: give one sentence a line`);
  }
}

/** A line that is not blank. */
interface Job {
  index: number;
  ids: number[];
}

/** Sentences of like length finish together, and waste little on padding. Each takes `rows` rows of a batch. */
function* batchesOf<T extends Job>(jobs: readonly T[], rows: number): Generator<T[]> {
  const sorted = jobs.toSorted((a, b) => b.ids.length - a.ids.length);
  while (sorted.length > 0) yield sorted.splice(0, Math.floor(SEARCH_TOKENS / rows / sorted[0].ids.length) || 1);
}

function withSeed<T>(seed: number | undefined, fn: () => T): T {
  if (seed === undefined) return fn();
  const before = getRngState();
  try {
    manualSeed(seed);
    return fn();
  } finally {
    setRngState(before);
  }
}

/** Refuses the options that mean nothing to this kind of model. */
function checkSuits(op: string, model: TranslationModel, options: TranslateOptions): void {
  if (!writesAtOnce(model)) {
    if (options.rounds !== undefined) throw new Error(`${op}: only a nat model takes rounds`);
  } else if ((options.temperature ?? options.topK ?? options.topP) !== undefined) {
    throw new Error(`${op}: a nat model writes all its tokens at once, so it cannot sample them one by one`);
  } else if (options.lengthPenalty !== undefined) {
    throw new Error(`${op}: a nat model predicts the length, so it takes no length penalty`);
  }
}

/** A trained model with its tokenizer: text in, text out. `Model` is what the caller takes the model to be. */
export class Translator<Model extends TranslationModel = TransformerModel> {
  private constructor(
    readonly model: Model,
    readonly tokenizer: Tokenizer,
  ) {}

  /** Opens a directory that `train` wrote. */
  static async load<Model extends TranslationModel = TransformerModel>(
    directory: string,
    options: { device?: Device } = {},
  ): Promise<Translator<Model>> {
    const { device = "cpu" } = checkOptions("Translator.load", options, ["device"]);
    checkDevice(device);
    const { model, tokenizer } = await loadModel(directory);
    return new Translator(model.to(device) as Model, tokenizer);
  }

  /** One line for each of `lines`, in the same order. A blank line gives an empty one. */
  translate(lines: readonly string[], options: TranslateOptions = {}): string[] {
    return this.#lists("translate", lines, 1, options).map(([best]) => best.text);
  }

  /**
   * A list for each line, best first: the `n` best of beam search, less any that spell the same text as a better one, or
   * `n` samples. A blank line gives one empty translation.
   */
  nBest(lines: readonly string[], n: number, options: TranslateOptions = {}): Translation[][] {
    if (checkCount("nBest", "n", n, 1) > MAX_LIST)
      throw new RangeError(`nBest: a list holds at most ${MAX_LIST}, not ${n}`);
    return this.#lists("nBest", lines, n, options);
  }

  #lists(op: string, lines: readonly string[], n: number, options: TranslateOptions): Translation[][] {
    const { beam, temperature, topK, topP, seed } = checkOptions(op, options, KEYS);
    checkSuits(op, this.model, options);
    const limit = Math.min(MAX_LINE_TOKENS, this.model.maxLength);
    const sampling = (temperature ?? topK ?? topP) !== undefined;
    if (sampling && beam !== undefined) throw new Error(`${op}: beam does not go with temperature, topK or topP`);
    if (seed !== undefined) checkCount(op, "seed", seed, 0);
    if (!Array.isArray(lines)) throw new TypeError(`${op}: expected an array of lines, got ${describe(lines)}`);
    const jobs = lines.flatMap((line, index): Job[] => {
      if (typeof line !== "string") throw new TypeError(`${op}: line ${index + 1} is ${describe(line)}, not text`);
      const ids = this.tokenizer.encode(tidySource(line));
      if (ids.length > limit) throw new LineTooLongError(index + 1, ids.length, limit);
      return ids.length === 0 ? [] : [{ index, ids: [...ids, SPECIAL_IDS.eos] }];
    });

    const lists = lines.map((): Translation[] => []);
    const found = sampling ? this.#sampled(op, jobs, n, options) : this.#searched(op, jobs, n, options);
    for (const [index, { ids, score }] of found) {
      // Byte tokens can spell a line break, which would shift every later line of a file.
      const text = this.tokenizer.decode(ids).replace(/[\r\n\0]/g, " ");
      if (sampling || lists[index].every((better) => better.text !== text)) lists[index].push({ text, score });
    }
    return lists.map((list) => (list.length > 0 ? list.sort((a, b) => b.score - a.score) : [{ text: "", score: 0 }]));
  }

  *#searched(op: string, jobs: Job[], n: number, options: TranslateOptions): Generator<[number, Hypothesis]> {
    const { beam = Math.max(5, n), lengthPenalty, rounds } = options;
    for (const batch of batchesOf(jobs, checkBeam(op, beam, n))) {
      const sources = batch.map(({ ids }) => ids);
      for (const [i, found] of search(this.model, sources, n, { beam, lengthPenalty, rounds }).entries()) {
        for (const hypothesis of found) yield [batch[i].index, hypothesis];
      }
    }
  }

  *#sampled(op: string, jobs: Job[], n: number, options: TranslateOptions): Generator<[number, Hypothesis]> {
    const { temperature, topK, topP, seed, lengthPenalty } = options;
    const model = this.model as TranslationModel as Stepwise;
    // Drawn in the order of the lines, so that the samples do not depend on how the lines fall into batches or calls.
    const uniformsFor = ({ ids }: Job): ArrayLike<number> => scope(() => rand([tokenLimit(ids)]).data());
    const copies = jobs.flatMap((job) => Array<Job>(n).fill(job));
    const draws = withSeed(seed, () => copies.map((job) => ({ ...job, uniforms: uniformsFor(job) })));
    for (const batch of batchesOf(draws, 1)) {
      const sources = batch.map(({ ids }) => ids);
      const uniform = (i: number, token: number): number => batch[i].uniforms[token];
      const settings = { temperature, topK, topP, lengthPenalty, ...endsFor(model) };
      const found = complete(searchSteps(op, model, sources, 1, settings, uniform));
      for (const [i, [hypothesis]] of found.entries()) yield [batch[i].index, hypothesis];
    }
  }
}
