// Text and files at their limits. Work that grew with the square of these sizes would never end.
import { deepEqual, equal, ok, rejects, throws } from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import { loadSafetensors } from "../../src/io/index.js";
import { loadModel } from "../../src/pretrained/directory.js";
import { Translator } from "../../src/tasks/translate.js";
import { bleu, chrf, readLines, Tokenizer } from "../../src/text/index.js";
import { loadCheckpoint } from "../../src/train/checkpoint.js";
import { scratch, writeScratch } from "../text/helpers.js";
import { FIXTURE } from "../train/helpers.js";
import { run } from "../train/runs.js";

/** Letters in no order, so that few n-grams repeat. */
function unspaced(length) {
  let state = 1;
  const letter = () => {
    state = (state * 48271) % (2 ** 31 - 1);
    return 97 + (state % 26);
  };
  return Buffer.from(new Uint8Array(length).map(letter)).toString();
}

for (const length of [1_000_000, 10_000_000]) {
  test(`a line of ${length} characters with no spaces is read, learned from, encoded and scored`, async () => {
    const [line] = await readLines(writeScratch("long.txt", unspaced(length)));
    const tokenizer = Tokenizer.train([line], { vocab: 2000 });
    const ids = tokenizer.encode(line);
    ok(ids.length < 0.6 * length && tokenizer.decode(ids) === line);
    equal(Math.round(bleu([line], [line], { tokenize: "char" }).score), 100);
    equal(bleu([line], [line]).hypothesisLength, 1);
    equal(chrf([line], [line]).score, 100);
  });
}

test("training skips and counts a line of a megabyte, and translating refuses it", async () => {
  const line = unspaced(1_000_000);
  const pairs = writeScratch("long.tsv", `red dog\troter Hund\n${line}\tHund\n`);
  const { events } = await run({ source: undefined, target: undefined, pairs });
  deepEqual([events[0].pairs, events[0].skipped.tooLong], [1, 1]);
  const translator = await Translator.load(FIXTURE);
  throws(() => translator.translate([line]), /line 1 has \d+ tokens, and the limit is 4096/);
});

const many = (item, count = 4_900_000) => `[${`${item},`.repeat(count)}${item}]`;

function withHeader(json) {
  const length = Buffer.alloc(8);
  length.writeUInt32LE(json.length);
  return writeScratch("bomb.safetensors", Buffer.concat([length, Buffer.from(json)]));
}

test("a header that is built to fill the heap is refused by name", async () => {
  const shape = (list) => `{"a":{"dtype":"U8","data_offsets":[0,0],"shape":${list}}}`;
  for (const [json, pattern] of [
    [() => `{"a":${"[".repeat(99e6)}`, /nested more than 64 deep/],
    [() => `{"a":${many("{}", 33e6)}}`, /more than 5000000 values/],
    [() => `{"${'\\"'.repeat(49e6)}`, /not valid JSON/],
    [() => shape(many("-1")), /the shape of "a"/],
    [() => shape(many("1")), /at most 8 axes/],
    [() => `{"${"a".repeat(99e6)}":1}`, /the entry of "a{400}…"/],
  ]) {
    await rejects(loadSafetensors(withHeader(json())), RegExp(`bomb.safetensors: .*${pattern.source}`));
  }
});

test("so are a tokenizer and a checkpoint with millions of bad items", async () => {
  const copy = join(scratch, "checkpoint");
  cpSync(join(import.meta.dirname, "../fixtures/run-1/checkpoints/step-000003"), copy, { recursive: true });
  for (const [name, key, list] of [
    ["tokenizer.json", "merges", many("0")],
    ["checkpoint.json", "history", many("{}", 2_400_000)],
  ]) {
    const json = JSON.stringify(
      JSON.parse(readFileSync(join(copy, name), "utf8"), (k, value) => (k === key ? "HERE" : value)),
    );
    writeFileSync(join(copy, name), json.replace('"HERE"', list));
    await rejects(loadCheckpoint(copy, loadModel), RegExp(`${name}: .*${key}\\.0`));
  }
});

test.run();
