import {
  appendFileSync,
  cpSync,
  existsSync,
  promises,
  readdirSync,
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
import { Translator } from "../../src/tasks/translate.js";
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

/** A run that is aborted at its checkpoint of `step`. */
async function stopped(step, options = LONG) {
  const [out, stop] = [newPlace(), new AbortController()];
  const onEvent = (event) => event.type === "checkpoint" && event.step === step && stop.abort(new Error("enough"));
  await assertRejects(run({ ...options, out, checkpointEvery: 0, signal: stop.signal, onEvent }), /^enough$/);
  return out;
}

test("whatever a kill leaves on the disk resumes to the same model, best model and metrics", async () => {
  // Files appear and go by renaming, so a copy taken before each rename is a state that a kill can leave.
  const [out, copies, { rename }] = [newPlace(), [], promises];
  promises.rename = (from, to) => {
    if (!dirname(to).endsWith(".tmp")) copies.push(copyOf(out));
    return rename(from, to);
  };
  syncBuiltinESMExports();
  await run({ ...LONG, out, checkpointEvery: 0, keepCheckpoints: 1 }).finally(() => {
    promises.rename = rename;
    syncBuiltinESMExports();
  });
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
  rmSync(join(out, "model.safetensors"));
  await run({ ...LONG, out, resume: true });
  assertSameRun(out);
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
    ...Object.entries({ seed: 2, tokenize: "char", patience: 1 }),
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

test("a damaged or newer checkpoint is named, and the one before it serves", async () => {
  const out = await stopped(3);
  const newest = join(out, "checkpoints/step-000003");
  truncateSync(join(newest, "checkpoint.safetensors"), 20_000);
  await assertRejects(
    run({ ...LONG, out, resume: true }),
    /checkpoint.safetensors: it is cut off.*Without .*step-000003/,
  );
  writeFileSync(join(newest, "checkpoint.json"), '{ "formatVersion": 2 }');
  await assertRejects(run({ ...LONG, out, resume: true }), /checkpoint.json: it has format 2.*upgrade heed/);
  rmSync(newest, { recursive: true });
  assert.is((await run({ ...LONG, out, resume: true })).events[0].step, 2);
  assertSameRun(out);
});

test("weights that give NaN never become a checkpoint, and the last good one stays", async () => {
  const out = await stopped(1, { epochs: 9 });
  // A step reports the loss from before its update, so step 2 seems well, and leaves NaN in the weights.
  const checkpoint = await loadCheckpoint(join(out, "checkpoints/step-000001"));
  checkpoint.tensors.optimizer.get("0.mean").assign(NaN);
  rmSync(join(out, "checkpoints"), { recursive: true });
  await saveCheckpoint(join(out, "checkpoints"), checkpoint);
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

test("what is saved today is a checkpoint of format 1, byte for byte but for its checksums", async () => {
  const stored = join(RUN, "checkpoints/step-000003");
  const saved = await saveCheckpoint(newPlace(), await loadCheckpoint(stored));
  assert.equal([basename(saved), filesOf(saved)], [basename(stored), filesOf(stored)]);
  for (const name of filesOf(stored)) assertSameFile(saved, stored, name);
});

test.run();
