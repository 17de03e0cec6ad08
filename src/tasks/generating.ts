// What a TextGenerator's thread and `heed generate` run.

import { checkCount, checkOptions } from "../checks/options.js";
import { isMessage, isText } from "../checks/text.js";
import type { ChatMessage } from "../pretrained/tokenizer/chat.js";
import type { Batcher } from "./batcher.js";
import { decodingOf } from "./generation-config.js";
import { checkInputs, checkSwitch, InputError, type LimitOptions, type ReadingOptions } from "./inputs.js";
import type { Caller, ModelOptions } from "./protocol.js";
import { contextOf, loadForTask, tooLong } from "./reading.js";
import { dealer, type Search } from "./searching.js";
import { TextStream, textAfter } from "./streaming.js";

/** Text to go on from, or a chat to answer. */
export type Prompt = string | readonly ChatMessage[];

/** What is left out follows the model's generation config. Any of `temperature`, `topK` and `topP` samples. */
export interface TextOptions extends LimitOptions, ReadingOptions {
  /** The most tokens to write. By default the config's limit, or else as many as the model's context holds. */
  maxTokens?: number;
  /** The fewest tokens to write. */
  minTokens?: number;
  /** How many hypotheses to keep; 1 is greedy. */
  beam?: number;
  /** α in a beam's score, log P / tokens^α. */
  lengthPenalty?: number;
  /** What the logits are divided by; 0 is greedy. */
  temperature?: number;
  /** Sample from only this many of the likeliest tokens. */
  topK?: number;
  /** Sample from only the fewest likeliest tokens that hold this share of the probability. */
  topP?: number;
  /** Above 1, makes tokens that have occurred less likely. */
  repetitionPenalty?: number;
  /** No run of this many tokens occurs twice. */
  noRepeatNgram?: number;
  /** Decides this call's samples. */
  seed?: number;
}

const KEYS = [
  ...["maxTokens", "minTokens", "beam", "lengthPenalty", "temperature", "topK", "topP"],
  ...["repetitionPenalty", "noRepeatNgram", "seed", "truncate"],
];

const MAX_TOKENS = 1_000_000;

/** Enough of a prompt to hold its last character whole. */
const CONTEXT_TOKENS = 8;

export interface Written {
  text: string;
  truncated: boolean;
}

export interface Generating {
  chats: boolean;
  generate(prompts: readonly Prompt[], options: TextOptions, caller?: Caller): Promise<Written[]>;
  /** The same for one prompt. The events are the pieces of its text. */
  stream(prompts: readonly [Prompt], options: TextOptions, caller: Caller<string>): Promise<Written[]>;
}

const isPrompt = (input: unknown): boolean =>
  isText(input) || (Array.isArray(input) && input.length > 0 && Array.from(input).every(isMessage));

export async function load(name: string, options: ModelOptions, batcher: Batcher): Promise<Generating> {
  const pretrained = await loadForTask(name, options);
  const { model, tokenizer } = pretrained;
  if (!model.decoder || model.head !== "language") throw new Error(`${name} has no head that writes text`);
  const causal = !model.encoderDecoder;
  // A causal model needs room for one token more.
  const limit = contextOf(pretrained) - Number(causal);

  async function encode(
    prompt: Prompt,
    index: number,
    { truncate, maxTokens = Infinity }: TextOptions,
  ): Promise<number[]> {
    if (!isText(prompt)) {
      const ids = await tokenizer.encodeChat(prompt);
      if (ids.length <= limit) return ids;
      throw new InputError("chat", index + 1, `has ${ids.length} tokens, and the model reads ${limit}`);
    }
    const [{ ids, fullLength }] = await tokenizer.encodeTexts([prompt], { truncate: causal ? undefined : limit });
    if (fullLength > limit && !truncate) throw tooLong("prompt", index, fullLength, limit);
    const { bos } = tokenizer.special;
    if (ids.length === 0 && bos === undefined) throw new InputError("prompt", index + 1, "has no tokens");
    if (ids.length <= limit) return ids.length > 0 ? ids : [bos as number];
    // What is continued is the end, and there must be room to do it.
    const kept = ids.slice(-Math.max(limit + 1 - maxTokens, Math.ceil(limit / 2)));
    return ids[0] === bos ? kept.with(0, bos) : kept;
  }

  async function write(
    op: string,
    prompts: readonly Prompt[],
    options: TextOptions,
    signal?: AbortSignal,
    send?: (piece: string) => void,
  ): Promise<Written[]> {
    const { seed, truncate, maxTokens, minTokens } = checkOptions(op, options, KEYS);
    if (maxTokens !== undefined) checkCount(op, "maxTokens", maxTokens, 1, MAX_TOKENS);
    if (minTokens !== undefined) checkCount(op, "minTokens", minTokens, 0);
    checkSwitch(op, "truncate", truncate);
    checkInputs(op, "prompt", prompts, isPrompt, "text or a list of { role, content }");
    const [decoding, deal] = [decodingOf(op, pretrained, 1, options), dealer(op, seed)];
    const contextFor = (ids: number[], i: number): number[] =>
      causal && isText(prompts[i]) ? ids.slice(-CONTEXT_TOKENS) : [];
    let stream: TextStream | undefined;

    async function prepare(window: Prompt[], start: number): Promise<Search[]> {
      const encoded = await Promise.all(window.map((prompt, i) => encode(prompt, start + i, options)));
      if (send) stream = new TextStream(tokenizer, contextFor(encoded[0], 0), send);
      return encoded.map((ids) => {
        const search = { ...decoding.searchFor(ids), onTokens: stream?.update.bind(stream) };
        return decoding.samples ? deal(search) : search;
      });
    }
    const searches = await batcher.run(decoding.work, prompts, prepare, signal);
    return Promise.all(
      searches.map(async ({ ids, found: [best] }, i) => {
        const text = await textAfter(tokenizer, contextFor(ids, i), best.ids);
        await stream?.end(text);
        return { text, truncated: best.truncated };
      }),
    );
  }

  return {
    chats: tokenizer.hasChat,
    generate: (prompts, options, caller) => write("generate", prompts, options, caller?.signal),
    stream: (prompts, options, { signal, onEvent }) => write("stream", prompts, options, signal, onEvent),
  };
}
