// Translation through a batcher: what an AsyncTranslator's thread and `heed translate` run.
import type { Batcher } from "./batcher.js";
import type { Search } from "./searching.js";
import type { ModelOptions } from "./thread.js";
import { type Method, type TranslateOptions, type Translation, TranslationCall } from "./translation.js";
import { Translator } from "./translator.js";
import type { Caller } from "./worker.js";

/** A model with its tokenizer. */
export interface Engine {
  method(op: string, n: number, options: TranslateOptions): Method;
  sources(texts: string[], options: TranslateOptions): Promise<number[][]>;
  texts(translations: number[][]): Promise<string[]>;
}

function engineOf(translator: Translator): Engine {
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
  const engine = engineOf(await Translator.load(name, { device: options.device }));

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
