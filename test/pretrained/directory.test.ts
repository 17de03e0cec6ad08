import { cpSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { loadModel, saveModel } from "../../src/pretrained/directory.js";
import { Translator } from "../../src/tasks/translate.js";
import { assertRejects } from "../nn/helpers.js";
import { scratch } from "../text/helpers.js";
import { assertSameFile, FIXTURE } from "../train/helpers.js";

const config = JSON.parse(readFileSync(join(FIXTURE, "config.json"), "utf8"));
const copy = join(scratch, "model");
const inCopy = (file) => join(copy, file);
const setConfig = (changes) => () => writeFileSync(inCopy("config.json"), JSON.stringify({ ...config, ...changes }));
const setOptions = (changes) => setConfig({ options: { ...config.options, ...changes } });

test.before.each(() => cpSync(FIXTURE, copy, { recursive: true }));

test("what is saved today is format 1, byte for byte but for its checksums", async () => {
  await saveModel(scratch, config.options, await loadModel(FIXTURE));
  for (const file of ["config.json", "model.safetensors", "tokenizer.json"]) assertSameFile(scratch, FIXTURE, file);
});

test("a config with a byte-order mark and a note of the user's own still opens", async () => {
  writeFileSync(inCopy("config.json"), `\ufeff${JSON.stringify({ ...config, note: "mine" })}`);
  assert.equal((await Translator.load(copy)).translate(["seven"]), ["sieben"]);
});

test("another model's tokenizer of the same size is refused, and the model's own may be laid out anew", async () => {
  const [loaded, own] = [await loadModel(FIXTURE), readFileSync(inCopy("tokenizer.json"), "utf8")];
  await saveModel(copy, loaded.options, loaded);
  writeFileSync(inCopy("tokenizer.json"), JSON.stringify(JSON.parse(own)));
  await loadModel(copy);
  writeFileSync(inCopy("tokenizer.json"), own.replaceAll("ö", "é"));
  await assertRejects(loadModel(copy), /tokenizer.json is not the one that model.safetensors was trained with/);
});

const DAMAGE = {
  "no directory": [() => rmSync(copy, { recursive: true }), /not a model directory: it does not exist/],
  "no tokenizer": [() => rmSync(inCopy("tokenizer.json")), /it has no tokenizer.json/],
  "a cut-off config": [() => truncateSync(inCopy("config.json"), 30), /cannot load .*config.json/],
  "a cut-off tokenizer": [() => truncateSync(inCopy("tokenizer.json"), 300), /tokenizer.json/],
  "cut-off weights": [() => truncateSync(inCopy("model.safetensors"), 9000), /model.safetensors: it is cut off/],
  "a newer format": [setConfig({ formatVersion: 2 }), /format 2, .* upgrade heed/],
  "an unknown kind of model": [setConfig({ model: "mamba" }), /config.json: model: /],
  "another kind's name": [setConfig({ model: "rnn" }), /config.json: options.hidden: /],
  "a missing option": [setOptions({ heads: undefined }), /options.heads/],
  "an unknown option": [setOptions({ rotary: true }), /rotary/],
  "another vocabulary": [setOptions({ vocab: 999 }), /the tokenizer has \d+ tokens, not 999/],
  "another width": [setOptions({ dFF: 8 }), /do not match its config.json: .*inner.weight is \[\d+, 16\]/],
  "a huge size": [setOptions({ dFF: 1e9 }), /too few weights/],
  "a great many narrow layers": [setOptions({ dModel: 1, heads: 1, dFF: 1, encoderLayers: 1000 }), /so many layers/],
};

for (const [name, [damage, pattern]] of Object.entries(DAMAGE)) {
  test(`${name} is an error that says so`, async () => {
    damage();
    await assertRejects(Translator.load(copy), pattern);
  });
}

test.run();
