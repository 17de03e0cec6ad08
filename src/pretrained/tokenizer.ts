// Text to ids and back, as `transformers` does it for a pretrained model.

import { describe } from "../checks/describe.js";
import { checkCount, checkOptions } from "../checks/options.js";
import { isMessage, isText, isTextOrPair } from "../checks/text.js";
import type { ChatMessage, chatRenderer } from "./tokenizer/chat.js";
import type { Codec, Tokens } from "./tokenizer/codec.js";
import { type Role, readTokenizerSettings, type Settings } from "./tokenizer/settings.js";

/** A text, or two that the model reads together, such as a question and a passage. */
export type TextOrPair = string | readonly [string, string];

/** Options of `encode`. */
export interface EncodeOptions {
  /** Whether to add the tokens that the model expects round a text, such as `[CLS]` and `[SEP]`. By default, yes. */
  addSpecial?: boolean;
  /** The text is in the language that the model writes, which matters to Marian. */
  target?: boolean;
}

/** Options of `encodeTexts`. */
export interface EncodeTextsOptions extends EncodeOptions {
  /** Keep no more than this many ids, the added ones included. Of a pair, the longer text loses its end first. */
  truncate?: number;
  /** Also give `offsets` and `words`. */
  offsets?: boolean;
}

/** Options of `decode`. */
export interface DecodeOptions {
  /** Leave out special tokens. */
  skipSpecial?: boolean;
  /** Remove spaces before punctuation. By default, as the model's settings say. */
  cleanUp?: boolean;
}

/** The tokens of a text or a pair. */
export interface Encoding {
  ids: number[];
  /** All zeros, unless the model tells the texts of a pair apart. */
  typeIds: number[];
  /** How many ids there were before `truncate`. */
  fullLength: number;
  /** Where each token is in its text, for `String.slice`, less any spaces round it. [0, 0] for an added token. */
  offsets?: [number, number][];
  /** Which word of its text each token belongs to, or null for an added token. */
  words?: (number | null)[];
}

/** The library needs a hundred bytes or more for each, and ends the process if it cannot have them. */
const MAX_CHARACTERS = 10_000_000;

const CLEAN_UPS = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];

function offsetsIn(text: string, tokens: Tokens): [number, number][] {
  const positions = [0];
  for (const character of text) positions.push(positions[positions.length - 1] + character.length);
  return tokens.getOffsets().map(([first, last]) => {
    const span = text.slice(positions[first], positions[last]);
    const start = positions[last] - span.trimStart().length;
    return [start, start + span.trim().length];
  });
}

/** How many tokens each text keeps of `room`. A short text stays whole, and two long ones share it evenly. */
function share([a, b = 0]: number[], room: number): number[] {
  const short = Math.min(a, b, Math.floor(room / 2));
  return a > b ? [Math.min(a, room - short), short] : [short, Math.min(b, room - short)];
}

/** Several times quicker than `flat`. */
const joined = (parts: number[][]): number[] => ([] as number[]).concat(...parts);

function checkList<T>(who: string, list: readonly T[], what: string, fits: (item: T) => boolean): void {
  if (!Array.isArray(list)) throw new TypeError(`${who}: expected an array, got ${describe(list)}`);
  for (const item of list) if (!fits(item)) throw new TypeError(`${who}: expected ${what}, got ${describe(item)}`);
}

const isId = (value: number): boolean => Number.isInteger(value) && value >= 0 && value < 2 ** 31;

/** The tokenizer of a pretrained model. `loadPretrained` gives one. */
export class PretrainedTokenizer {
  /** The folder that it was read from. */
  readonly directory: string;
  /** The ids of the special tokens that it has. */
  readonly special: Readonly<Partial<Record<Role, number>>>;
  /** How many tokens its settings say that the model reads, or Infinity. */
  readonly maxLength: number;
  /** For a Marian model with several targets, the codes that a text can begin with: "de" for `>>de<<`. */
  readonly languages: readonly string[];
  readonly #codec: Codec;
  readonly #settings: Settings;
  #render?: ReturnType<typeof chatRenderer>;

  private constructor(directory: string, codec: Codec, settings: Settings) {
    this.directory = directory;
    this.#codec = codec;
    this.#settings = settings;
    this.special = Object.fromEntries(Object.entries(codec.roles).map(([role, token]) => [role, codec.idOf(token)]));
    this.languages = codec.languages;
    const limit = settings.model_max_length ?? settings.max_len ?? Infinity;
    this.maxLength = limit < 2 ** 31 ? limit : Infinity;
  }

  /** @internal `config` is the model's config.json, which decides the class where the tokenizer's settings do not. */
  static async open(
    directory: string,
    config: { model_type: string; tokenizer_class?: string | null },
  ): Promise<PretrainedTokenizer> {
    const settings = await readTokenizerSettings(directory);
    settings.tokenizer_class ??= config.tokenizer_class;
    try {
      const codec = /^marian/i.test(settings.tokenizer_class ?? config.model_type)
        ? await (await import("./tokenizer/marian.js")).openMarian(directory, settings)
        : await (await import("./tokenizer/general.js")).openGeneral(directory, settings, config.model_type);
      return new PretrainedTokenizer(directory, codec, settings);
    } catch (cause) {
      const { message } = cause as Error;
      if (message.startsWith("cannot load ")) throw cause;
      throw new Error(`cannot load the tokenizer in ${directory}: ${message}`, { cause });
    }
  }

  /** Whether the model has a chat template. */
  get hasChat(): boolean {
    return this.#settings.chatTemplate !== undefined;
  }

