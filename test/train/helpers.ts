import { join } from "node:path";
import { writeScratch } from "../text/helpers.js";

/** A saved model of format 1, trained on the numbers below 100. It stands for users' models: never make it again. */
export const FIXTURE = join(import.meta.dirname, "../fixtures/format-1");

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
