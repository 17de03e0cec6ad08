import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { Peer, peerEnvironment } from "../../bench/peer.js";
import { formatSuite, formatVerdicts } from "../../bench/report.js";
import { rowOf, verdictsOf } from "../../bench/results.js";
import { SUITES, select, workloadsOf } from "../../bench/workloads.js";

const MAIN = join(import.meta.dirname, "../../bench/main.ts");
const MOCK = join(import.meta.dirname, "mock-peer.js");
const workloads = workloadsOf("cpu");
const softmaxes = select(workloads, ["softmax"]);

function bench(args, env = {}) {
  const options = { encoding: "utf8", env: { ...process.env, ...env } };
  return spawnSync(process.execPath, ["--import", "tsx", MAIN, ...args], options);
}

function rowWith(workload, heed, ...peers) {
  return rowOf(workload, {
    heed: { roundsMs: heed, peakBytes: 2 ** 20 },
    peers: peers.map((roundsMs) => ({ roundsMs })),
  });
}

const rowsAt = (...ratios) => ratios.map((ratio, i) => rowWith(softmaxes[i], [1], [ratio]));

async function failureOf(python, fault) {
  process.env.MOCK_FAULT = fault;
  const peer = new Peer(python, 1);
  delete process.env.MOCK_FAULT;
  try {
    await peer.start("cpu");
    await peer.prepare(softmaxes[0]);
    await peer.timeRound();
    return "no failure";
  } catch (error) {
    return error.message;
  } finally {
    peer.stop();
  }
}

test("--json gives heed, its twin and the peer, which is sent the workload and timed each round", () => {
  const directory = mkdtempSync(join(tmpdir(), "heed-bench-"));
  try {
    const log = join(directory, "requests");
    const name = "attention 64x8x32x64 causal fwd+bwd";
    const { status, stdout, stderr } = bench(
      ["--json", "--filter", name, "--rounds", "2", "--threads", "1", "--peer", MOCK],
      { MOCK_LOG: log },
    );
    assert.is(status, 0, stderr);
    assert.match(stderr, name);

    const { rows, targets, peers, threads, node, processor, simd } = JSON.parse(stdout);
    assert.ok(processor && simd);
    assert.equal([threads, node], [1, process.versions.node]);
    assert.equal(peers, [{ python: MOCK, version: "0.0", blas: "MockBLAS", simd: "none", threads: 1 }]);
    assert.equal(
      rows.map((row) => [row.suite, row.name, row.unit]),
      [["attention", name, "GFLOP/s"]],
    );
    const [{ heed, twin, peers: timed, ratio }] = rows;
    for (const side of [heed, twin]) assert.ok(side.ms > 0 && side.rate > 0 && side.roundsMs.length === 2);
    for (const side of [heed, twin]) assert.ok(side.peakBytes > 4 * 64 * 8 * 32 * 64 * 4, "more than the inputs");
    assert.equal([timed[0].roundsMs, ratio], [[30, 20], 20 / heed.ms]);
    assert.equal(
      targets.map((each) => [each.target, each.measured, each.total]),
      [[2, 1, 4]],
    );

    const requests = readFileSync(log, "utf8")
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
    assert.equal(
      requests.map(({ op }) => op),
      ["start", "prepare", "time", "time", "free"],
    );
    assert.equal(requests[1].workload, select(workloads, [], name)[0]);
  } finally {
    rmSync(directory, { recursive: true });
  }
});

test("a row compares heed's best round with the fastest peer's", () => {
  const [gemm] = select(workloads, ["gemm"], "1024x1024x1024 y");
  const row = rowWith(gemm, [12, 8, 10], [40, 32], [24, 16]);
  assert.equal([row.heed.ms, row.heed.spread, row.ratio], [8, 0.5, 2]);
  assert.is(row.heed.rate.toFixed(3), "268.435");
  assert.match(formatSuite([row]), /1024x1024x1024 y +8\.00 +50% +268 +1\.00 +2 +16\.0 +50% +134 +2\.00×$/);
});

test("a target is met by the geometric mean, unless one shape is too slow", () => {
  const verdicts = verdictsOf(workloads, rowsAt(4, 1));
  const lowest = { name: "softmax 512x37000", ratio: 1 };
  assert.equal(verdicts, [
    { name: "Softmax", target: 1.5, measured: 2, total: 2, geometricMean: 2, lowest, met: true },
  ]);
  assert.match(formatVerdicts(verdicts), /Softmax +2 of 2 +2\.00× +1\.50× +yes +1\.00× +softmax 512x37000/);
  assert.is(verdictsOf(workloads, rowsAt(2, 1))[0].met, false);
  assert.is(verdictsOf(workloads, rowsAt(8, 0.8))[0].met, false);
  assert.equal(verdictsOf(workloads, [rowWith(softmaxes[0], [1])]), []);
});

test("each device has every suite in order, and no name twice", () => {
  for (const list of [workloads, workloadsOf("cuda")]) {
    assert.equal([...new Set(list.map(({ suite }) => suite))], SUITES);
    assert.is(new Set(list.map(({ name }) => name)).size, list.length);
  }
});

test("an unknown suite, or a filter that matches nothing, is refused", () => {
  const { status, stdout, stderr } = bench(["gem"]);
  assert.equal([status, stdout], [1, ""]);
  assert.match(stderr, 'unknown suite "gem": expected attention, gemm');
  assert.throws(() => select(workloads, ["gemm"], "causal"), /no workload of gemm matches "causal"/);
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
  assert.equal([held.ATEN_CPU_CAPABILITY, held.OPENBLAS_CORETYPE], ["avx2", "Haswell"]);
});

test.run();
