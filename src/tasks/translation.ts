// One call of a translator, of any kind: from lines to searches, and from what they found back to lines.
import { describe } from "../checks/describe.js";
import { checkCount, checkOptions } from "../checks/options.js";
import { hasWords, isBlank, joinSentences, splitSentences } from "../text/sentences.js";
import { tidySource } from "../text/spacing.js";
import type { Work } from "./batcher.js";
import { checkInputs, checkSwitch, InputError, type LimitOptions } from "./inputs.js";
import { dealer, type Search } from "./searching.js";

/** Any of `temperature`, `topK` and `topP` replaces beam search with sampling. A pretrained model has its own defaults. */
export interface TranslateOptions extends LimitOptions {
  /** How many hypotheses to keep; 1 is greedy. Default 5, or as many as `nBest` asks for. */
  beam?: number;
  /** See `beamSearch`. By default the model's own, or else 0.6. */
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
  /** The most tokens in the translation of a sentence, the end token included. */
  maxTokens?: number;
  /** Whether the model gets every line as it is, and not its sentences one by one. By default, as it was trained. */
  wholeLines?: boolean;
  /** The language to translate into, for a pretrained model that has several. */
  to?: string;
}

/** One entry of an n-best list. */
export interface Translation {
  text: string;
  /** Its log-probability over the length penalty, summed over its sentences. */
  score: number;
  /** There if it was cut at the limit on tokens. */
  truncated?: true;
}

const KEYS = [
  ...["beam", "lengthPenalty", "temperature", "topK", "topP", "seed", "rounds"],
  ...["maxTokens", "wholeLines", "to"],
];

/** Far beyond any sentence. The time to translate one grows with the square of its length. */
export const MAX_SENTENCE_TOKENS = 4096;

/** The longest n-best list. */
const MAX_LIST = 1000;

/** How one model translates, under a call's options. */
export interface Method {
  work: Work<Search>;
  /** Whether the work gives one sample, and not a list. */
  samples: boolean;
  /** Whether the model knows lines of several sentences, if that is known, and lines with no words. */
  paragraphs?: boolean;
  symbols: boolean;
  /** The most tokens in a source, not counting `marks` more that every source has. */
  maxLength: number;
  marks: number;
  searchFor(source: number[]): Search;
}

/** A model with its tokenizer. */
export interface Engine {
  method(op: string, n: number, options: TranslateOptions): Method;
  sources(texts: string[], options: TranslateOptions): Promise<number[][]>;
  texts(translations: number[][]): Promise<string[]>;
}

/** A line or a sentence. One that goes to no search stays as it is. */
export interface Part {
  text: string;
  /** Counted from 1. */
  line: number;
  /** Whether it is a whole line that is translated by sentences too. */
  spare?: boolean;
  searches: Search[];
}

const oneLine = (text: string): string => text.replace(/[\r\n\0]/g, " ");
const byScore = (a: Translation, b: Translation): number => b.score - a.score;
const countSentences = ([{ text }]: Translation[]): number => splitSentences(text).length;

function join(first: Translation, second: Translation): Translation {
  const joined = { text: joinSentences(first.text, second.text), score: first.score + second.score };
  return first.truncated || second.truncated ? { ...joined, truncated: true } : joined;
}

export class TranslationCall {
  readonly method: Method;
  readonly #deal: (search: Search) => Search;
  /** The sentences of each line so far, and after them the whole line if it is tried too. */
  readonly #lines: Part[][] = [];

  constructor(
    op: string,
    lines: readonly string[],
    readonly n: number,
    options: TranslateOptions,
    methodFor: (op: string, n: number, options: TranslateOptions) => Method,
  ) {
    const { beam, temperature, topK, topP, seed, maxTokens, wholeLines, to } = checkOptions(op, options, KEYS);
    if (checkCount(op, "n", n, 1) > MAX_LIST) throw new RangeError(`${op}: a list holds at most ${MAX_LIST}, not ${n}`);
    if ((temperature ?? topK ?? topP) !== undefined && beam !== undefined)
      throw new Error(`${op}: beam does not go with temperature, topK or topP`);
    if (maxTokens !== undefined) checkCount(op, "maxTokens", maxTokens, 1, 4 * MAX_SENTENCE_TOKENS);
    if (to !== undefined && typeof to !== "string") throw new TypeError(`${op}: to is ${describe(to)}, not a language`);
    checkSwitch(op, "wholeLines", wholeLines);
    const method = methodFor(op, n, options);
    this.method = wholeLines === undefined ? method : { ...method, paragraphs: wholeLines, symbols: wholeLines };
    this.#deal = dealer(op, seed);
    checkInputs(op, "line", lines);
  }

