import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { assertClose } from "../helpers.js";
import { scratch, writeScratch } from "../text/helpers.js";
import { MAIN, mpirun, program, reportsOf, SIMULATED, start } from "./helpers.js";
import { assertSameWeights, freshOut, pairs, trainAlone, trainOn, trainProgram } from "./runs.js";

const weightsOf = (out) => readFileSync(join(out, "model.safetensors"));
const column = (epochs, key) => epochs.map((epoch) => epoch[key]);

function assertAgree(reports) {
  for (const { digest, epochs } of reports) assert.equal([digest, epochs], [reports[0].digest, reports[0].epochs]);
}

for (const [ranks, accumulate] of [
  [2, 2],
  [3, 1],
]) {
  test(`${ranks} ranks agree to the bit, and end as one process does with their batches combined`, async () => {
    const out = freshOut();
    const reports = await trainOn(ranks, { out, accumulate });
    const alone = await trainAlone({ accumulate: ranks * accumulate });
    assert.is(reports.length, ranks);
    assertAgree(reports);
    await assertSameWeights(out, alone.out);
    const [{ epochs, start }] = reports;
    for (const key of ["step", "tokens", "loss"]) assertClose(column(epochs, key), column(alone.epochs, key));
    assert.equal(column(reports, "start").filter(Boolean), [{ ...start, steps: alone.steps }]);
  });
}

test("those runs have a last round in which a rank has no batch", async () => {
  assert.equal(column((await trainAlone({})).epochs, "step"), [7, 14, 21]);
});

test("on two simulated GPUs, replayed steps agree to the bit and end as the CPU does", async () => {
  const out = freshOut();
  const reports = await trainOn(2, { out, device: "cuda", dtype: "float32" }, SIMULATED);
  assert.equal(column(reports, "device"), ["cuda", "cuda:1"]);
  assertAgree(reports);
  await assertSameWeights(out, (await trainAlone({ accumulate: 2 })).out);
});

test("a killed rank ends the job, and its last checkpoint resumes to the same bits, dropout included", async () => {
  const [out, unbroken] = [freshOut(), freshOut()];
  const options = { dropout: 0.2, checkpointEvery: 0, resume: true };
  const killed = await mpirun(2, trainProgram({ ...options, out, fault: { rank: 1, step: 5, kind: "kill" } }));
  assert.is(killed.status, 137);
  assert.match(killed.stderr, /rank 1 .* exited on signal 9/);
  const [resumed] = await trainOn(2, { ...options, out });
  assert.is(resumed.start.step, 4);
  await trainOn(2, { dropout: 0.2, out: unbroken });
  assert.ok(weightsOf(out).equals(weightsOf(unbroken)));
});

test("one rank's signal stops them all at a checkpoint, which resumes on other numbers of ranks", async () => {
  const run = { out: freshOut(), resume: true };
  const stopped = await trainOn(2, { ...run, accumulate: 3, fault: { rank: 1, step: 1, kind: "stop" } });
  assert.equal(
    [column(stopped, "error"), column(stopped, "taken")],
    [
      ["rank 1: enough", "enough"],
      [1, 1],
    ],
  );
  const [again] = await trainOn(3, { ...run, accumulate: 2, fault: { rank: 0, step: 2, kind: "stop" } });
  assert.equal([again.start.step, again.start.steps], [1, 6]);
  await trainAlone({ ...run, accumulate: 6 });
  await assertSameWeights(run.out, (await trainAlone({ accumulate: 6 })).out);
});

test("a run resumed on more ranks with the same flags takes larger steps, and sees every pair once", async () => {
  const [run, stop] = [{ out: freshOut(), resume: true }, new AbortController()];
  const onEvent = ({ type, step }) => type === "checkpoint" && step === 2 && stop.abort();
  await trainAlone({ ...run, checkpointEvery: 0, signal: stop.signal, onEvent }).catch(() => {});
  const [{ start, epochs }] = await trainOn(2, run);
  assert.equal([start.steps, column(epochs, "step")], [13, [5, 9, 13]]);
  assert.equal(column(epochs, "tokens"), column((await trainAlone({})).epochs, "tokens"));
});

test("every rank fine-tunes another kind of model with that kind's recipe", async () => {
  const unsized = { dModel: undefined, heads: undefined, dFF: undefined, layers: undefined, lr: undefined };
  const { out: fineTune } = await trainAlone({
    ...unsized,
    model: "rnn",
    dModel: 16,
    hidden: 16,
    layers: 1,
    epochs: 1,
  });
  const [out, options] = [freshOut(), { ...unsized, fineTune, epochs: 1 }];
  assertAgree(await trainOn(2, { ...options, out }));
  await assertSameWeights(out, (await trainAlone({ ...options, accumulate: 2 })).out);
});

