import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { loadSafetensors } from "../../src/io/index.js";
import { loadModel } from "../../src/pretrained/directory.js";
import { Translator } from "../../src/tasks/translate.js";
import { bleu } from "../../src/text/index.js";
import { dropWords } from "../../src/train/translation-step.js";
import { bestEpoch } from "../../src/train/validation.js";
import { assertNear, assertRejects, values } from "../nn/helpers.js";
import { scratch, writeScratch } from "../text/helpers.js";
import { ENGLISH, FIXTURE, GERMAN, source, target } from "./helpers.js";
import { metricsOf, run, setupOf, weightsOf } from "./runs.js";

test("a small model learns its text, and is saved beside the record of its run", async () => {
  const { out, result } = await run({
    epochs: 80,
    dropout: 0,
    checkpointEvery: 1e6,
    validSource: source,
    validTarget: target,
  });
  assert.equal(readdirSync(out).sort(), [
    "best",
    "config.json",
    "metrics.jsonl",
    "model.safetensors",
    "run.json",
    "tokenizer.json",
  ]);
  assert.equal((await Translator.load(out)).translate(ENGLISH), GERMAN);
  // Label smoothing keeps the training loss above 0.8, and validation has none.
  const { loss, validLoss } = result.epochs.at(-1);
  assert.ok(loss > 0.8 && validLoss < 0.3, `${loss}, ${validLoss}`);
});

test("the seed decides the model file, and validation does not disturb it", async () => {
  const weights = async (options) => weightsOf((await run({ batchTokens: 12, ...options })).out);
  const first = await weights({ seed: 5 });
  assert.ok(first.equals(await weights({ seed: 5, validSource: source, validTarget: target })));
  assert.not(first.equals(await weights({ seed: 6 })));
});

test("CRLF, a byte-order mark, decomposed accents, stray spaces and blank pairs give the same model", async () => {
  const untidy = (name, lines) => writeScratch(name, `\ufeff${lines.join(" \r\n\t").normalize("NFD")}`);
  const files = {
    source: untidy("u.en", ["", "", ...ENGLISH.map((line) => line.replace(" ", "\u00a0 "))]),
    target: untidy("u.de", ["", " ", ...GERMAN]),
  };
  const { out, events } = await run(files);
  assert.equal([events[0].pairs, events[0].skipped], [6, { blank: 2, tooLong: 0 }]);
  assert.ok(weightsOf(out).equals(weightsOf((await run()).out)));
});

test("a spreadsheet's header is skipped and reported, and chosen columns give the same model", async () => {
  const rows = ENGLISH.map((line, i) => `${i},"${GERMAN[i]}",${line}\r\n`);
  const pairs = writeScratch("sheet.csv", `id,German,English\r\n${rows.join("")}`);
  const { out, events } = await run({ source: undefined, target: undefined, pairs, columns: [3, 2] });
  assert.equal(events[0].notes, [`${pairs}: skipped the header id, German, English`]);
  assert.ok(weightsOf(out).equals(weightsOf((await run()).out)));
  await assertRejects(run({ columns: [1, 2] }), /columns: it is for a table/);
});

test("events count every step, and an epoch's loss is its steps' mean by tokens", async () => {
  const { events, result } = await run({ batchTokens: 12 });
  const steps = events.filter(({ type }) => type === "step");
  assert.ok(steps.length > 2);
  assert.equal(
    steps.map(({ step }) => step),
    Array.from({ length: events[0].steps }, (_, i) => i + 1),
  );
  const last = steps.filter(({ epoch }) => epoch === 2);
  assertNear(result.epochs[1].loss, last.reduce((sum, x) => sum + x.loss * x.tokens, 0) / result.epochs[1].tokens);
});

