// Every kind of model beside the Transformer, through the trainer, the translator and the plots.
import { spawnSync } from "node:child_process";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { plotAttention, traceAttention } from "../../src/plot/index.js";
import { createModel, loadModel, MODEL_NAMES, saveModel } from "../../src/pretrained/directory.js";
import { Translator } from "../../src/tasks/translate.js";
import { assertClose, assertThrows } from "../helpers.js";
import { fixtureOf } from "../models/rivals.js";
import { assertRejects } from "../nn/helpers.js";
import { scratch } from "../text/helpers.js";
import { assertSameFile, ENGLISH, FIXTURE, GERMAN, source, target } from "./helpers.js";
import { newPlace, run, setupOf, weightsOf } from "./runs.js";

const KINDS = MODEL_NAMES.filter((kind) => kind !== "transformer");
const translators = Object.fromEntries(
  await Promise.all(KINDS.map(async (kind) => [kind, await Translator.load(fixtureOf(kind))])),
);
const NO_SIZES = { dModel: undefined, heads: undefined, dFF: undefined, layers: undefined };
const small = (model) => (model === "nat" ? { model } : { model, heads: undefined, dFF: undefined, hidden: 16 });
const configOf = (out) => JSON.parse(readFileSync(join(out, "config.json"), "utf8"));

for (const kind of KINDS) {
  test(`${kind}: its stored model translates, lists its best, and is saved again byte for byte`, async () => {
    assert.equal(translators[kind].translate(["", ...ENGLISH]), ["", ...GERMAN]);
    const [list] = translators[kind].nBest([ENGLISH[4]], 3);
    assert.ok(list[0].text === GERMAN[4] && list[0].score > list[1].score);
    const loaded = await loadModel(fixtureOf(kind));
    await saveModel(scratch, loaded.options, loaded);
    assert.equal(configOf(scratch), configOf(fixtureOf(kind)));
    assertSameFile(scratch, fixtureOf(kind), "model.safetensors");
  });

  test(`${kind}: it learns the pairs from nothing`, async () => {
    const { out } = await run({ ...small(kind), epochs: 60, dropout: 0 });
    assert.equal((await Translator.load(out)).translate(ENGLISH), GERMAN);
  });

  test(`${kind}: a validated run that is stopped and resumed ends with the same bits`, async () => {
    const options = { ...small(kind), batchTokens: 8, accumulate: 2, validSource: source, validTarget: target };
    const [out, controller] = [newPlace(), new AbortController()];
    const onEvent = ({ type }) => type === "epoch" && controller.abort();
    await assertRejects(run({ ...options, out, signal: controller.signal, onEvent }), /abort/);
    const { events } = await run({ ...options, out, resume: true });
    assert.ok(events[0].step > 0);
    assert.ok(weightsOf(out).equals(weightsOf((await run(options)).out)));
    await assertRejects(run({ out, resume: true }), new RegExp(`model: .* has ${kind}, not transformer`));
  });

  test(`${kind}: fine-tuning keeps its kind and what it has learned, with that kind's recipe`, async () => {
    const { out, events } = await run({ ...NO_SIZES, fineTune: fixtureOf(kind), lr: undefined, warmup: 100 });
    assert.equal(configOf(out).options, configOf(fixtureOf(kind)).options);
    assert.is(events[1].lr, setupOf({ model: kind, optimizer: "adam" }).recipe({ optimizer: "adam" }).lr * (1 / 100));
    assert.equal((await Translator.load(out)).translate(ENGLISH), GERMAN);
  });

  test(`${kind}: a config with a huge size is refused before it is built`, async () => {
    const [out, config] = [newPlace(), configOf(fixtureOf(kind))];
    cpSync(fixtureOf(kind), out, { recursive: true });
    for (const size of ["dModel", "hidden", "layers", "decoderLayers", "kernelSize", "maxLength"]) {
      if (!(size in config.options)) continue;
      writeFileSync(
        join(out, "config.json"),
        JSON.stringify({ ...config, options: { ...config.options, [size]: 1e9 } }),
      );
      await assertRejects(Translator.load(out), /too few weights/);
    }
  });
}

