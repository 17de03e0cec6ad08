// What a tokenizer is made of, whichever files it came from.
import type { Frames } from "./description.js";
import type { Role } from "./settings.js";

/** The tokens of one text, with nothing added. Offsets count code points. */
export interface Tokens {
  getIds(): number[];
  getOffsets(): number[][];
  getWordIds(): (number | null | undefined)[];
}

export interface Codec {
  roles: Partial<Record<Role, string>>;
  frames: Frames;
  /** Whether the model reads type ids. */
  typed: boolean;
  /** Whether the settings may ask for spaces before punctuation to be removed. */
  cleanable: boolean;
  languages: string[];
  /** For each special token and chat marker, what stands for it in a literal text. */
  standIns: ReadonlyMap<string, string>;
  /** With `literal`, text that spells a special token stays text. */
  split(texts: string[], options: { literal: boolean; target: boolean }): Promise<Tokens[]>;
  join(rows: number[][], skipSpecial: boolean): Promise<string[]>;
  idOf(token: string): number | undefined;
  tokenOf(id: number): string | undefined;
}

/** An expression that finds any of these strings, the longest first, and captures it. */
export function anyOf(strings: Iterable<string>): RegExp {
  const escaped = [...strings].sort((a, b) => b.length - a.length).map((text) => text.replace(/[^\w]/g, "\\$&"));
  return new RegExp(`(${escaped.join("|") || "(?!)"})`, "g");
}

/** Digits that no text holds but by a chance of one in 10²⁴. No normaliser or template changes digits. */
export function secretDigits(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(24)), (byte) => byte % 10).join("");
}

/** So many texts, of up to so many characters, go to the library together. */
const [GATHERED, SHORT_TEXT] = [256, 1024];

/** `encode`, for callers with a text each: those who come while it is busy share its next call, which costs far more than a sentence. */
export function gathering<T>(encode: (texts: string[]) => Promise<T[]>): typeof encode {
  let next: { texts: string[]; results: Promise<T[]> } | undefined;
  let last: Promise<unknown> = Promise.resolve();
  return async (texts) => {
    if (texts.length !== 1 || texts[0].length > SHORT_TEXT) return encode(texts);
    if (!next || next.texts.length === GATHERED) {
      const own: string[] = [];
      const begin = (): Promise<T[]> => {
        if (next?.texts === own) next = undefined;
        return encode(own);
      };
      next = { texts: own, results: last.then(begin) };
      last = next.results.then(
        () => {},
        () => {},
      );
    }
    const [{ results }, at] = [next, next.texts.push(texts[0]) - 1];
    // A text that the library refuses fails only its own call.
    return results.then(
      (all) => [all[at]],
      () => encode(texts),
    );
  };
}