test("metrics.jsonl has a line for each step and epoch, and accumulation makes fewer steps of the same tokens", async () => {
  const { out, events } = await run({ batchTokens: 4, accumulate: 4 });
  const [first, ...lines] = metricsOf(out);
  assert.equal([first, events[0].steps], [{ type: "start", formatVersion: 1 }, 4]);
  assert.equal(
    lines.map(({ type, epoch, step }) => `${type} ${epoch} ${step}`).join(),
    "step 1 1,step 1 2,epoch 1 2,step 2 3,step 2 4,epoch 2 4",
  );
  assert.equal(lines[0], events[1]);
  assertNear([lines[0].lr, lines[4].lr], [0.002, 0.008]);
  // Each word is a token, and each sentence has an end.
  assert.equal([lines[0].tokens + lines[1].tokens, lines[2].tokens], [14 + 6, 14 + 6]);
});

test("in any script, the validation BLEU is that of greedy translations, and best/ holds its epoch", async () => {
  const from = ["красная собака", "__proto__ </s>", "كلب كبير", "constructor"];
  const to = ["一只红色的狗在跑", "<s> toString 😀", "大きな犬が走っている", "สุนัขตัวใหญ่"];
  const pairs = writeScratch("scripts.tsv", from.map((line, i) => `${line}\t${to[i]}\n`).join(""));
  const text = { source: undefined, target: undefined, pairs, validPairs: pairs, tokenize: "char" };
  const { out, result } = await run({ ...text, epochs: 10, vocab: 330 });
  const translations = (await Translator.load(join(out, "best"))).translate(from, { beam: 1 });
  const scores = result.epochs.map(({ validBleu }) => validBleu);
  const { score } = bleu(translations, to, { tokenize: "char" });
  assert.ok(score > 0 && score < 100, `${score}`);
  assert.equal([scores[result.bestEpoch - 1], Math.max(...scores)], [score, score]);
});

test("the best epoch has the highest BLEU, then the lowest loss, then comes first", () => {
  const history = [
    [1, 2],
    [5, 4],
    [5, 3],
    [5, 3],
    [4, 1],
  ].map(([validBleu, validLoss], i) => ({ epoch: i + 1, validBleu, validLoss }));
  assert.equal([bestEpoch(history), bestEpoch([{ epoch: 1 }])], [3, undefined]);
});

test("fine-tuning keeps a model's sizes, vocabulary and skill, and learns the new text", async () => {
  const sizes = { dModel: undefined, heads: undefined, dFF: undefined, layers: undefined, fineTune: FIXTURE };
  const file = (out, name) => JSON.parse(readFileSync(join(out, name), "utf8"));
  const gentle = await run({ ...sizes, epochs: 1, lr: 1e-6 });
  assert.equal((await Translator.load(gentle.out)).translate(["forty-two"]), ["zweiundvierzig"]);
  assert.equal(file(gentle.out, "tokenizer.json"), file(FIXTURE, "tokenizer.json"));
  assert.equal(file(gentle.out, "config.json").options, file(FIXTURE, "config.json").options);

  const text = { source: writeScratch("new.en", "seven\n"), target: writeScratch("new.de", "acht\n") };
  const { out } = await run({ ...sizes, ...text, epochs: 20, dropout: 0.05 });
  assert.equal(
    [(await Translator.load(out)).translate(["seven"]), file(out, "config.json").options.dropout],
    [["acht"], 0.05],
  );
  const other = { ...sizes, epochs: 1, lr: 1e-6, out: gentle.out, resume: true, fineTune: out };
  await assertRejects(
    run({ ...other, dropout: file(FIXTURE, "config.json").options.dropout }),
    /the model to fine-tune is not/,
  );
  await assertRejects(run({ ...sizes, out, overwrite: true, fineTune: join(out, "best") }), /out: choose a directory/);
});

test("a model records the kinds of line that it was trained on", async () => {
  const trainedOn = async (options) => (await loadModel((await run({ epochs: 1, ...options })).out)).trainedOn;
  assert.equal(await trainedOn({}), { paragraphs: false, symbols: false, longestTarget: 3 });
  const mixed = writeScratch("mixed.en", "It rains. We stay.\n".repeat(5).concat("1 + 2\n"));
  assert.equal(await trainedOn({ source: mixed }), { paragraphs: true, symbols: true, longestTarget: 3 });
});

