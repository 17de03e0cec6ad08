// What becomes of a line: its sentences, its symbols and its limit.
import { once } from "node:events";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { tensor } from "../../src/index.js";
import { Translator, train } from "../../src/tasks/translate.js";
import { scratch, writeScratch } from "../text/helpers.js";
import { FIXTURE } from "../train/helpers.js";
import { edited, editJson } from "./helpers.js";

/** A translator whose model gives each text of `choices(source in small letters)` its probability. */
async function scripted(choices, trainedOn) {
  const translator = await Translator.load(edited(FIXTURE, { "config.json": { trainedOn } }));
  const { model, tokenizer } = translator;
  const pathsOf = (ids) =>
    Object.entries(choices(tokenizer.decode(ids).toLowerCase())).map(([text, p]) => ({
      left: [1, ...tokenizer.encode(text), 2],
      p,
    }));
  Object.assign(model, {
    start: (sources) => ({ rows: sources.map(pathsOf) }),
    reorder: (state, parents) => (state.rows = parents.toArray().map((row) => state.rows[row])),
    finish() {},
    step(state, tokens) {
      const read = tokens.toArray();
      state.rows = state.rows.map((paths, row) =>
        paths.filter(({ left }) => left[0] === read[row]).map(({ left, p }) => ({ left: left.slice(1), p })),
      );
      const chances = state.rows.map(() => Array(tokenizer.size).fill(0));
      for (const [row, paths] of state.rows.entries()) for (const { left, p } of paths) chances[row][left[0]] += p;
      return tensor(chances).log();
    },
  });
  return translator;
}

const SENTENCES = { paragraphs: false, symbols: false, longestTarget: 9 };
const firstOnly = (text) => ({ [`(${text.split(/(?<=\w{5}\.) /)[0].toUpperCase()})`]: 1 });
const whole = (text) => ({ [`(${text})`]: 1 });
const PARAGRAPH = "The sun rises. Birds chirp. Prof. Ray wakes.";

test("each sentence is translated, and they are joined", async () => {
  for (const trainedOn of [SENTENCES, undefined]) {
    const translator = await scripted(firstOnly, trainedOn);
    assert.equal(translator.translate([PARAGRAPH, "It rises. https://example.com/A", "太阳。鸟。"]), [
      "(THE SUN RISES.) (BIRDS CHIRP.) (PROF. RAY WAKES.)",
      "(IT RISES.) https://example.com/A",
      trainedOn ? "(太阳。)(鸟。)" : "(太阳。鸟。)",
    ]);
    assert.equal(translator.translate([PARAGRAPH], { wholeLines: true }), ["(THE SUN RISES.)"]);
  }
});

test("a model of paragraphs gets them whole, even if its directory does not say so", async () => {
  for (const trainedOn of [{ ...SENTENCES, paragraphs: true }, undefined]) {
    const translator = await scripted(whole, trainedOn);
    assert.equal(translator.translate([PARAGRAPH]), [`(${PARAGRAPH.toLowerCase()})`]);
    assert.equal(translator.translate(["Go. Stop."], { wholeLines: false }), ["(go.) (stop.)"]);
  }
});

test("a line with nothing to see is blank, and one with no words stays as it was", async () => {
  const lines = ["\u200b", "-----", "https://example.com/a?b=c", "12:30", "se\u00adven\u200b"];
  for (const trainedOn of [SENTENCES, undefined]) {
    const translator = await scripted(whole, trainedOn);
    assert.equal(translator.translate(lines), ["", ...lines.slice(1, -1), "(seven)"]);
    assert.equal(translator.translate(lines.slice(0, 2), { wholeLines: true }), ["", "(-----)"]);
  }
});

test("a list for several sentences holds their best combinations", async () => {
  const translator = await scripted((text) => (text === "one." ? { a: 0.9, b: 0.1 } : { c: 0.6, d: 0.4 }), SENTENCES);
  const [list] = translator.nBest(["One. Two."], 3, { lengthPenalty: 0 });
  assert.equal(
    list.map(({ text, score }) => `${text} ${Math.exp(score).toFixed(2)}`),
    ["a c 0.54", "a d 0.36", "b c 0.06"],
  );
  const [samples] = translator.nBest(["One. Two. https://example.com"], 5, { temperature: 1 });
  assert.is(samples.filter(({ text }) => /^[ab] [cd] https/.test(text)).length, 5);
});

test("text never becomes nothing, though nothing is likelier than any one translation", async () => {
  const many = Object.fromEntries([..."abcdefghijklmnopq"].map((letter) => [`ein ${letter}`, 0.04]));
  const translator = await scripted(() => ({ "": 0.2, " ": 0.12, ...many }), SENTENCES);
  for (const beam of [1, 5, 20]) assert.match(translator.translate(["seven"], { beam })[0], /^ein \w$/);
});

test("a translation as long as those learned is whole, and one that reaches its limit is reported", async () => {
  const long = "sieben ".repeat(80).trim();
  const choices = (text) => ({ [text === "seven" ? long : "eins"]: 1 });
  assert.equal((await scripted(choices)).translate(["seven"]), [long]);
  const translator = await scripted(choices, SENTENCES);
  const cut = [];
  const onLimit = (index) => cut.push(index);
  assert.equal(translator.translate(["one", "seven"], { maxTokens: 500, onLimit }), ["eins", long]);
  assert.is(translator.nBest(["one", "seven"], 1, { onLimit })[1][0].truncated, true);
  assert.equal(cut, [1]);
  const listeners = process.listeners("warning");
  process.removeAllListeners("warning");
  translator.translate(["", "", "seven"], { maxTokens: 3 });
  assert.match((await once(process, "warning"))[0].message, /line 3 was cut at its limit/);
  for (const listener of listeners) process.on("warning", listener);
});

test("a model trained on symbols and long targets gets such lines, with its record or without", async () => {
  const targets = [
    "null",
    "eins",
    "abcdefghij"
      .split("")
      .flatMap((a) => [..."klmnopqr"].map((b) => `${a}${b}`))
      .join(" "),
  ];
  const sources = ["-----", ".----", "..---"];
  const pairs = writeScratch("morse.tsv", sources.map((source, i) => `${source}\t${targets[i]}\n`).join(""));
  const out = join(scratch, "morse");
  await train({ pairs, out, dModel: 32, layers: 1, dropout: 0, epochs: 120, warmup: 10, lr: 0.01, seed: 1 });
  assert.equal((await Translator.load(out)).translate(sources), targets);
  editJson(join(out, "config.json"), { trainedOn: undefined });
  assert.equal((await Translator.load(out)).translate(sources), targets);
});

test.run();
