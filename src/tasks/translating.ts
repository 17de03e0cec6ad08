// Translation through a batcher: what an AsyncTranslator's thread and `heed translate` run.
import { forInference } from "../nn/pack.js";
import { findModel, isPretrained } from "../pretrained/find.js";
import type { Batcher } from "./batcher.js";
import type { Caller, ModelOptions } from "./protocol.js";
import type { Search } from "./searching.js";
import { type Engine, type TranslateOptions, type Translation, TranslationCall } from "./translation.js";

/** Each kind of model imports only what it needs. */
async function openEngine(name: string, { revision, onProgress, signal, ...options }: ModelOptions): Promise<Engine> {
  const directory = await findModel(name, { revision, onProgress, signal });
  if (await isPretrained(directory)) {
    const { loadForTask } = await import("./reading.js");
    const { pretrainedEngine } = await import("./pretrained-translation.js");
    return pretrainedEngine(name, await loadForTask(directory, { ...options, onProgress, signal }));
  }
  const { Translator } = await import("./translator.js");
  const { TransformerModel } = await import("../models/transformer.js");
  const translator = await Translator.load(directory, options);
  if (translator.model instanceof TransformerModel) translator.model.seal();
  return {
    method: (...args) => translator.method(...args),
    sources: async (texts) => texts.map((text) => translator.source(text)),
    texts: async (translations) => translations.map((ids) => translator.tokenizer.decode(ids)),
  };
}

export interface Translating {
  /** Each list has one entry. */
  translate(lines: readonly string[], options: TranslateOptions, caller?: Caller): Promise<Translation[][]>;
  nBest(lines: readonly string[], n: number, options: TranslateOptions, caller?: Caller): Promise<Translation[][]>;
}

export async function load(name: string, options: ModelOptions, batcher: Batcher): Promise<Translating> {
  const engine = await openEngine(name, forInference(options));

  async function lists(
    op: string,
    ...[lines, n, options, caller]: Parameters<Translating["nBest"]>
  ): Promise<Translation[][]> {
    const call = new TranslationCall(op, lines, n, options, engine.method);
    async function prepare(window: string[]): Promise<Search[]> {
      const parts = call.read(window);
      const texts = parts.map(({ text }) => text);
      return (await engine.sources(texts, options)).flatMap((ids, i) => call.searchesFor(parts[i], ids));
    }
    await batcher.run(call.method.work, lines, prepare, caller?.signal);
    return call.lists(await engine.texts(call.found()));
  }
  return {
    translate: (lines, ...rest) => lists("translate", lines, 1, ...rest),
    nBest: (...args) => lists("nBest", ...args),
  };
}