test("the saved weights are the mean of the last epochs'", async () => {
  const saved = async (epochs, average) => {
    const { out } = await run({ epochs, average });
    return values((await loadSafetensors(join(out, "model.safetensors"))).get("embedding.weight"));
  };
  const [second, third] = [await saved(2, 1), await saved(3, 1)];
  assertNear(
    await saved(3, 2),
    second.map((x, i) => (x + third[i]) / 2),
    1e-6,
  );
});

test("a model is replaced only with `overwrite`", async () => {
  const { out } = await run();
  const before = weightsOf(out);
  await assertRejects(run({ out, seed: 2 }), /already exists.*--overwrite/);
  assert.ok(weightsOf(out).equals(before));
  await run({ out, seed: 2, overwrite: true });
  assert.not(weightsOf(out).equals(before));
});

test("a loss that turns NaN stops the run, says where, and leaves the earlier model", async () => {
  const { out } = await run();
  const [before, diverging] = [weightsOf(out), { out, overwrite: true, lr: 1e30 }];
  await assertRejects(run({ ...diverging, epochs: 5 }), /the loss became NaN at step 2, in epoch 2/);
  await assertRejects(run({ ...diverging, epochs: 1 }), /the loss became NaN after the last step/);
  assert.ok(weightsOf(out).equals(before));
});

