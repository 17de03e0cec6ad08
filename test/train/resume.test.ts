import {
  appendFileSync,
  chmodSync,
  cpSync,
  existsSync,
  promises,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { basename, dirname, join } from "node:path";
import { gzipSync } from "node:zlib";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { getRngState, manualSeed, rand } from "../../src/index.js";
import { loadModel, saveModel } from "../../src/pretrained/directory.js";
import { Translator, train } from "../../src/tasks/translate.js";
import { listCheckpoints, loadCheckpoint, saveCheckpoint } from "../../src/train/checkpoint.js";
import { assertNear, assertRejects } from "../nn/helpers.js";
import { writeScratch } from "../text/helpers.js";
import { assertSameFile, ENGLISH, FIXTURE, GERMAN, source, target } from "./helpers.js";
import { metricsOf, newPlace, run, weightsOf } from "./runs.js";

/** Three epochs of two steps, with dropout, a mean of two epochs and a best one. */
const LONG = {
  epochs: 3,
  average: 2,
  batchTokens: 8,
  accumulate: 2,
  clipNorm: 1,
  dModel: 8,
  validSource: source,
  validTarget: target,
};
const unbroken = await run(LONG);

const filesOf = (out) =>
  readdirSync(out, { recursive: true })
    .filter((name) => statSync(join(out, name)).isFile())
    .sort();
const stampsOf = (out) => filesOf(out).map((name) => [name, statSync(join(out, name)).mtimeMs]);
const stepsIn = async (out) =>
  (await listCheckpoints(join(out, "checkpoints"))).map((path) => Number(basename(path).slice(5)));

function copyOf(directory) {
  const out = newPlace();
  cpSync(directory, out, { recursive: true });
  return out;
}

function assertSameRun(out, expected = unbroken.out) {
  assert.ok(weightsOf(out).equals(weightsOf(expected)), "the model");
  assert.ok(weightsOf(join(out, "best")).equals(weightsOf(join(expected, "best"))), "the best model");
  assert.equal(metricsOf(out), metricsOf(expected));
}

/** Runs `work` while `name` of node:fs/promises is what `wrap` makes of it. */
async function withPatched(name, wrap, work) {
  const real = promises[name];
  promises[name] = wrap(real);
  syncBuiltinESMExports();
  return work().finally(() => {
    promises[name] = real;
    syncBuiltinESMExports();
  });
}

/** Files appear and go by renaming and linking, so a copy taken before each is a state that a kill can leave. */
async function statesDuring(options) {
  const copies = [];
  const copying = (real) => (from, to) => {
    if (!dirname(to).endsWith(".tmp")) copies.push(copyOf(options.out));
    return real(from, to);
  };
  await withPatched("rename", copying, () => withPatched("link", copying, () => run(options)));
  return copies;
}

const saveAgain = (directory, checkpoint) =>
  saveCheckpoint(directory, checkpoint, (folder) => saveModel(folder, checkpoint.saved.options, checkpoint.saved));

function zeroTheEnd(path) {
  const bytes = readFileSync(path);
  writeFileSync(path, bytes.fill(0, bytes.length - 1024));
}

/** A run that is aborted at its checkpoint of `step`. */
async function stopped(step, options = LONG) {
  const [out, stop] = [newPlace(), new AbortController()];
  const onEvent = (event) => event.type === "checkpoint" && event.step === step && stop.abort(new Error("enough"));
  await assertRejects(run({ ...options, out, checkpointEvery: 0, signal: stop.signal, onEvent }), /^enough$/);
  return out;
}

test("whatever a kill leaves on the disk resumes to the same model, best model and metrics", async () => {
  const out = newPlace();
  const copies = await statesDuring({ ...LONG, out, checkpointEvery: 0, keepCheckpoints: 1 });
  assertSameRun(out);
  const starts = new Set();
  for (const copy of copies) {
    const { events } = await run({ ...LONG, out: copy, resume: true });
    starts.add(events[0].step);
    assertSameRun(copy);
    assert.not.match(filesOf(copy).join(), ".tmp");
  }
  assert.equal([...starts], [0, 1, 2, 3, 4, 5]);
});

test("whatever a kill leaves of an overwrite is one whole model, and resumes to the new one", async () => {
  const [{ out }, next] = [await run({ vocab: 270 }), { dModel: 8, epochs: 1, checkpointEvery: 1e6 }];
  chmodSync(join(out, "model.safetensors"), 0o600);
  const copies = await statesDuring({ ...next, out, overwrite: true });
  assert.is(statSync(join(out, "model.safetensors")).mode & 0o777, 0o600);
  const widths = new Set();
  for (const copy of copies) {
    widths.add((await loadModel(copy)).model.dModel);
    await run({ ...next, out: copy, resume: true });
    assert.equal([weightsOf(copy), filesOf(copy)], [weightsOf(out), filesOf(out)]);
  }
  assert.equal([...widths], [16, 8]);
});

test("a second run in one directory is refused, and does not disturb the first", async () => {
  const out = newPlace();
  let second: Promise<void>;
  const onEvent = () => {
    second ??= assertRejects(run({ ...LONG, out, resume: true, overwrite: true }), /another run is using/);
  };
  await run({ ...LONG, out, onEvent });
  await second;
  assertSameRun(out);
});

test("a file system that can neither sync nor link holds a run all the same", async () => {
  const [out, synced] = [newPlace(), []];
  const refuse = () => Promise.reject(Object.assign(new Error("invalid argument"), { code: "EINVAL" }));
  const unsyncable = (open) => async (path, flags) =>
    Object.assign(await open(path, flags), { sync: () => synced.push(path) && refuse() });
  await withPatched("open", unsyncable, () =>
    withPatched(
      "link",
      () => refuse,
      () => run({ ...LONG, out, checkpointEvery: 0 }),
    ),
  );
  assertSameRun(out);
  assert.is(synced.at(-1), out);
});

test("a run and its caller each keep their own random numbers, even between steps", async () => {
  manualSeed(7);
  let draws = 0;
  const timer = setInterval(() => rand([++draws]).dispose());
  const { out } = await run({ ...LONG, onEvent: () => rand([++draws]).dispose() }).finally(() => clearInterval(timer));
  assert.equal(getRngState(), { seed: 7, calls: draws });
  assertSameRun(out);
});

test("an abort saves a checkpoint that translates, and a cut-off line of metrics does no harm", async () => {
  const [out, stop] = [newPlace(), new AbortController()];
  const onEvent = (event) => event.type === "epoch" && stop.abort();
  await assertRejects(run({ ...LONG, out, signal: stop.signal, onEvent }), /aborted/);
  assert.equal([await stepsIn(out), existsSync(join(out, "model.safetensors"))], [[2], false]);
  const [checkpoint, best] = await Promise.all(
    ["checkpoints/step-000002", "best"].map((name) => Translator.load(join(out, name))),
  );
  assert.equal(checkpoint.translate(["red dog"], { beam: 1 }), best.translate(["red dog"], { beam: 1 }));
  appendFileSync(join(out, "metrics.jsonl"), '{"type":"step","step":1');
  const { result } = await run({ ...LONG, out, resume: true });
  assertSameRun(out);
  assert.equal(
    result.epochs.map(({ loss }) => loss),
    unbroken.result.epochs.map(({ loss }) => loss),
  );
});

test("a signal that has already aborted leaves nothing", async () => {
  const out = newPlace();
  await assertRejects(run({ out, signal: AbortSignal.abort() }), /aborted/);
  assert.not(existsSync(out));
});

test("checkpoints wait for their timer, and only the newest are kept", async () => {
  assert.equal(await stepsIn((await run({ ...LONG, checkpointEvery: 1e6 })).out), []);
  assert.equal(await stepsIn(await stopped(4)), [4, 3]);
  assert.equal(await stepsIn(await stopped(4, { ...LONG, keepCheckpoints: 3 })), [4, 3, 2]);
});

test("resuming nothing begins the run, and resuming a finished one writes nothing", async () => {
  const { out, result } = await run({ ...LONG, resume: true });
  assertSameRun(out);
  const before = stampsOf(out);
  const again = await run({ ...LONG, out, resume: true, overwrite: true });
  assert.equal([again.events, { ...again.result, seconds: 0 }, stampsOf(out)], [[], { ...result, seconds: 0 }, before]);
  for (const spoil of [rmSync, zeroTheEnd]) {
    spoil(join(out, "model.safetensors"));
    assert.match((await run({ ...LONG, out, resume: true })).events[0].notes[0], "its model must be made again");
    assertSameRun(out);
  }
});

test("another option or text is refused by name and changes nothing, but the text may be repacked", async () => {
  const out = await stopped(3);
  const before = stampsOf(out);
  const other = writeScratch("other.de", GERMAN.toReversed().join("\n"));
  for (const [change, pattern] of [
    [{ lr: 0.01 }, /lr: the run that is being resumed has 0.02, not 0.01/],
    [{ clipNorm: undefined }, /clipNorm: .* has 1, not none/],
    ...Object.entries({ dModel: 4, heads: 1, dFF: 4, layers: 2, norm: "post", dropout: 0, vocab: 300, epochs: 4 }),
    ...Object.entries({ batchTokens: 9, accumulate: 1, maxLength: 9, warmup: 9, labelSmoothing: 0, average: 1 }),
    ...Object.entries({ seed: 2, tokenize: "char", patience: 1, schedule: "linear", weightDecay: 0.1 }),
    [{ target: other }, /the target text is not what the run began with/],
    [{ validSource: other }, /the validation source text/],
    [{ validSource: undefined, validTarget: undefined }, /the validation source text/],
    [{ resume: false }, /run.json already exists: pass --resume .* --overwrite/],
  ].map(([key, value]) => (typeof key === "string" ? [{ [key]: value }, RegExp(`${key}: the run`)] : [key, value]))) {
    await assertRejects(run({ ...LONG, out, resume: true, ...change }), pattern);
  }
  assert.equal(stampsOf(out), before);
  const pairs = writeScratch("moved.gz", gzipSync(ENGLISH.map((line, i) => `${line}\t${GERMAN[i]}\r\n`).join("")));
  await run({ ...LONG, out, resume: true, source: undefined, target: undefined, pairs });
  assertSameRun(out);
});

test("a run records the defaults that it settled on, and resumes when they are spelt out", async () => {
  for (const [optimizer, settled] of [
    ["muon", { vocab: 1000, wordDropout: 0.05 }],
    ["adam", { vocab: 10_000, wordDropout: 0 }],
  ]) {
    const options = { optimizer, epochs: 8 };
    const { out } = await run(options);
    const { vocab, wordDropout } = JSON.parse(readFileSync(join(out, "run.json"), "utf8")).options;
    assert.equal({ vocab, wordDropout }, settled);
    await run({ ...options, ...settled, out, resume: true });
  }
});

test("resume does not replace a model that has no run", async () => {
  const out = copyOf(FIXTURE);
  await assertRejects(run({ out, resume: true }), /config.json already exists: choose another --out/);
  assert.ok(weightsOf(out).equals(weightsOf(FIXTURE)));
});

test("overwrite removes the old run's files, and no others", async () => {
  const out = await stopped(3);
  for (const name of ["best/notes", "checkpoints/notes", "notes.tmp"]) writeFileSync(join(out, name), "mine");
  await run({ out, overwrite: true, checkpointEvery: 1e6 });
  const kept =
    "best/notes checkpoints/notes config.json metrics.jsonl model.safetensors notes.tmp run.json tokenizer.json";
  assert.equal([filesOf(out).join(" "), metricsOf(out)], [kept, metricsOf((await run()).out)]);
});

test("a damaged checkpoint is named and the one before it serves, but a newer format is left alone", async () => {
  const stop = await stopped(3);
  for (const [name, spoil, pattern] of [
    ["model.safetensors", zeroTheEnd, /step-000003.model.safetensors: it is damaged/],
    ["checkpoint.safetensors", zeroTheEnd, /checkpoint.safetensors: it is damaged/],
    ["tokenizer.json", truncateSync, /tokenizer.json/],
  ]) {
    const out = copyOf(stop);
    spoil(join(out, "checkpoints/step-000003", name));
    const [start] = (await run({ ...LONG, out, resume: true, checkpointEvery: 0 })).events;
    assert.is(start.step, 2);
    assert.match(start.notes[0], pattern);
    assertSameRun(out);
  }
  for (const step of [2, 3]) zeroTheEnd(join(stop, `checkpoints/step-00000${step}/model.safetensors`));
  await assertRejects(run({ ...LONG, out: stop, resume: true }), /damaged.*No earlier checkpoint opens/);
  writeFileSync(join(stop, "checkpoints/step-000003/checkpoint.json"), '{ "formatVersion": 2 }');
  await assertRejects(run({ ...LONG, out: stop, resume: true }), /checkpoint.json: it has format 2.*upgrade heed$/);
  assert.equal(await stepsIn(stop), [3, 2]);
});

test("weights that give NaN never become a checkpoint, and the last good one stays", async () => {
  const out = await stopped(1, { epochs: 9 });
  // A step reports the loss from before its update, so step 2 seems well, and leaves NaN in the weights.
  const checkpoint = await loadCheckpoint(join(out, "checkpoints/step-000001"), loadModel);
  checkpoint.tensors.optimizer.get("0.mean").assign(NaN);
  rmSync(join(out, "checkpoints"), { recursive: true });
  await saveAgain(join(out, "checkpoints"), checkpoint);
  const resumed = { epochs: 9, out, resume: true, keepCheckpoints: 1 };
  await assertRejects(run({ ...resumed, checkpointEvery: 0 }), /the loss became NaN after step 2/);
  await assertRejects(run({ ...resumed, checkpointEvery: 1e6 }), /the loss became NaN at step 3, in epoch 3/);
  assert.equal([await stepsIn(out), metricsOf(out).at(-1).step], [[1], 2]);
});

test("patience that began before a stop runs out at the same epoch", async () => {
  const valid = { validSource: writeScratch("odd.en", "red dog\n"), validTarget: writeScratch("odd.de", "xyz?\n") };
  const options = { ...valid, epochs: 50, patience: 3 };
  const { out, result } = await run(options);
  assert.equal([result.stoppedEarly, result.epochs.length], [true, result.bestEpoch + 3]);
  const ofBest = await run({ epochs: result.bestEpoch, average: 1 });
  assert.ok(weightsOf(out).equals(weightsOf(ofBest.out)));
  const broken = await stopped(result.steps - 1, options);
  rmSync(join(broken, "best"), { recursive: true });
  await run({ ...options, out: broken, resume: true });
  assertSameRun(broken, out);
});

/** A run of format 1 that was stopped in its second epoch. It stands for users' runs: never make it again. */
const RUN = join(import.meta.dirname, "../fixtures/run-1");

test("a run of format 1 resumes to the results that it had unbroken", async () => {
  const out = copyOf(RUN);
  const text = {
    source: undefined,
    target: undefined,
    pairs: join(out, "pairs.tsv"),
    validPairs: join(out, "pairs.tsv"),
  };
  const sizes = { dModel: 4, heads: 1, dFF: 4, vocab: 290, dropout: 0 };
  const { events, result } = await run({
    ...text,
    ...sizes,
    epochs: 3,
    average: 3,
    batchTokens: 16,
    warmup: 2,
    out,
    resume: true,
  });
  assert.equal([events[0].step, metricsOf(out).slice(0, 5)], [3, metricsOf(RUN)]);
  assertNear(
    result.epochs.map(({ loss, validLoss }) => [loss, validLoss]),
    [5.77992, 5.4802, 5.50452, 5.29067, 5.33779, 5.16187],
    1e-4,
  );
  const { model } = await Translator.load(out);
  assertNear(model.embedding.weight.toArray()[259], [0.87515, 0.50335, 0.52459, -0.43695], 1e-4);
});

test("a run of format 1 keeps its recipe, and its header and quotation marks as text, however often it resumes", async () => {
  const [out, stop] = [copyOf(join(RUN, "../run-1-header")), new AbortController()];
  const options = {
    pairs: join(out, "pairs.tsv"),
    out,
    resume: true,
    dModel: 4,
    heads: 1,
    dFF: 4,
    layers: 1,
    vocab: 290,
  };
  const onEvent = ({ type }) => type === "epoch" && stop.abort();
  await assertRejects(train({ ...options, epochs: 6, signal: stop.signal, onEvent }), /abort/);
  const { epochs } = await train({ ...options, epochs: 6 });
  const losses = epochs.map(({ loss }) => loss);
  assertNear(losses, [5.87601, 6.21544, 6.12581, 6.07056, 6.0983, 5.96648], 1e-4);
  const bias = (await loadModel(out)).model.stateDict().get("transformer.decoder.norm.bias");
  assertNear(bias.mul(1e5), [6.56345, -6.00621, -5.88014, -6.7488], 1e-2);
});

test("a run of format 2 keeps the Muon that it began with, and drops no words", async () => {
  const [out, pairs] = [copyOf(join(RUN, "../run-2")), join(RUN, "pairs.tsv")];
  const sizes = { dModel: 4, hidden: 4, layers: 1, vocab: 290, maxLength: 16 };
  const { epochs } = await train({ pairs, out, resume: true, model: "convs2s", ...sizes });
  const losses = epochs.map(({ loss }) => loss);
  assertNear(losses, [6.63949, 6.50403, 5.76626, 6.00173, 6.10151, 5.71663], 1e-4);
});

test("what is saved today is a checkpoint of format 1, byte for byte but for its checksums", async () => {
  const stored = join(RUN, "checkpoints/step-000003");
  const saved = await saveAgain(newPlace(), await loadCheckpoint(stored, loadModel));
  assert.equal([basename(saved), filesOf(saved)], [basename(stored), filesOf(stored)]);
  for (const name of filesOf(stored)) assertSameFile(saved, stored, name);
});

test.run();
