import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { CASES, callOf, inputsFor, LAYOUTS } from "../../bench/ops/cases.js";
import { Peer, peerEnvironment } from "../../bench/peer.js";
import { METHODS } from "../../bench/timing.js";
import { measureEpochs, measurePreparation } from "../../bench/training.js";
import { SUITES, select, workloadsOf } from "../../bench/workloads.js";
import { ops } from "../helpers.js";
import { scratch, writeScratch } from "../text/helpers.js";

const MAIN = join(import.meta.dirname, "../../bench/main.ts");
const MOCK = join(import.meta.dirname, "mock-peer.js");
const workloads = workloadsOf("cpu", "float32", scratch);
const named = (name) => workloads.find((workload) => workload.name === name);

writeScratch("train.en", "one  two\r\n\nthree four five\n");
writeScratch("train.de", "eins zwei\r\nleer\ndrei vier fünf\n");

function bench(args, env = {}) {
  const options = { encoding: "utf8", env: { ...process.env, ...env } };
  return spawnSync(process.execPath, ["--import", "tsx", MAIN, ...args], options);
}

function mockPeer(fault, python = MOCK) {
  process.env.MOCK_FAULT = fault;
  const peer = new Peer(python, 1);
  delete process.env.MOCK_FAULT;
  return peer;
}

async function failureOf(python, fault) {
  const peer = mockPeer(fault, python);
  try {
    await peer.start("cpu");
    await peer.prepare(named("softmax 4096x512"));
    await peer.timeRound(METHODS.cpu);
    return "no failure";
  } catch (error) {
    return error.message;
  } finally {
    await peer.stop();
  }
}

