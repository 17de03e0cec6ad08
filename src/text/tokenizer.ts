import { checkCount, checkOptions, refuseExtra } from "../checks/options.js";
import { learnVocabulary } from "./bpe.js";
import { Chain, NONE, pairKey } from "./chain.js";
import { Heap } from "./heap.js";
import { readTokenizerFile, writeTokenizerFile } from "./tokenizer-file.js";
import {
  ESCAPED_WORD_START,
  FIRST_BYTE_ID,
  listTokens,
  MAX_VOCABULARY,
  RESERVED_TOKENS,
  splitWords,
  type Vocabulary,
  WORD_START,
} from "./vocabulary.js";

/** The cache is emptied when it holds this many words, and never takes a long one: some tens of megabytes at most. */
const MAX_CACHED_WORDS = 100_000;
const MAX_CACHED_LENGTH = 48;

/** Byte-pair encoding over characters, falling back to UTF-8 bytes: any text survives encode and decode, up to NFC. */
export class Tokenizer {
  readonly #vocabulary: Vocabulary;
  readonly #tokens: string[];
  readonly #characterIds: Map<string, number>;
  /** From a pair's key to the token it merges into. A lower id was learned earlier, and is applied first. */
  readonly #mergedIds: Map<number, number>;
  readonly #cache = new Map<string, number[]>();

  private constructor(vocabulary: Vocabulary) {
    const { alphabet, merges } = vocabulary;
    const firstMergedId = RESERVED_TOKENS.length + alphabet.length;
    this.#vocabulary = vocabulary;
    this.#tokens = listTokens(vocabulary);
    this.#characterIds = new Map(alphabet.map((character, i) => [character, RESERVED_TOKENS.length + i]));
    this.#mergedIds = new Map(merges.map(([left, right], i) => [pairKey(left, right), firstMergedId + i]));
  }

  /**
   * Learns at most `vocab` tokens, counting the 3 special and 256 byte tokens. A small corpus gives fewer.
   * `maxCharacters` bounds the memory: no more lines are read once the distinct words have that many in all.
   */
  static train(lines: Iterable<string>, options: { vocab: number; maxCharacters?: number }): Tokenizer {
    refuseExtra("Tokenizer.train", arguments, 2);
    const { vocab, maxCharacters } = checkOptions("Tokenizer.train", options, ["vocab", "maxCharacters"]);
    if (typeof lines === "string") throw new TypeError("Tokenizer.train: expected a list of lines, not one string");
    checkCount("Tokenizer.train", "vocab", vocab, RESERVED_TOKENS.length + 1);
    if (vocab > MAX_VOCABULARY)
      throw new RangeError(`Tokenizer.train: vocab is at most ${MAX_VOCABULARY}, not ${vocab}`);
    if (maxCharacters !== undefined) checkCount("Tokenizer.train", "maxCharacters", maxCharacters, 1);
    return new Tokenizer(learnVocabulary(lines, vocab, maxCharacters));
  }

  /** Reads a file that `save` wrote. */
  static async load(path: string): Promise<Tokenizer> {
    refuseExtra("Tokenizer.load", arguments, 1);
    return new Tokenizer(await readTokenizerFile(path));
  }

  /** Writes a Hugging Face `tokenizer.json`, atomically. */
  save(path: string): Promise<void> {
    refuseExtra("Tokenizer.save", arguments, 1);
    return writeTokenizerFile(path, this.#vocabulary);
  }

  /** The number of tokens. Ids run from 0 to `size - 1`. */
  get size(): number {
    return this.#tokens.length;
  }

  /** A token as the vocabulary spells it, such as "▁the", "</s>" or "<0xC3>". */
  token(id: number): string {
    refuseExtra("Tokenizer.token", arguments, 1);
    const token = this.#tokens[id];
    if (token === undefined) throw new RangeError(`token id ${id} is not in the vocabulary (0 to ${this.size - 1})`);
    return token;
  }

  /** The ids of `text`. None of them is special: no start or end id is added. */
  encode(text: string): number[] {
    refuseExtra("Tokenizer.encode", arguments, 1);
    if (typeof text !== "string") throw new TypeError(`Tokenizer.encode: expected a string, not ${typeof text}`);
    const ids: number[] = [];
    for (const word of splitWords(text)) for (const id of this.#encodeWord(word)) ids.push(id);
    return ids;
  }

  /** The text of `ids`. Special ids are dropped, and byte tokens that spell no character give U+FFFD. */
  decode(ids: Iterable<number>): string {
    refuseExtra("Tokenizer.decode", arguments, 1);
    let text = "";
    const bytes: number[] = [];
    const takeBytes = (): string => (bytes.length > 0 ? Buffer.from(bytes.splice(0)).toString("utf8") : "");
    for (const id of ids) {
      const token = this.token(id);
      if (id >= RESERVED_TOKENS.length) text += takeBytes() + token.replaceAll(WORD_START, " ");
      else if (id >= FIRST_BYTE_ID) bytes.push(id - FIRST_BYTE_ID);
    }
    return (text + takeBytes()).replaceAll(ESCAPED_WORD_START, WORD_START).replace(/^ /, "");
  }

  #encodeWord(word: string): number[] {
    const cached = this.#cache.get(word);
    if (cached !== undefined) return cached;
    const ids = this.#merge(this.#spell(word));
    if (this.#cache.size >= MAX_CACHED_WORDS) this.#cache.clear();
    if (word.length <= MAX_CACHED_LENGTH) this.#cache.set(word, ids);
    return ids;
  }

  /** A token for each character, or for each byte of a character that has none. */
  #spell(word: string): number[] {
    const ids: number[] = [];
    for (const character of word) {
      const id = this.#characterIds.get(character);
      if (id !== undefined) ids.push(id);
      else for (const byte of Buffer.from(character)) ids.push(FIRST_BYTE_ID + byte);
    }
    return ids;
  }

  /** Applies the earliest merge at its leftmost place until none applies, in O(n log n). */
  #merge(ids: number[]): number[] {
    const chain = new Chain();
    chain.append(ids);
    // An entry is mergedId * length + position, so that plain numbers sort by merge and then by place.
    const queue = new Heap<number>((a, b) => a < b);
    const offer = (position: number): void => {
      const mergedId = this.#mergedIds.get(chain.pairAt(position));
      if (mergedId !== undefined) queue.push(mergedId * ids.length + position);
    };
    for (let position = 0; position < ids.length; position++) offer(position);
    for (let entry = queue.pop(); entry !== undefined; entry = queue.pop()) {
      const position = entry % ids.length;
      const mergedId = (entry - position) / ids.length;
      if (this.#mergedIds.get(chain.pairAt(position)) !== mergedId) continue;
      chain.join(position, mergedId);
      offer(chain.previous[position]);
      offer(position);
    }
    return chain.ids.filter((id) => id !== NONE);
  }
}