test("two ranks fine-tune adapters as one process does with their batches combined", async () => {
  const fineTune = join(import.meta.dirname, "../fixtures/pretrained/t5");
  const options = {
    dModel: undefined,
    heads: undefined,
    dFF: undefined,
    layers: undefined,
    fineTune,
    lora: 2,
    epochs: 1,
  };
  const reports = await trainOn(2, { ...options, out: freshOut() });
  assertAgree(reports);
  const { epochs } = await trainAlone({ ...options, accumulate: 2 });
  assertClose(column(reports[0].epochs, "validLoss"), column(epochs, "validLoss"), { rtol: 1e-5 });
});

test("patience runs out on every rank at once", async () => {
  const validPairs = writeScratch("valid.tsv", "a\tzzzzzzzz\n");
  const reports = await trainOn(2, { out: freshOut(), validPairs, patience: 1, epochs: 50 });
  assertAgree(reports);
  assert.equal(column(reports, "stoppedEarly"), [true, true]);
});

const FLAGS = ["--pairs", pairs, ..."--d-model 16 --heads 2 --layers 1 --batch-tokens 20 --warmup 2".split(" ")];
const linesWith = (text, pattern) => text.split("\n").filter((line) => pattern.test(line)).length;

test("a loss that turns NaN is reported once, and leaves no model", async () => {
  const out = freshOut();
  const { status, stderr } = await mpirun(2, [process.execPath, MAIN, "train", ...FLAGS, "--out", out, "--lr", "1e30"]);
  assert.equal([status, linesWith(stderr, /^heed: /), existsSync(join(out, "model.safetensors"))], [1, 1, false]);
  assert.match(stderr, /^heed: the loss became NaN at step 2/m);
});

test("a rank that throws in a step ends the job, and is named with its error", async () => {
  const [node, failing] = program("failing-step.js");
  const { status, stderr } = await mpirun(2, [node, "--import", failing, MAIN, "train", ...FLAGS, "--out", freshOut()]);
  assert.is(status, 1);
  assert.match(stderr, /^heed: rank 1: out of memory$/m);
});

test("too few GPUs for the ranks is said once", async () => {
  const command = [process.execPath, MAIN, "train", ...FLAGS, "--out", freshOut(), "--device", "cuda:1"];
  const { status, stderr } = await mpirun(2, command, SIMULATED);
  assert.equal(
    [status, stderr.match(/^heed: .*/gm)],
    [1, ["heed: 2 ranks on this machine need a GPU each, from cuda:1 on, but it has 2"]],
  );
});

const project = join(scratch, "project");
mkdirSync(join(project, "node_modules/.bin"), { recursive: true });
writeFileSync(join(project, "node_modules/.bin/heed"), `#!/bin/sh\nexec "${process.execPath}" "${MAIN}" "$@"\n`, {
  mode: 0o755,
});

/** Starts a long run as a user would, and sends rank 0 a signal once an epoch has ended. */
async function signalled(signal) {
  const command = ["mpirun", "-n", "2", "npx", "--offline", "--no", "heed", "train", ...FLAGS];
  const { child, output, ended } = start([...command, "--out", "model", "--epochs", "2000", "--resume"], {}, project);
  while (!/^epoch \d+:/m.test(output.stderr) && child.exitCode === null) await setTimeout(20);
  assert.match(output.stderr, /run `kill \d+`/);
  process.kill(Number(/`kill (\d+)`/.exec(output.stderr)[1]), signal);
  return ended;
}

test("under npx, only rank 0 reports, SIGTERM saves a checkpoint, and SIGKILL ends the job", async () => {
  const { status, stderr } = await signalled("SIGTERM");
  const counts = [/steps on 2 ranks$/, /^epoch 1:/, /^Stopped after step/].map((line) => linesWith(stderr, line));
  assert.equal([status, counts], [143, [1, 1, 1]], stderr);
  const killed = await signalled("SIGKILL");
  assert.match(killed.stderr, `Resuming after step ${/Stopped after step (\d+)/.exec(stderr)[1]}\n`);
  assert.is(killed.status, 137, killed.stderr);
});

test("two ranks train across two network namespaces, where the second has none of the files", async () => {
  const [out, empty] = ["across", freshOut()];
  mkdirSync(empty);
  const rank = trainProgram({ out, pairs: "pairs.tsv" });
  const script = join(import.meta.dirname, "programs/two-machines.sh");
  const hosts = [
    "--host",
    "10.0.0.1",
    "-n",
    "1",
    ...rank,
    ":",
    "--host",
    "10.0.0.2",
    "-n",
    "1",
    "--wdir",
    empty,
    ...rank,
  ];
  const job = start(["unshare", "--map-root-user", "--net", "--uts", script, ...hosts], {}, scratch).ended;
  const reports = await reportsOf(job);
  const [wire] = JSON.parse((await job).stdout);
  assert.is(reports.length, 2);
  assertAgree(reports);
  await assertSameWeights(join(scratch, out), (await trainAlone({ accumulate: 2 })).out);
  assert.equal(readdirSync(empty), []);
  assert.ok(wire.stats64.rx.bytes > 4 * reports[0].start.parameters * reports[0].steps);
});

test.run();