  /** Takes the next lines, and gives those of their parts that the model is to read. */
  read(lines: readonly string[]): Part[] {
    const { paragraphs, symbols } = this.method;
    return lines.flatMap((given) => {
      const line = this.#lines.length + 1;
      const partOf = (text: string): Part => ({ text, line, searches: [] });
      const whole = isBlank(given) ? "" : given.trim();
      const parts = (paragraphs ? [whole] : splitSentences(whole)).map(partOf);
      if (paragraphs === undefined && parts.length > 1) parts.push({ ...partOf(whole), spare: true });
      this.#lines.push(parts);
      const read = parts.filter(({ text }) => (symbols ? text !== "" : hasWords(text)));
      for (const part of read) part.text = tidySource(part.text);
      return read;
    });
  }

  /** The searches for a part whose source is `ids`. */
  searchesFor(part: Part, ids: number[]): Search[] {
    const { samples, searchFor, maxLength, marks } = this.method;
    if (ids.length - marks > maxLength) {
      if (part.spare) return [];
      const what = `${this.#lines[part.line - 1].length > 1 ? "a sentence of " : ""}${ids.length - marks} tokens`;
      throw new InputError("line", part.line, `has ${what}, and the limit is ${maxLength}: cut it into shorter lines`);
    }
    part.searches = samples ? Array.from({ length: this.n }, () => this.#deal(searchFor(ids))) : [searchFor(ids)];
    return part.searches;
  }

  /** The ids of everything that the searches found. */
  found(): number[][] {
    return this.#lines.flat().flatMap(({ searches }) => searches.flatMap(({ found }) => found.map(({ ids }) => ids)));
  }

  /** A list for each line, given the text of each that was `found`. */
  lists(texts: readonly string[]): Translation[][] {
    let next = 0;
    const translationsOf = ({ text: source, searches }: Part): Translation[] => {
      const list = searches
        .flatMap(({ found }) => found)
        .map(({ score, truncated }): Translation => {
          // Byte tokens can spell a line break, which would shift every later line of a file.
          const text = oneLine(texts[next++]);
          return truncated ? { text, score, truncated } : { text: isBlank(text) ? source : text, score };
        });
      return list.length > 0 ? list : [{ text: oneLine(source), score: 0 }];
    };
    return this.#lines.map((parts) => {
      const lists = parts.map(translationsOf);
      const last = parts[parts.length - 1];
      const whole = last.spare ? lists.pop() : undefined;
      const joined = this.#ranked(lists.reduce((heads, tails) => this.#extend(heads, tails)));
      if (!whole || last.searches.length === 0) return joined;
      // Nothing says what this model was trained on. It knows paragraphs if it loses no sentence of this one.
      const ranked = this.#ranked(whole);
      return countSentences(ranked) >= Math.min(lists.length, countSentences(joined)) ? ranked : joined;
    });
  }

  #extend(heads: Translation[], tails: Translation[]): Translation[] {
    const { n } = this;
    if (this.method.samples)
      return Array.from({ length: n }, (_, i) => join(heads[i] ?? heads[0], tails[i] ?? tails[0]));
    // Both are ranked, so a pair is beaten by every other that comes no later in either list.
    const pairs = heads.flatMap((head, i) => tails.slice(0, n / (i + 1)).map((tail) => join(head, tail)));
    return pairs.sort(byScore).slice(0, n);
  }

  #ranked(list: Translation[]): Translation[] {
    const seen = new Set<string>();
    return list.sort(byScore).filter(({ text }) => this.method.samples || (!seen.has(text) && seen.add(text)));
  }
}

/** A `canEnd` for a search: text must not become nothing. `shows` says whether a token has anything to see. */
export function onceVisible(shows: (id: number) => boolean): (ids: readonly number[]) => boolean {
  const known = new Map<number, boolean>();
  return (ids) => ids.some((id) => known.get(id) ?? known.set(id, shows(id)).get(id));
}
