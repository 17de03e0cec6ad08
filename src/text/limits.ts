// What one line may cost. docs/formats.md lists every limit.

/** In UTF-16 code units. A word of this length takes about 2 GB to learn a vocabulary from. */
export const MAX_LINE_LENGTH = 10_000_000;

/** NFC sorts a run of combining marks in quadratic time. No script has more than a handful in a row. */
const MAX_MARKS = 1000;
const TOO_MANY_MARKS = new RegExp(`(?<!\\p{M})\\p{M}{${MAX_MARKS + 1}}`, "u");

/** Throws if some text, which the message calls `name`, is longer than a line may be. */
export function checkLength(name: string, length: number): void {
  if (length > MAX_LINE_LENGTH) throw new RangeError(`${name} has more than ${MAX_LINE_LENGTH} characters`);
}

/** `text` in NFC, in time that is linear in its length. */
export function toNfc(name: string, text: string): string {
  if (text.length > MAX_MARKS && TOO_MANY_MARKS.test(text)) {
    throw new RangeError(`${name} has more than ${MAX_MARKS} combining marks in a row`);
  }
  return text.normalize("NFC");
}
