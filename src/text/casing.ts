// To a model, "BIKE" has nothing to do with "bike": it is a string of rare letters, and comes back as noise.
import type { Tokenizer } from "./tokenizer.js";
import { RESERVED_TOKENS } from "./vocabulary.js";

const WORD = /\p{L}[\p{L}\p{M}'’]*/gu;

/** The share of its tokens that another case must save a line. A model that learned from such lines saves none. */
const SAVING = 0.1;

/** Whether a line is in capitals, or in title case and longer than a name. */
function isHeadline(text: string): boolean {
  const words = text.match(WORD) ?? [];
  const capitalised = words.filter((word) => /^\p{Lu}/u.test(word)).length;
  return /\p{Ll}/u.test(text) ? capitalised >= Math.max(4, 0.6 * words.length) : capitalised > 0;
}

/** Whether a character has a token, and need not be spelled in bytes. */
export function isKnown(tokenizer: Tokenizer, character: string): boolean {
  return Number(tokenizer.encode(character).at(-1)) >= RESERVED_TOKENS.length;
}

/** The line with each word in its case of fewest tokens, if that saves enough. */
function recased(tokenizer: Tokenizer, text: string): string {
  const cost = (part: string): number => tokenizer.encode(part).length;
  let words = 0;
  const result = text.replace(WORD, (word) => {
    const lower = word.toLowerCase();
    const capitalised = lower.replace(/^./u, (first) => first.toUpperCase());
    const spellings = words++ === 0 ? [capitalised, lower, word] : [lower, capitalised, word];
    return spellings.reduce((best, each) => (cost(each) < cost(best) ? each : best));
  });
  return cost(result) <= (1 - SAVING) * cost(text) ? result : text;
}

/** A source line in the case that the tokenizer learned its words in, if it is plainly in another. */
export function inKnownCase(tokenizer: Tokenizer, text: string): string {
  return (isHeadline(text) ? recased(tokenizer, text) : text).replace(/\p{Lu}/gu, (capital) => {
    const lower = capital.toLowerCase();
    return !isKnown(tokenizer, capital) && isKnown(tokenizer, lower) ? lower : capital;
  });
}
