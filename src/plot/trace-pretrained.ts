// The attention of a pretrained model: an encoder, a decoder or both.

import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { PretrainedModel } from "../models/pretrained.js";
import type { Pretrained } from "../pretrained/load.js";
import { runAll } from "../tasks/batcher.js";
import { decodingOf } from "../tasks/generation-config.js";
import { pretrainedEngine } from "../tasks/pretrained-translation.js";
import { dealer } from "../tasks/searching.js";
import { tensor } from "../tensor/create.js";
import type { Tensor } from "../tensor/tensor.js";
import { type AttentionTrace, checkText, checkTokens, MAX_TOKENS, watch } from "./trace.js";

const OP = "tracePretrained";

/**
 * The attention of what `loadPretrained` gave on a sentence. An encoder-decoder also reads `target`, by default its own
 * output, in the language `to` if it has several.
 */
export async function tracePretrained(
  pretrained: Pretrained,
  sentence: string,
  options: { target?: string; to?: string } = {},
): Promise<AttentionTrace> {
  refuseExtra("tracePretrained", arguments, 3);
  const { target, to } = checkOptions(OP, options, ["target", "to"]);
  if (!(pretrained?.model instanceof PretrainedModel))
    throw new TypeError(`${OP}: expected what loadPretrained gives, got ${describe(pretrained)}`);
  const { model, tokenizer, directory } = pretrained;
  const limit = Math.min(MAX_TOKENS, model.maxLength);
  const spell = (ids: number[]): string[] => ids.map((id) => tokenizer.tokenOf(id) ?? `<${id}>`);
  const row = (ids: number[]): Tensor => tensor([ids], { dtype: "int32", device: model.device });
  async function encode(name: string, text: string): Promise<number[]> {
    return (await tokenizer.encodeTexts([checkText(OP, name, text)], { target: name === "target" }))[0].ids;
  }

  // With no language named, T5 reads a prompt that has its own prefix.
  const engine =
    (to ?? tokenizer.languages[0]) === undefined ? undefined : await pretrainedEngine(directory, pretrained);
  const plain = await encode("sentence", sentence);
  const source = checkTokens(OP, "sentence", engine ? (await engine.sources([sentence], { to }))[0] : plain, limit);
  const tokens = spell(source);
  if (!model.encoderDecoder || model.head !== "language") {
    if (target !== undefined) throw new Error(`${OP}: only an encoder-decoder that writes text takes a target`);
    const unused = model.encoderDecoder && model.head === "none";
    const weights = watch(model, () => model.hidden(row(source), { target: unused ? row(source) : undefined }));
    if (model.encoder) return { source: tokens, target: [], encoder: weights.encoder, decoder: [], cross: [] };
    return { source: [], target: tokens, read: tokens, ...weights };
  }

  const choices = { maxTokens: limit - 1 };
  const decoding = decodingOf(OP, pretrained, 1, choices);
  function write(): number[] {
    const { work, searchFor, samples } = engine?.method(OP, 1, { ...choices, to }) ?? decoding;
    const search = searchFor(source);
    runAll(work, [samples ? dealer(OP, undefined)(search) : search]);
    return search.found[0].ids.concat(tokenizer.special.eos ?? []);
  }
  const written = target === undefined ? write() : checkTokens(OP, "target", await encode("target", target), limit);
  const read = [decoding.start as number, ...written.slice(0, -1)];
  const weights = watch(model, () => model.hidden(row(source), { target: row(read) }));
  return { source: tokens, target: spell(written), read: spell(read), ...weights };
}
