// Marian, BART and T5 as translators.
import { readLanguages } from "../pretrained/languages.js";
import type { Pretrained } from "../pretrained/load.js";
import { decodingOf } from "./generation-config.js";
import { contextOf } from "./reading.js";
import { type Engine, onceVisible } from "./translation.js";

export async function pretrainedEngine(name: string, pretrained: Pretrained): Promise<Engine> {
  const { model, tokenizer } = pretrained;
  if (!model.encoderDecoder || model.head !== "language")
    throw new Error(`${name} cannot translate: that takes an encoder-decoder that writes text, such as Marian or T5`);
  const targetFor = await readLanguages(name, pretrained);
  const special = new Set(Object.values(tokenizer.special));
  // Ġ and Ċ are a space and a line break, in a vocabulary of bytes.
  const canEnd = onceVisible((id) => !special.has(id) && /[^\s▁ĠĊ]/.test(tokenizer.tokenOf(id) ?? ""));

  return {
    method(op, n, { to, rounds, beam, lengthPenalty, temperature, topK, topP, maxTokens }) {
      if (rounds !== undefined) throw new Error(`${op}: only a nat model takes rounds`);
      const choices = { beam, lengthPenalty, temperature, topK, topP, maxTokens, canEnd };
      const decoding = decodingOf(op, pretrained, n, choices, targetFor(op, to).settings);
      return { ...decoding, paragraphs: false, symbols: false, maxLength: contextOf(pretrained), marks: 0 };
    },
    async sources(texts, { to }) {
      const { prefix } = targetFor("translate", to);
      return (await tokenizer.encodeTexts(texts.map((text) => prefix + text))).map(({ ids }) => ids);
    },
    texts: async (rows) => (await tokenizer.decodeBatch(rows, { skipSpecial: true })).map((text) => text.trim()),
  };
}