test("--json gives heed, its twin and the peer, which is sent the workload and timed each round", () => {
  const [log, saved, chart] = ["requests", "saved.json", "chart.svg"].map((name) => join(scratch, name));
  const name = "attention 64x8x32x64 causal fwd+bwd";
  const { status, stdout, stderr } = bench(
    ["--json", "--filter", name, "--rounds", "2", "--threads", "1", "--peer", MOCK, "--save", saved],
    { MOCK_LOG: log },
  );
  assert.is(status, 0, stderr);
  assert.match(stderr, name);

  const { rows, targets, peers, threads, node, processor, simd, peak } = JSON.parse(stdout);
  assert.ok(processor && simd && peak > 0);
  assert.equal([threads, node], [1, process.versions.node]);
  assert.equal(peers, [{ python: MOCK, version: "0.0", blas: "MockBLAS", simd: "none", threads: 1 }]);
  assert.equal(
    rows.map((row) => [row.suite, row.name, row.unit]),
    [["attention", name, "GFLOP/s"]],
  );
  const [{ heed, twin, peers: timed, ratio, ofPeak }] = rows;
  for (const side of [heed, twin]) assert.ok(side.ms > 0 && side.rate > 0 && side.roundsMs.length === 2);
  const inputs = 4 * 64 * 8 * 32 * 64 * 4;
  for (const { peakBytes } of [heed, twin]) assert.ok(peakBytes > inputs && peakBytes < 3 * inputs, "its own tensors");
  assert.equal([timed[0].roundsMs, ratio], [[30, 20], 20 / heed.ms]);
  assert.is(ofPeak.toPrecision(6), (heed.rate / peak).toPrecision(6));
  assert.equal(
    targets.map((each) => [each.target, each.measured, each.total]),
    [[3, 1, 4]],
  );

  const requests = readFileSync(log, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  assert.equal(
    requests.map(({ op }) => op),
    ["start", "prepare", "time", "time", "free"],
  );
  assert.equal([requests[1].workload, requests[2].method], [named(name), METHODS.cpu]);

  assert.is(readFileSync(saved, "utf8"), stdout.trim());
  const again = bench(["--from", saved, "--markdown", "--chart", chart]);
  assert.match(again.stdout, /^\| 64x8x32x64 causal fwd\+bwd .*\| +20\.0 \(\+50%\) \|/m, again.stderr);
  assert.match(readFileSync(chart, "utf8"), `>${ratio.toFixed(2)}×<`);
});

test("bfloat16 on the CPU is timed beside float32, and meets no target", () => {
  const { stdout, stderr } = bench([
    "--dtype",
    "bfloat16",
    "--filter",
    "4096x512",
    "--rounds",
    "1",
    "--peer",
    MOCK,
    "--json",
  ]);
  const { rows, targets } = JSON.parse(stdout || stderr);
  assert.equal([rows[0].heed.peakBytes, rows[0].float32.peakBytes, targets], [2 ** 23, 2 ** 24, []]);
});

test("a workload that fails is reported, and the others still run", () => {
  const { status, stdout } = bench(["softmax", "--peer", MOCK], { MOCK_FAULT: "error" });
  assert.is(status, 1);
  assert.match(stdout, /Failed: softmax 4096x512: .*out of memory\s+Failed: softmax 512x37000: /);
});

test("an epoch is heed's own, on the tokens that the peer is sent, and gives the resident memory", async () => {
  const [peer, short] = [mockPeer(""), mockPeer("short")];
  try {
    const { row, limits } = await measureEpochs(named("epoch tiny"), [peer], 3);
    assert.equal([row.heed.roundsMs.length, row.peers[0].roundsMs], [3, [30, 20, 25]]);
    assert.equal(
      limits.map(({ most, value }) => [most, value > 0]),
      [
        [600, true],
        [1.05, true],
      ],
    );
    const failure = await measureEpochs(named("epoch tiny"), [short], 1).catch(({ message }) => message);
    assert.match(failure, /mock-peer.js trained on \d+ target tokens, and heed on \d+/);
  } finally {
    await Promise.all([peer.stop(), short.stop()]);
  }
});

test("preparing the text is timed at two sizes", async () => {
  const { limits } = await measurePreparation(named("memory preparing ten times the text"), 1);
  assert.ok(limits[0].most === 11 && Number.isFinite(limits[0].value) && limits[0].value > 0);
});

test("the suites come in order, with no name twice, and the longer extras only when named", () => {
  const suitesOf = (list) => [...new Set(list.map(({ suite }) => suite))];
  const onGpu = workloadsOf("cuda", "bfloat16", scratch);
  assert.equal([suitesOf(workloads), suitesOf(onGpu)], [SUITES, SUITES.filter((suite) => suite !== "epoch")]);
  for (const list of [workloads, onGpu]) assert.is(new Set(list.map(({ name }) => name)).size, list.length);
  assert.equal(suitesOf(select(workloadsOf("cpu"), [])), SUITES.slice(0, SUITES.indexOf("epoch")));
});

test("what could not run is refused at the start", () => {
  for (const [args, cause] of [
    [["gem"], 'unknown suite "gem": expected attention, gemm'],
    [["epoch"], "epoch needs --corpus"],
    [["--corpus", join(scratch, "absent")], /no such file.*absent.train\.en/],
    [["--chart", "ratios.jpg"], "--chart writes .svg or .png"],
  ]) {
    const { status, stdout, stderr } = bench(args);
    assert.equal([status, stdout], [1, ""]);
    assert.match(stderr, cause);
  }
  assert.throws(() => select(workloads, ["gemm"], "causal"), /no workload of gemm matches "causal"/);
});

test("the docs list every suite and flag", () => {
  const page = readFileSync(join(import.meta.dirname, "../../docs/performance.md"), "utf8");
  const flags = bench(["--help"]).stdout.match(/(?<=^ {2})--[a-z]+/gm);
  assert.equal(page.match(/(?<=^\| `)[a-z-]+/gm).sort(), [...SUITES, ...flags].sort());
});

test("a missing or broken peer is named, with the reason", async () => {
  assert.match(await failureOf(`${MOCK}.missing`, ""), /mock-peer.js.missing could not be started/);
  assert.match(await failureOf(MOCK, "crash"), /ended with status 3\nNo module named 'torch'/);
  assert.match(await failureOf(MOCK, "error"), /mock-peer.js failed: out of memory/);
  assert.match(await failureOf(MOCK, "nonsense"), /unexpected reply: {"ms":"soon"}/);
});

test("the peer gets heed's threads and instruction set, and no inherited OpenBLAS tuning", () => {
  const env = peerEnvironment({ PATH: "kept", OPENBLAS_CORETYPE: "Core2", OPENBLAS_L2_SIZE: "1" }, 3);
  assert.equal([env.PATH, env.OMP_NUM_THREADS, env.MALLOC_MMAP_MAX_], ["kept", "3", "0"]);
  for (const name of ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "ATEN_CPU_CAPABILITY"]) assert.not.ok(name in env);
  const held = peerEnvironment({ HEED_SIMD: "avx2" }, 3);
  const names = ["ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS", "OPENBLAS_CORETYPE"];
  assert.equal(
    names.map((name) => held[name]),
    ["avx2", "AVX2", "AVX2", "Haswell"],
  );
});

test("the suite of ops has a case for every op, and each runs forward and backward", () => {
  const timed = new Set(CASES.map(([name]) => /^\w+/.exec(name)[0]));
  assert.equal(
    Object.keys(ops).filter((name) => !timed.has(name)),
    [],
  );
  const made = inputsFor(LAYOUTS.small);
  for (const [, run] of CASES) for (const backward of [false, true]) callOf(run, made, backward)?.();
});

test.run();
