import { format } from "node:util";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { attention, capture, packedAttention, profile, randn } from "../../src/index.js";
import { Adam } from "../../src/optim/index.js";
import { assertClose, assertThrows } from "../helpers.js";

const opOf = (report, name) => report.ops.find((op) => op.name === name);
const flopsOf = ({ milliseconds, gflopPerSecond }) => milliseconds * gflopPerSecond * 1e6;

test("a profile counts each op's calls and arithmetic, with backward and the optimiser apart", () => {
  const [x, weight] = [randn([5, 7]), randn([3, 7], { requiresGrad: true })];
  const report = profile(() => {
    for (let i = 0; i < 2; i++) x.linear(weight).tanh().sum().backward();
    new Adam([weight]).step();
  });
  for (const name of ["linear", "linear backward"]) {
    assert.is(opOf(report, name).calls, 2);
    assertClose(flopsOf(opOf(report, name)), 2 * (2 * 5 * 7 * 3));
  }
  assertClose([opOf(report, "adam").calls, flopsOf(opOf(report, "adam"))], [1, 21]);
  const times = report.ops.map((op) => op.milliseconds);
  assert.equal(
    times,
    times.toSorted((a, b) => b - a),
  );
  assert.ok(times.reduce((a, b) => a + b) <= report.milliseconds);
  assert.match(`${report}`, /^op +calls +ms +share +GFLOP\/s\n.*\n\(JavaScript\) .*\ntotal .* 100\.0%$/s);
  assert.is(format(report), `${report}`);
  assert.match(`${report}`, /^tanh +2 +[\d.]+ +[\d.]+% +[\d.]+$/m);
});

test("attention counts only the pairs that it scores", () => {
  const [padded, packed] = [randn([2, 3, 4, 5]), randn([6, 3, 5])];
  const report = profile(() => {
    attention(padded, padded, padded, { keyLengths: [1, 3] });
    packedAttention(packed, packed, packed, { queryOffsets: [0, 2, 6], causal: true });
  });
  assertClose(flopsOf(opOf(report, "attention")), 4 * (4 + 12) * 3 * 5);
  assertClose(flopsOf(opOf(report, "packedAttention")), 4 * (2 + 8) * 3 * 5);
});

test("a profile sees inside a captured function and an inner profile, and ends with an error", () => {
  const [x, step] = [randn([2]), capture((y) => y.exp())];
  step(x);
  let inner = null;
  const outer = profile(() => {
    step(x);
    inner = profile(() => step(x));
  });
  assert.equal(
    [outer, inner].map((report) => opOf(report, "exp").calls),
    [2, 1],
  );
  assertThrows(() => profile(() => x.matmul(randn([3]))), /^matmul/);
  assertThrows(() => profile(async () => {}), /^profile: the function must not be async/);
  assert.equal(profile(() => {}).ops, []);
});

test.run();
