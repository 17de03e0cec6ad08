// To a model, "BIKE" has nothing to do with "bike": it is a string of rare letters, and comes back as noise.
import type { Tokenizer } from "./tokenizer.js";
import { RESERVED_TOKENS } from "./vocabulary.js";

/** A line is in a case that the model does not know if another saves this share of its tokens. Names save far less. */
const SAVING = 1 / 3;

/** Whether a character has a token, and need not be spelled in bytes. */
export function isKnown(tokenizer: Tokenizer, character: string): boolean {
  return Number(tokenizer.encode(character).at(-1)) >= RESERVED_TOKENS.length;
}

/** A source line in the case that the tokenizer learned its words in, if it is plainly in another. */
export function inKnownCase(tokenizer: Tokenizer, text: string): string {
  const cost = (part: string): number => tokenizer.encode(part).length;
  const given = cost(text);
  let words = 0;
  const recased = text.replace(/\p{L}[\p{L}\p{M}'’]*/gu, (word) => {
    const lower = word.toLowerCase();
    const capitalised = lower.replace(/^./u, (first) => first.toUpperCase());
    const spellings = words++ === 0 ? [capitalised, lower, word] : [lower, capitalised, word];
    return word === lower ? word : spellings.reduce((best, each) => (cost(each) < cost(best) ? each : best));
  });
  return (cost(recased) <= (1 - SAVING) * given ? recased : text).replace(/\p{Lu}/gu, (capital) => {
    const lower = capital.toLowerCase();
    return !isKnown(tokenizer, capital) && isKnown(tokenizer, lower) ? lower : capital;
  });
}