test("at the tiny preset every model is within 3% of the Transformer's size", () => {
  for (const model of MODEL_NAMES) {
    const parameters = createModel(setupOf({ model }).model).parameters();
    assertClose(
      parameters.reduce((sum, x) => sum + x.size, 0),
      2_605_568,
      { rtol: 0.03, what: model },
    );
  }
});

test("options that a model does not have are refused by name", async () => {
  await assertRejects(run({ model: "mamba" }), /model: expected one of convs2s, nat, rnn, rnn-attention, transformer/);
  await assertRejects(run({ model: "rnn" }), /heads: the rnn model has no such size/);
  await assertRejects(run({ cell: "lstm" }), /cell: the transformer model has no such size/);
  await assertRejects(run({ ...small("rnn"), hidden: 7 }), /train: hidden: .* must be even/);
  await assertRejects(run({ ...NO_SIZES, fineTune: FIXTURE, model: "nat" }), /it stays transformer, got nat/);
  assertThrows(() => translators.rnn.translate(["a"], { rounds: 2 }), /only a nat model takes rounds/);
  assertThrows(() => translators.nat.translate(["a"], { topK: 2 }), /nat model .* cannot sample/);
  assertThrows(() => translators.nat.translate(["a"], { lengthPenalty: 1 }), /no length penalty/);
  assertThrows(() => translators.nat.translate(["a"], { rounds: 0 }), /rounds must be a whole number/);
});

test("the models that write a token at a time can sample", () => {
  for (const kind of ["rnn", "rnn-attention", "convs2s"]) {
    assert.equal(translators[kind].translate(ENGLISH, { topK: 1 }), GERMAN);
    const [samples] = translators[kind].nBest([ENGLISH[0]], 4, { temperature: 100, seed: 1 });
    assert.is(new Set(samples.map(({ text }) => text)).size, 4);
  }
});

test("convs2s takes a line as long as its positions, and names a longer one", () => {
  const { convs2s } = translators;
  const line = (tokens) => Array(tokens).fill("dog").join(" ");
  assert.is(convs2s.translate([line(convs2s.model.maxLength)]).length, 1);
  assertThrows(() => convs2s.translate(["a", line(17)]), /line 2 has 17 tokens, and the limit is 16/);
});

test("each model's attention is traced and drawn, and a kind that it lacks is refused", () => {
  const layers = { rnn: [0, 0, 0], "rnn-attention": [0, 0, 1], convs2s: [0, 0, 2], nat: [1, 1, 1] };
  for (const kind of KINDS) {
    const trace = traceAttention(translators[kind], ENGLISH[5]);
    assert.equal([trace.encoder.length, trace.decoder.length, trace.cross.length], layers[kind]);
    for (const rows of trace.cross.flat()) {
      const sums = rows.map((row) => row.reduce((a, b) => a + b));
      assertClose(sums, Array(trace.target.length).fill(1), { atol: 1e-5 });
    }
    if (kind === "rnn") assertThrows(() => plotAttention(trace), /this model has no attention to draw/);
    else assert.ok(plotAttention(trace).spec.data.values.length >= trace.source.length * trace.target.length);
  }
  const drawn = (kind) => plotAttention(traceAttention(translators[kind], "red dog"), { kind: "decoder" });
  assertThrows(() => drawn("convs2s"), /no decoder attention, only cross/);
  assert.is(drawn("nat").spec.params[1].value[0], "<mask>");
});

test("the command line passes on --model, --hidden, --cell and --rounds", () => {
  const main = join(import.meta.dirname, "../../dist/cli/main.js");
  const heed = (...args) => spawnSync(process.execPath, [main, ...args], { encoding: "utf8" });
  const out = newPlace();
  const flags = "--model rnn-attention --cell lstm --hidden 4 --d-model 4 --epochs 1".split(" ");
  assert.is(heed("train", "--source", source, "--target", target, "--out", out, ...flags).status, 0);
  const { model, options } = configOf(out);
  assert.equal([model, options.cell, options.hidden], ["rnn-attention", "lstm", 4]);
  assert.match(heed("translate", out, source, "--rounds", "3").stderr, /only a nat model takes rounds/);
});

test.run();
