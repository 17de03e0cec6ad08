// From text to the examples that a model learns from. A user's text that spells a special token stays text.
import type { ChatMessage, EncodeTextsOptions, PretrainedTokenizer } from "../../pretrained/index.js";
import { causalExample, type Example, IGNORED } from "./examples.js";
import type { Labelled, Passage, Rows } from "./files.js";

/** What encoding needs to know of a model. */
export interface Encoder {
  tokenizer: PretrainedTokenizer;
  /** The token that ends what a causal model writes. */
  eos: number;
  /** Goes before each source, such as T5's name for a task. */
  prefix: string;
  maxLength: number;
  /** Whether a tenth of the examples will be held out. */
  holdsOut: boolean;
  signal?: AbortSignal;
}

/** Texts for one call of the tokenizer, whose results are far larger than their ids. */
const TEXTS_AT_ONCE = 500;

/** Running text is cut into blocks of at most this many tokens, unless a length is given. */
export const BLOCK = 256;

async function idsOf(
  { tokenizer, signal }: Encoder,
  texts: string[],
  options?: EncodeTextsOptions,
): Promise<Int32Array[]> {
  const all: Int32Array[] = [];
  for (let i = 0; i < texts.length; i += TEXTS_AT_ONCE) {
    signal?.throwIfAborted();
    const encodings = await tokenizer.encodeTexts(texts.slice(i, i + TEXTS_AT_ONCE), options);
    all.push(...encodings.map(({ ids }) => Int32Array.from(ids)));
  }
  return all;
}

/** How many ids two lists begin with alike. */
function commonLength(a: ArrayLike<number>, b: ArrayLike<number>): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

/** For an encoder-decoder: a source and its target. */
export async function encodePairs(encoder: Encoder, { rows }: Rows<[string, string]>): Promise<Example[]> {
  const sources = await idsOf(
    encoder,
    rows.map(([source]) => encoder.prefix + source),
  );
  const targets = await idsOf(
    encoder,
    rows.map(([, target]) => target),
    { target: true },
  );
  return sources.map((source, i) => ({ source, target: targets[i] }));
}

/** For a causal model: a prompt, a space unless one is there, the answer and the end token. Only the last two are learned. */
export async function encodeAnswers(encoder: Encoder, { rows }: Rows<[string, string]>): Promise<Example[]> {
  const prompts = await idsOf(
    encoder,
    rows.map(([prompt]) => prompt),
  );
  const wholes = await idsOf(
    encoder,
    rows.map(([prompt, answer]) => prompt + (/\s$/.test(prompt) || /^\s/.test(answer) ? "" : " ") + answer),
  );
  return wholes.map((whole, i) => {
    const start = commonLength(prompts[i], whole);
    return causalExample(whole.at(-1) === encoder.eos ? whole : [...whole, encoder.eos], (place) => place >= start);
  });
}

/** For a classifier: a text and the number of its class. */
export async function encodeLabelled(
  encoder: Encoder,
  { name, rows }: Rows<Labelled>,
  labels: readonly string[],
): Promise<Example[]> {
  const classes = new Map(labels.map((label, id) => [label, Int32Array.of(id)]));
  const targets = rows.map(([, label, line]) => {
    const target = classes.get(label.trim());
    if (!target)
      throw new Error(`${name}: line ${line} has the label ${JSON.stringify(label)}, which no training text has`);
    return target;
  });
  return (
    await idsOf(
      encoder,
      rows.map(([text]) => text),
    )
  ).map((source, i) => ({ source, target: targets[i] }));
}

/** A chat under the model's template, of which the assistant's turns are learned. */
async function encodeChat({ tokenizer }: Encoder, messages: ChatMessage[]): Promise<Example> {
  const whole = await tokenizer.encodeChat(messages, { generationPrompt: false });
  const reach = async (count: number, generationPrompt: boolean): Promise<number> =>
    commonLength(await tokenizer.encodeChat(messages.slice(0, count), { generationPrompt }), whole);
  const turns: number[][] = [];
  for (const [i, { role }] of messages.entries()) {
    if (role === "assistant" && i > 0) turns.push([await reach(i, true), await reach(i + 1, false)]);
  }
  const example = causalExample(whole, (place) => turns.some(([start, end]) => place >= start && place < end));
  if (example.target.some((id) => id !== IGNORED)) return example;
  throw new Error('no message with the role "assistant" follows another, so there is nothing to learn');
}

/** For a causal model: each chat, and all other text end to end in blocks, so that every token is learned once. */
export async function encodePassages(encoder: Encoder, { name, rows }: Rows<Passage>): Promise<Example[]> {
  const examples: Example[] = [];
  for (const row of rows) {
    encoder.signal?.throwIfAborted();
    if (!("messages" in row)) continue;
    const example = await encodeChat(encoder, row.messages).catch((cause: Error) => {
      throw new Error(`${name}: line ${row.line}: ${cause.message.replace(/: give it a plain prompt/, "")}`, { cause });
    });
    examples.push(example);
  }
  const texts = rows.filter((row) => "text" in row);
  const pieces = await idsOf(
    encoder,
    texts.map(({ text }) => text),
    { addSpecial: false },
  );
  // A model that is always given a start token gets one before each block.
  const [start] = await idsOf(encoder, [""]);
  const first = start.filter((id) => id !== encoder.eos);
  const stream = pieces.flatMap((ids, i) => (texts[i].ends ? [...ids, encoder.eos] : [...ids]));
  // A short text still gives enough blocks to hold a tenth of them out.
  const most = encoder.holdsOut ? Math.max(16, Math.ceil(stream.length / 20)) : Infinity;
  const size = Math.max(1, Math.min(encoder.maxLength - first.length, most));
  for (let at = 0; at + 1 < stream.length; at += size) {
    examples.push(causalExample([...first, ...stream.slice(at, at + size + 1)], (place) => place > first.length));
  }
  return examples;
}
