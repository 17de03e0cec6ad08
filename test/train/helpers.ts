import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as assert from "uvu/assert";
import { writeScratch } from "../text/helpers.js";

/** A saved model of format 1, trained on the numbers below 100. It stands for users' models: never make it again. */
export const FIXTURE = join(import.meta.dirname, "../fixtures/format-1");

/** Two directories must have the same bytes in a file, apart from the metadata of safetensors. */
export function assertSameFile(directory, expected, name) {
  const [found, wanted] = [directory, expected].map((each) => {
    const bytes = readFileSync(join(each, name));
    if (!name.endsWith(".safetensors")) return bytes;
    const end = 8 + bytes.readUInt32LE();
    const header = JSON.stringify({ ...JSON.parse(bytes.toString("utf8", 8, end)), __metadata__: undefined });
    return Buffer.concat([Buffer.from(header), bytes.subarray(end)]);
  });
  assert.ok(found.equals(wanted), name);
}

export const ENGLISH = ["red dog", "red cat", "green dog", "green cat", "a big dog", "the cat sleeps"];
export const GERMAN = [
  "roter Hund",
  "rote Katze",
  "grüner Hund",
  "grüne Katze",
  "ein großer Hund",
  "die Katze schläft",
];

export const source = writeScratch("train.en", `${ENGLISH.join("\n")}\n`);
export const target = writeScratch("train.de", `${GERMAN.join("\n")}\n`);