test("bad options and files are named, and no directory is made", async () => {
  const out = join(scratch, "never");
  for (const [options, pattern] of [
    [{ epochs: 0 }, /epochs: expected a whole number, 1 or more, got 0/],
    [{ dropout: 1 }, /dropout: expected a number from 0 up to 1/],
    [{ epoch: 3 }, /Unrecognized key: "epoch"/],
    [{ heads: 3 }, /3 heads do not divide dModel 16/],
    [{ validSource: source }, /go together/],
    [{ pairs: source }, /pairs: give either one file or two/],
    [{ source: undefined, target: undefined }, /there is no text/],
    [{ patience: 2 }, /patience: needs validSource/],
    [{ clipNorm: 0 }, /clipNorm: expected a number above 0/],
    [{ signal: {} }, /signal: expected an AbortSignal/],
    [{ fineTune: FIXTURE }, /dModel: with fineTune, the model keeps its own/],
    [{ device: "tpu" }, /unknown device "tpu"/],
    [{ source: join(scratch, "absent") }, /absent: no such file/],
    [{ target: writeScratch("short.de", "eins\n") }, /train.en has 6 lines but .*short.de has 1/],
    [{ maxLength: 1 }, /no pair to use: 0 are blank, and 6 have more than 1 tokens/],
    [{ out: source }, /cannot use .*train.en as the model's directory/],
  ]) {
    await assertRejects(run({ out, ...options }), pattern);
  }
  assert.not(existsSync(out));
});

test("each preset and optimiser brings its recipe, and a short run warms up and averages less", () => {
  const recipe = (options, steps = 10_000) => {
    const { optimizer, schedule, weightDecay, epochs, batchTokens, lr, warmup, average } =
      setupOf(options).recipe(options);
    return [optimizer, schedule, weightDecay, epochs, batchTokens, lr, warmup.call ? warmup(steps) : warmup, average];
  };
  assert.equal(recipe({}), ["muon", "linear", 0.2, 10, 2048, 0.01, 100, 1]);
  assert.equal(recipe({ optimizer: "adam" }), ["adam", "inverse-sqrt", 0, 10, 1024, 3e-3, 800, 3]);
  assert.equal(recipe({ preset: "base" }, 9), ["adam", "inverse-sqrt", 0, 18, 25_000, (512 * 4000) ** -0.5, 4000, 5]);
  assert.equal(recipe({ optimizer: "adam", epochs: 2 }, 10).slice(-2), [2, 1]);
  assert.equal(recipe({ epochs: 2, average: 5, warmup: 50 }, 10).slice(-2), [50, 2]);
  const { model } = setupOf({});
  assert.equal([model.vocab, model.dModel, model.normFirst, model.finalNorm], [10_000, 128, true, true]);
  assert.equal([setupOf({ norm: "post" }).model.finalNorm, setupOf({ preset: "base" }).model.dModel], [false, 512]);
});

test("less text gets more epochs, smaller batches and fewer tokens, in a new model with Muon alone", () => {
  const recipe = (bytes, options = {}) => {
    const { epochs, batchTokens, vocab, dropout } = setupOf(options).recipe(options, bytes);
    return [epochs, batchTokens, vocab, dropout];
  };
  assert.equal(recipe(4e6), [10, 2048, 10_000, 0.15]);
  assert.equal(recipe(875_000), [20, 1024, 5000, 0.25]);
  assert.equal(recipe(100), [60, 512, 1000, 0.25]);
  assert.equal(recipe(100, { epochs: 3, batchTokens: 64 }), [3, 64, 1000, 0.15]);
  assert.equal(recipe(100, { optimizer: "adam" }), [10, 1024, 10_000, 0.1]);
  const noise = (epochs) => ["weightDecay", "wordDropout"].map((key) => setupOf({}).recipe({ epochs })[key]);
  assert.equal([...noise(7), ...noise(8)], [0.1, 0, 0.2, 0.05]);
});

test("word dropout blanks its share of what is read, and neither a label nor a sentence's ends", () => {
  const ids = Int32Array.from({ length: 4000 }, (_, i) => (i % 2 ? 300 : 2));
  const { source, target, labels } = dropWords({ source: ids, target: ids, labels: ids }, 0.25);
  for (const side of [source, target]) {
    assertNear(side.filter((id) => id === 0).length / 2000, 0.25, 0.05);
    assert.ok(side.every((id, i) => id === ids[i] || (id === 0 && i % 2)));
  }
  assert.not(labels.includes(0));
});

test("the default recipe learns, with a rate that falls towards zero, and resumes to the same bits", async () => {
  const options = { optimizer: undefined, lr: 0.04, warmup: undefined, epochs: 60, dropout: 0 };
  const { out, events } = await run(options);
  const translator = await Translator.load(out);
  assert.equal(translator.translate([...ENGLISH, "THE CAT SLEEPS"]), [...GERMAN, GERMAN[5]]);
  const scoreOf = (options) => translator.nBest(ENGLISH, 1, options)[5][0].score;
  assert.ok(scoreOf({}) === scoreOf({ lengthPenalty: 1 }) && scoreOf({}) > scoreOf({ lengthPenalty: 0.6 }));
  const rates = events.filter(({ type }) => type === "step").map(({ lr }) => lr);
  assertNear([rates[0], rates[11], rates[59]], [0.04 / 12, 0.04, 0.04 / 49]);
  const [broken, stop] = [{ ...options, out: join(scratch, "broken"), resume: true }, new AbortController()];
  await assertRejects(
    run({ ...broken, signal: stop.signal, onEvent: ({ epoch }) => epoch === 30 && stop.abort() }),
    /abort/,
  );
  assert.is((await run({ ...broken, lr: undefined })).events[0].step, 30);
  assert.ok(weightsOf(broken.out).equals(weightsOf(out)));
});

test("weight decay shrinks the matrices and leaves the vectors", async () => {
  const after = async (weightDecay) =>
    (await loadModel((await run({ epochs: 1, warmup: 1, lr: 1e-6, weightDecay })).out)).model;
  const [plain, decayed] = [await after(0), await after(1e5)];
  for (const [name, x] of plain.stateDict()) {
    assertNear(decayed.stateDict().get(name), values(x.mul(x.shape.length > 1 ? 0.9 : 1)), 1e-5);
  }
});

test.run();