  /** The ids that `transformers` gives. As there, text that spells a special token, such as `[MASK]`, becomes it. */
  async encode(input: TextOrPair, options: EncodeOptions = {}): Promise<number[]> {
    checkOptions("encode", options, ["addSpecial", "target"]);
    return (await this.#encode("encode", [input], options, false))[0].ids;
  }

  /** The tokens of each text or pair. Text that spells a special token stays text, so use this for what users wrote. */
  async encodeTexts(inputs: readonly TextOrPair[], options: EncodeTextsOptions = {}): Promise<Encoding[]> {
    checkOptions("encodeTexts", options, ["truncate", "offsets", "addSpecial", "target"]);
    return this.#encode("encodeTexts", inputs, options, true);
  }

  /** The ids of a chat under the model's template, by default ending where the assistant's reply begins. */
  async encodeChat(messages: readonly ChatMessage[], options: { generationPrompt?: boolean } = {}): Promise<number[]> {
    const { generationPrompt = true } = checkOptions("encodeChat", options, ["generationPrompt"]);
    checkList("encodeChat", messages, "a { role, content } of two strings", isMessage);
    const { chatTemplate } = this.#settings;
    if (chatTemplate === undefined) throw new Error("this model has no chat template: give it a plain prompt");
    this.#render ??= (await import("./tokenizer/chat.js")).chatRenderer(chatTemplate, this.#codec);
    const [tokens] = await this.#split([this.#render(messages, generationPrompt)], {
      literal: true,
      target: false,
    });
    return tokens.getIds();
  }

  /** The text of some ids. An id that has no token, as where a model's table is padded, gives no text. */
  async decode(ids: readonly number[] | Int32Array, options: DecodeOptions = {}): Promise<string> {
    return (await this.decodeBatch([ids], options))[0];
  }

  /** `decode` for each row. */
  async decodeBatch(rows: readonly (readonly number[] | Int32Array)[], options: DecodeOptions = {}): Promise<string[]> {
    const byDefault = this.#codec.cleanable && this.#settings.clean_up_tokenization_spaces;
    const { skipSpecial = false, cleanUp = byDefault } = checkOptions("decode", options, ["skipSpecial", "cleanUp"]);
    checkList("decode", rows, "an array of ids", (row) => Array.isArray(row) || row instanceof Int32Array);
    const lists = rows.map((row) => [...row]);
    for (const ids of lists) checkList("decode", ids, "an id", isId);
    const texts = await this.#codec.join(lists, Boolean(skipSpecial));
    return cleanUp ? texts.map((text) => CLEAN_UPS.reduce((so, old) => so.replaceAll(old, old.trim()), text)) : texts;
  }

  /** The id of a token of the vocabulary. */
  idOf(token: string): number | undefined {
    checkList("idOf", [token], "a string", isText);
    return this.#codec.idOf(token);
  }

  /** The token that has an id, as the vocabulary spells it. */
  tokenOf(id: number): string | undefined {
    checkList("tokenOf", [id], "an id", isId);
    return this.#codec.tokenOf(id);
  }

  #split(texts: string[], options: { literal: boolean; target: boolean }): Promise<Tokens[]> {
    const long = texts.find(({ length }) => length > MAX_CHARACTERS);
    if (long) throw new RangeError(`a text of ${long.length} characters is over the limit of ${MAX_CHARACTERS}`);
    return this.#codec.split(texts, options);
  }

  async #encode(
    who: string,
    inputs: readonly TextOrPair[],
    options: EncodeTextsOptions,
    literal: boolean,
  ): Promise<Encoding[]> {
    checkList(who, inputs, "a string or a pair of strings", isTextOrPair);
    const { addSpecial = true, target = false, truncate, offsets } = options;
    const groups = inputs.map((input) => (typeof input === "string" ? [input] : [...input]));
    const split = await this.#split(groups.flat(), { literal, target });
    let next = 0;
    return groups.map((texts) => {
      const tokens = texts.map(() => split[next++]);
      const frame = this.#codec.frames[texts.length > 1 ? "pair" : "single"].filter(
        ({ part }) => addSpecial || isText(part),
      );
      const ids = tokens.map((each) => each.getIds());
      const added = frame.reduce((sum, { part }) => sum + (isText(part) ? 0 : part.length), 0);
      const room =
        truncate === undefined ? Infinity : checkCount(who, "truncate", truncate, added + texts.length) - added;
      const kept = share(
        ids.map(({ length }) => length),
        room,
      );
      /** One value for each token: from its text's list, or else made from the added id. */
      const withAdded = <T>(lists: T[][], ofAdded: (id: number) => T): T[][] =>
        frame.map(({ part }) => {
          if (typeof part !== "string") return part.map(ofAdded);
          const side = part === "A" ? 0 : 1;
          return lists[side].slice(0, kept[side]);
        });
      const parts = withAdded(ids, (id) => id);
      return {
        ids: joined(parts),
        typeIds: joined(parts.map((part, i) => part.map(() => (this.#codec.typed ? frame[i].type : 0)))),
        fullLength: ids.reduce((sum, { length }) => sum + length, added),
        ...(offsets && {
          offsets: withAdded<[number, number]>(
            tokens.map((each, i) => offsetsIn(texts[i], each)),
            () => [0, 0],
          ).flat(),
          words: withAdded(
            tokens.map((each) => each.getWordIds() as (number | null)[]),
            () => null,
          ).flat(),
        }),
      };
    });
  }
}
