import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";

/** A directory that is removed when the process exits. */
export const scratch = mkdtempSync(join(tmpdir(), "heed-text-"));
process.on("exit", () => rmSync(scratch, { recursive: true }));

/** Writes a file in `scratch` and returns its path. */
export function writeScratch(name: string, content: string | Uint8Array): string {
  const path = join(scratch, name);
  writeFileSync(path, content);
  return path;
}

/** Text that a tokenizer could lose, or mistake for its own notation. */
export const AWKWARD = [
  ...[" ", "  ", "\t", "\r", "\n", "\u00a0", "\u2000", "\u2028", "\ufeff", "▁", "e\u0301", "😀", "漢", "$&", "\\"],
  ...["<s>", "</s>", "<pad>", "<0x41>", "<0xff>", "__proto__", "constructor", "a", "aa", "12"],
];

/** Lines made of awkward text. */
export const awkwardLine = fc.string({ unit: fc.constantFrom(...AWKWARD), maxLength: 12 });

/** Every awkward text between every two others, so that each is frequent enough to be merged whole. */
export const awkwardCorpus = AWKWARD.flatMap((outer) => AWKWARD.map((inner) => outer + inner + outer));
