// The objectives of a pretrained model: text to text, a classifier, or a language model. Each may train adapters alone.
import { createHash } from "node:crypto";
import { currentSet } from "../../io/file-set.js";
import { Dropout } from "../../nn/index.js";
import { ADAPTER_FILES } from "../../pretrained/adapter.js";
import { openCheckpoint } from "../../pretrained/checkpoint.js";
import { has } from "../../pretrained/folder.js";
import { addLora, type Pretrained } from "../../pretrained/index.js";
import { readLanguages } from "../../pretrained/languages.js";
import type { OpenedModel } from "../../pretrained/load.js";
import { adapterState, modelState, PRETRAINED_NAMES, writeAdapter, writePretrained } from "../../pretrained/save.js";
import { scope } from "../../tensor/scope.js";
import { bytesOf } from "../../tensor/transfer.js";
import { type Corpus, planBatches } from "../../text/index.js";
import { readingOptions } from "../data.js";
import type { Description } from "../events.js";
import { RunGenerator } from "../generator.js";
import type { Facts, FullObjective, Inputs, Objective, Setup } from "../objective.js";
import { badOption, OptionError, type Settings } from "../options.js";
import type { Choices } from "../recipe.js";
import { checkUnchanged } from "../translation.js";
import { BLOCK, type Encoder, encodeAnswers, encodeLabelled, encodePairs, encodePassages } from "./encode.js";
import { corpusOf, type Example, holdOut } from "./examples.js";
import { classesOf, type Rows, readLabelled, readPairs, readPassages } from "./files.js";
import { countIn, lossIn, scoresOn, tokenOf } from "./losses.js";
import { CLIP_NORM, recipeFor } from "./recipe.js";

/** The longest example by default, where a model reads more: memory grows with it. */
const MAX_LENGTH = 512;

interface Shared {
  corpus: Corpus;
  labels?: string[];
}

/** A file that has been read: for its digest, and to be encoded once the model is there. */
interface Unencoded extends Rows<unknown> {
  examples: Description["examples"];
  encode(encoder: Encoder, pretrained: Pretrained): Promise<Example[]>;
}

function digestOf(parts: Iterable<string | Uint8Array>): string {
  const hash = createHash("sha256");
  for (const part of parts) hash.update(part);
  return hash.digest("hex");
}

/** Fine-tuning a model that `transformers` saved. */
export class FineTuneSetup implements Setup<Pretrained, Shared> {
  readonly facts: Facts;
  readonly pretrained = true;
  readonly names = PRETRAINED_NAMES;
  /** What goes before each source of an encoder-decoder. */
  #prefix: string | undefined;
  /** A classifier's classes, once the training file has been read. */
  #labels: string[] | undefined;

  constructor(
    readonly settings: Settings,
    readonly base: OpenedModel,
  ) {
    const { kind, lora = null, to = null, maxLength = null, clipNorm = CLIP_NORM, labelSmoothing = 0 } = settings;
    checkUnchanged(settings);
    if ("wordDropout" in settings) throw badOption("wordDropout", "it is for a translator of heed's own");
    if (lora && base.adapted)
      throw badOption("lora", `${settings.fineTune} is an adapter itself: give the merged model`);
    this.facts = { data: kind, lora, to, maxLength, clipNorm, labelSmoothing };
  }

