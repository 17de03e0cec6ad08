// Learns byte-pair encoding (Sennrich et al., 2016): join the most frequent pair of neighbouring tokens, and repeat.
// Each distinct word is held once, and a merge visits only the places where its pair occurs.

import { Chain, NONE, pairKey } from "./chain.js";
import { Heap } from "./heap.js";
import { looksReserved, RESERVED_TOKENS, splitWords, type Vocabulary, WORD_START } from "./vocabulary.js";

/** Longer than real words. Without a limit, one long line with no spaces would fill the file with copies of itself. */
const MAX_TOKEN_LENGTH = 64;

/** Punctuation, but for the hyphens, apostrophes and underscores that words have inside them. */
const MARK = "[^\\P{P}'’_-]";

/** Pairs are not counted across these places, so "bike" is learned once, and not again as "bike." and "bike,". */
const BESIDE_MARK = new RegExp(`(?<!${MARK}|${WORD_START})(?=${MARK})|(?<=${MARK})(?!${MARK})`, "u");

interface Pair {
  left: number;
  right: number;
  count: number;
  /** The count that places it in the queue. Once queued a count only falls, so it is corrected on the way out. */
  queuedCount: number;
  /** Where it has been seen, from left to right. Other merges may have taken some of these since. */
  positions: number[];
}

/**
 * Learns a vocabulary of at most `size` tokens, the reserved ones included. The order of the lines has no effect,
 * except that no more are read once the distinct words have `maxCharacters` in all.
 */
export function learnVocabulary(lines: Iterable<string>, size: number, maxCharacters = Infinity): Vocabulary {
  const words = new Map<string, number>();
  let characters = 0;
  for (const line of lines) {
    if (typeof line !== "string") throw new TypeError(`Tokenizer.train: a line must be a string, not ${typeof line}`);
    for (const word of splitWords(line)) {
      const count = words.get(word) ?? 0;
      if (count === 0) characters += word.length;
      words.set(word, count + 1);
    }
    if (characters >= maxCharacters) break;
  }

  const alphabet = charactersByFrequency(words);
  const room = size - RESERVED_TOKENS.length;
  if (alphabet.length >= room) return { alphabet: alphabet.slice(0, room), merges: [] };

  const tokens = [...RESERVED_TOKENS, ...alphabet];
  const pairs = new PairCounts(words, new Map(tokens.map((token, id) => [token, id])));
  const merges: Vocabulary["merges"] = [];
  while (tokens.length < size) {
    const pair = pairs.takeMostFrequent();
    if (pair === undefined) break;
    const token = tokens[pair.left] + tokens[pair.right];
    if (token.length > MAX_TOKEN_LENGTH || looksReserved(token)) continue;
    pairs.merge(pair, tokens.length);
    merges.push([pair.left, pair.right]);
    tokens.push(token);
  }
  return { alphabet, merges };
}

/** The word start comes first whatever its count: it cannot fall back to bytes, which would decode as a real "▁". */
function charactersByFrequency(words: Map<string, number>): string[] {
  const counts = new Map([[WORD_START, Number.POSITIVE_INFINITY]]);
  for (const [word, count] of words) {
    for (const character of word) counts.set(character, (counts.get(character) ?? 0) + count);
  }
  return [...counts].sort(([a, aCount], [b, bCount]) => bCount - aCount || (a < b ? -1 : 1)).map(([a]) => a);
}

/** How often each pair of neighbouring tokens occurs in the corpus, kept current as pairs are merged. */
class PairCounts {
  readonly #chain = new Chain();
  /** For each position in the chain, how often its word occurs. */
  readonly #weights: number[] = [];
  readonly #pairs = new Map<number, Pair>();
  readonly #unqueued: Pair[] = [];
  readonly #queue = new Heap<Pair>(
    (a, b) => (b.queuedCount - a.queuedCount || a.left - b.left || a.right - b.right) < 0,
  );

  constructor(words: Map<string, number>, ids: Map<string, number>) {
    for (const [word, count] of words) {
      for (const part of word.split(BESIDE_MARK))
        this.#chain.append(Array.from(part, (character) => ids.get(character) as number));
      while (this.#weights.length < this.#chain.ids.length) this.#weights.push(count);
    }
    for (let position = 0; position < this.#weights.length; position++) this.#count(position);
  }

  /** Each pair is given out once at most. Ties go to the lower ids. */
  takeMostFrequent(): Pair | undefined {
    for (const pair of this.#unqueued.splice(0)) this.#enqueue(pair);
    for (;;) {
      const pair = this.#queue.pop();
      if (pair === undefined || pair.count === pair.queuedCount) return pair;
      this.#enqueue(pair);
    }
  }

  merge({ left, right, positions }: Pair, id: number): void {
    const chain = this.#chain;
    const key = pairKey(left, right);
    for (const position of positions) {
      if (chain.pairAt(position) !== key) continue;
      this.#uncount(chain.previous[position]);
      this.#uncount(chain.next[position]);
      chain.join(position, id);
      this.#count(chain.previous[position]);
      this.#count(position);
    }
    this.#pairs.delete(key);
  }

  #enqueue(pair: Pair): void {
    pair.queuedCount = pair.count;
    if (pair.count > 0) this.#queue.push(pair);
    else this.#pairs.delete(pairKey(pair.left, pair.right));
  }

  #count(position: number): void {
    const { ids, next } = this.#chain;
    const key = this.#chain.pairAt(position);
    if (key === NONE) return;
    let pair = this.#pairs.get(key);
    if (pair === undefined) {
      pair = { left: ids[position], right: ids[next[position]], count: 0, queuedCount: 0, positions: [] };
      this.#pairs.set(key, pair);
      this.#unqueued.push(pair);
    }
    pair.count += this.#weights[position];
    pair.positions.push(position);
  }

  #uncount(position: number): void {
    const pair = this.#pairs.get(this.#chain.pairAt(position));
    if (pair !== undefined) pair.count -= this.#weights[position];
  }
}
