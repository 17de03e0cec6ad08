import { test } from "uvu";
import * as assert from "uvu/assert";
import { chartOf } from "../../bench/chart.js";
import { formatSuites, formatSummary } from "../../bench/report.js";
import { loadResults, rowOf, toJson, verdictsOf } from "../../bench/results.js";
import { LIMITS } from "../../bench/targets.js";
import { select, workloadsOf } from "../../bench/workloads.js";
import { writeScratch } from "../text/helpers.js";

const workloads = workloadsOf("cpu");
const softmaxes = select(workloads, ["softmax"]);
const peers = ["MKL", "OpenBLAS"].map((blas) => ({ python: "python", version: "2", blas, simd: "avx2", threads: 2 }));
const SETUP = { processor: "Chip", device: "cpu", dtype: "float32", simd: "avx2", threads: 2, node: "20", rounds: 3 };

const resultsOf = (rows, more) => ({ ...SETUP, peers, rows, limits: [], failures: [], ...more });

function rowWith(workload, heed, ...others) {
  return rowOf(workload, {
    heed: { roundsMs: heed, peakBytes: 2 ** 20 },
    peers: others.map((roundsMs) => ({ roundsMs })),
  });
}

const rowsAt = (...ratios) => ratios.map((ratio, i) => rowWith(softmaxes[i], [1], [ratio]));

test("a row compares heed's best round with the fastest peer's, and with the peak", () => {
  const [gemm] = select(workloads, ["gemm"], "1024x1024x1024 y");
  const row = rowWith(gemm, [12, 8, 10], [40, 32], [24, 16]);
  assert.equal([row.heed.ms, row.heed.spread, row.ratio], [8, 0.5, 2]);
  assert.is(row.heed.rate.toFixed(3), "268.435");
  assert.equal(formatSuites(resultsOf([row], { peak: 300 }), "markdown").split("\n"), [
    "| gemm             |    heed, ms | GFLOP/s | Of peak |  MiB | PyTorch, ms |     With | PyTorch÷heed |",
    "| ---------------- | ----------: | ------: | ------: | ---: | ----------: | -------: | -----------: |",
    "| 1024x1024x1024 y | 8.00 (+50%) |     268 |     89% | 1.00 | 16.0 (+50%) | OpenBLAS |        2.00× |",
    "",
    "The peak is 300 GFLOP/s.",
  ]);
});

test("the products of the base step are six operations for each token and weight", () => {
  const [{ work }] = select(workloads, ["step"], "base");
  const [encoder, decoder] = [4 * 512 * 512 + 2 * 512 * 2048, 8 * 512 * 512 + 2 * 512 * 2048];
  assert.is(work.gflop, (6 * 1024 * (6 * encoder + 6 * decoder + 37_000 * 512)) / 1e9);
});

test("a target is met by the geometric mean, unless one shape is too slow", () => {
  const lowest = { name: "softmax 512x37000", ratio: 1 };
  assert.equal(verdictsOf(workloads, rowsAt(4, 1)), [
    { name: "Softmax", target: 1.8, measured: 2, total: 2, geometricMean: 2, lowest, met: true },
  ]);
  const summary = (...ratios) => formatSummary(resultsOf(rowsAt(...ratios)), "text");
  assert.match(summary(4, 1), /Softmax +2 of 2 +2\.00× +1\.80× +yes +1\.00× +softmax 512x37000/);
  assert.match(summary(4), /Softmax +1 of 2 .* so far /);
  assert.is(verdictsOf(workloads, rowsAt(2, 1))[0].met, false);
  assert.is(verdictsOf(workloads, rowsAt(8, 0.8))[0].met, false);
  assert.equal(verdictsOf(workloads, [rowWith(softmaxes[0], [1])]), []);
});

test("a window is judged beside causal attention, and bfloat16's attention beside float32's", () => {
  const [causal, window] = ["causal fwd", "window 64 fwd"].map((name) => select(workloads, [], `2048x64 ${name}`)[0]);
  const meanOf = (all, rows, name) => verdictsOf(all, rows).find((each) => name.test(each.name))?.geometricMean;
  assert.is(meanOf(workloads, [rowWith(causal, [18], [1]), rowWith(window, [2], [1])], /window/), 9);
  assert.is(meanOf(workloads, [rowWith(window, [2], [1])], /window/), undefined);
  const row = rowOf(causal, { heed: { roundsMs: [2] }, float32: { roundsMs: [3] }, peers: [{ roundsMs: [40] }] });
  assert.is(meanOf(workloadsOf("cpu", "bfloat16"), [row], /512 and up/), 1.5);
});

test("on a GPU, softmax also meets its target at 85% of the faster side's copy rate", () => {
  const onGpu = select(workloadsOf("cuda"), ["softmax"]);
  const metAt = (share) => {
    const msAt = ({ work }, rate) => [(1000 * work.amount) / rate];
    const [heed, peer] = [(w) => (w.kind === "copy" ? 0.5 : share), (w) => (w.kind === "copy" ? 1 : 0.8)];
    const rows = onGpu.map((w) => rowWith(w, msAt(w, heed(w)), msAt(w, peer(w))));
    return verdictsOf(onGpu, rows)[0].met;
  };
  assert.equal([metAt(0.84), metAt(0.86)], [false, true]);
});

test("the summary gives the limits, and names the targets that a whole run left out", () => {
  const rows = select(workloads, ["attention", "gemm", "softmax", "overhead", "step", "decode"]).map((w) =>
    rowWith(w, [1], [3]),
  );
  const limits = [{ ...LIMITS.attention, value: 401 }];
  const summary = formatSummary(resultsOf(rows, { limits }), "text");
  assert.match(summary, /length 16,384, fwd\+bwd +401 MiB +400 MiB +no$/m);
  assert.match(summary, /^Not measured: Time to prepare .*; A Multi30k epoch, tiny; Resident memory/m);
  assert.is(summary.match(/ yes /g).length, 10);
});

test("saved runs join, the later row counting, unless their setups differ", () => {
  const save = (name, rows, more) => writeScratch(name, `\uFEFF${toJson(resultsOf(rows, more))}\r\n`);
  const [first, second] = [save("first.json", rowsAt(2, 3), { peak: 9 }), save("second.json", rowsAt(4), { peak: 7 })];
  const { rows, peak } = loadResults([first, second]);
  assert.equal([rows.map(({ ratio }) => ratio), peak], [[4, 3], 9]);
  assert.throws(
    () => loadResults([first, save("one.json", [], { threads: 1 })]),
    /one.json has threads 1, but .* has 2/,
  );
  const swapped = save("swapped.json", [], { peers: peers.toReversed() });
  assert.throws(() => loadResults([first, swapped]), /swapped.json has other peers/);
  for (const text of ["> heed@0.1.0 bench\n{}", "{}"])
    assert.throws(() => loadResults([writeScratch("bad.json", text)]), /bad.json is not what --save/);
});

test("the chart has a panel for the ratios and one for the lengths, and keeps text as text", async () => {
  const rows = [...rowsAt(0.5, 3), ...select(workloads, ["lengths"]).map((w) => rowWith(w, [1], [2]))];
  const svg = await chartOf(resultsOf(rows, { processor: "<b>Chip</b>" })).svg();
  for (const text of [">0.50×<", ">3.00×<", ">Forward and backward<", ">4,096<", "&lt;b&gt;Chip"])
    assert.match(svg, text);
  assert.not.match(svg, "NaN");
  assert.throws(() => chartOf(resultsOf([rowWith(softmaxes[0], [1])])), /nothing to chart/);
});

test.run();