  async read(): Promise<Inputs<Pretrained, Shared>> {
    const { files, validFiles } = this.settings;
    const text = await this.#readFiles(files);
    const valid = validFiles && (await this.#readFiles(validFiles));
    // A file may gain blank lines, so the digest leaves out the lines' numbers.
    const digest = ({ rows }: Unencoded): string =>
      digestOf(rows.map((row) => JSON.stringify(row, (_, value) => (typeof value === "number" ? 0 : value))));
    return {
      digests: { text: digest(text), validText: valid ? digest(valid) : null, fineTune: digestOf(this.#baseBytes()) },
      prepare: async (chosen, generator, saved) => {
        const pretrained = saved ?? this.#build(generator);
        const notes = [...text.notes, ...(valid?.notes ?? [])];
        const [corpus, heldOut] = await this.#encode(pretrained, text, valid, notes);
        const counting = this.#labels ? "rows" : "tokens";
        const { size: pairs, skipped } = corpus;
        const description = {
          pairs,
          examples: text.examples,
          counting,
          skipped,
          vocab: pretrained.model.vocab,
          notes,
        } as const;
        return { description, ...this.#fullObjective(pretrained, corpus, heldOut, chosen) };
      },
    };
  }

  /** The model as it starts, with the weights of a checkpoint or of the finished run in their places. */
  async open(path: string): Promise<Pretrained> {
    const directory = currentSet(path);
    const checkpoint = await openCheckpoint(directory);
    const pretrained = this.#build(new RunGenerator(this.settings.seed));
    scope(() => {
      const stateOf = has(directory, ADAPTER_FILES.config) ? adapterState : modelState;
      for (const [name, x] of stateOf(pretrained.model)) scope(() => void x.assign(checkpoint.read(name)));
    });
    return pretrained;
  }

  async follow({ corpus, labels }: Shared, chosen: Choices, generator: RunGenerator): Promise<Objective> {
    this.#labels = labels;
    return this.#objective(this.#build(generator), corpus, chosen);
  }

  *#baseBytes(): Generator<string | Uint8Array> {
    const { checkpoint } = this.base;
    for (const name of checkpoint.names.toSorted()) yield* [name, ...scope(() => bytesOf(checkpoint.read(name)))];
  }

  async #readFiles(files: string[]): Promise<Unencoded> {
    const [{ kind }, options] = [this.settings, readingOptions(this.settings)];
    if (kind === "labelled") {
      const rows = await readLabelled(files, options);
      const labels = this.#labels ?? this.#ordered(classesOf(rows));
      this.#labels = labels;
      return { ...rows, examples: "rows", encode: (encoder) => encodeLabelled(encoder, rows, labels) };
    }
    if (kind === "text") {
      const rows = await readPassages(files, options);
      const examples = rows.rows.every((row) => "messages" in row) ? "chats" : "blocks";
      return { ...rows, examples, encode: (encoder) => encodePassages(encoder, rows) };
    }
    const rows = await readPairs(files, options);
    const encode: Unencoded["encode"] = (encoder, { model }) =>
      (model.encoderDecoder ? encodePairs : encodeAnswers)(encoder, rows);
    return { ...rows, examples: "pairs", encode };
  }

  /** In the model's own order if it has just these classes, so that it keeps its head. */
  #ordered(labels: string[]): string[] {
    const own = Object.values(this.base.config.id2label ?? {});
    return own.length === labels.length && labels.every((label) => own.includes(label)) ? own : labels;
  }

  #build(generator: RunGenerator): Pretrained {
    const { kind, lora, fineTune } = this.settings;
    return generator.use(() => {
      const pretrained = this.base.build({ labels: this.#labels });
      const { model } = pretrained;
      if (kind !== "labelled" && (model.head !== "language" || (kind === "text" && model.encoderDecoder))) {
        const [is, instead] =
          model.head === "language" ? ["is an encoder-decoder", "pairs"] : ["writes no text", "labelled"];
        throw new OptionError((name) => `${name(kind)}: ${fineTune} ${is}, so it learns from ${name(instead)}`);
      }
      if (lora) addLora(model, { rank: lora });
      return pretrained;
    });
  }

  /** The prefix that `heed translate` would give. Where that needs a language and none is named, there is none. */
  async #prefixFor(pretrained: Pretrained, notes: string[]): Promise<string | undefined> {
    const { to, fineTune = "" } = this.settings;
    if (!to && !pretrained.model.encoderDecoder) return undefined;
    const targetFor = await readLanguages(fineTune, pretrained);
    try {
      return targetFor("train", to).prefix;
    } catch (error) {
      if (to)
        throw badOption(
          "to",
          (error as Error).message.replace(/^train: |(: name one with|, so it does not take) .*/g, ""),
        );
      notes.push("The sources get no prefix. To go on from a language that the model knows, pass --to");
      return "";
    }
  }

  /** The examples to train on and those that are held out. Those that are too long are counted, and never cut. */
  async #encode(
    pretrained: Pretrained,
    text: Unencoded,
    valid: Unencoded | undefined,
    notes: string[],
  ): Promise<Corpus[]> {
    const { model, tokenizer } = pretrained;
    const { maxLength: given = text.examples === "blocks" ? BLOCK : MAX_LENGTH, signal } = this.settings;
    const maxLength = Math.min(given, model.maxLength);
    const eos = tokenOf(pretrained, "eos_token_id") ?? tokenizer.special.eos ?? 0;
    this.#prefix = await this.#prefixFor(pretrained, notes);
    const encoder = { tokenizer, eos, prefix: this.#prefix ?? "", maxLength, holdsOut: !valid, signal };
    const usable = async (file: Unencoded): Promise<[Example[], Corpus["skipped"]]> => {
      const all = (await file.encode(encoder, pretrained)).filter(({ source }) => source.length > 0);
      const kept = all.filter(({ source, target }) => Math.max(source.length, target.length) <= maxLength);
      const skipped = { blank: file.blank, tooLong: all.length - kept.length };
      if (kept.length > 0) return [kept, skipped];
      throw new Error(
        `${file.name}: nothing to use: ${skipped.blank} are blank, and ${skipped.tooLong} have more than ${maxLength} tokens`,
      );
    };
    const [examples, skipped] = await usable(text);
    if (valid) {
      const [heldOut, left] = await usable(valid);
      if (left.tooLong > 0) notes.push(`${valid.name}: skipped ${left.tooLong} with more than ${maxLength} tokens`);
      return [corpusOf(examples, skipped), corpusOf(heldOut, left)];
    }
    const [kept, heldOut] = holdOut(examples, ({ target }) => (this.#labels ? target[0] : 0));
    if (heldOut.length === 0)
      throw new Error(`${text.name}: there is too little to hold a tenth out: give more, or a validation file`);
    notes.push(`Held out for validation: ${heldOut.length.toLocaleString("en-US")} more`);
    return [corpusOf(kept, skipped), corpusOf(heldOut, skipped)];
  }

  #objective(pretrained: Pretrained, corpus: Corpus, chosen: Choices): Objective {
    const { model } = pretrained;
    const { seed, labelSmoothing } = this.settings;
    const recipe = recipeFor(pretrained, corpus, chosen, this.settings);
    for (const module of recipe.dropout === undefined ? [] : model.namedModules().values()) {
      if (module instanceof Dropout) module.p = recipe.dropout as number;
      else if ("dropout" in module && typeof module.dropout === "number") module.dropout = recipe.dropout;
    }
    return {
      model,
      recipe,
      plan: (epoch) => planBatches(corpus, { batchTokens: recipe.batchTokens, seed, epoch }),
      loss: (plan) => ({
        batches: plan.map((input) => ({ input, count: countIn(corpus, input) })),
        mean: (indices: Int32Array) => lossIn(pretrained, corpus, indices, { labelSmoothing }),
      }),
    };
  }

  #fullObjective(
    pretrained: Pretrained,
    corpus: Corpus,
    heldOut: Corpus,
    chosen: Choices,
  ): Omit<FullObjective<Shared>, "description"> {
    const { lora } = this.settings;
    const objective = this.#objective(pretrained, corpus, chosen);
    return {
      ...objective,
      shared: { corpus, labels: this.#labels },
      validate: () => scoresOn(pretrained, heldOut, objective.recipe),
      save: (directory, final) =>
        lora && !final
          ? writeAdapter(directory, pretrained.model, this.#prefix)
          : writePretrained(directory, pretrained, this.#prefix),
    };
  }
}
