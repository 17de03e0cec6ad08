import { test } from "uvu";
import * as assert from "uvu/assert";
import { full, manualSeed, ones, rand, randn, setThreads, tensor, zeros } from "../../src/index.js";
import { assertClose, assertThrows, flat, ints, leaf } from "../helpers.js";

setThreads(3);
manualSeed(1);

const total = (values) => values.reduce((a, b) => a + b, 0);
const REFERENCES = {
  sum: total,
  mean: (values) => total(values) / values.length,
  max: (values) => values.reduce((a, b) => Math.max(a, b)),
  min: (values) => values.reduce((a, b) => Math.min(a, b)),
  logSumExp: (values) => Math.log(total(values.map(Math.exp))),
};

/** The values that go into each output, when the middle of three axes is reduced. */
function groups(x) {
  const [[outer, length, inner], values] = [x.shape, x.data()];
  return Array.from({ length: outer * inner }, (_, at) =>
    Array.from({ length }, (_, r) => values[(Math.floor(at / inner) * length + r) * inner + (at % inner)]),
  );
}

test("each reduction equals a plain loop, along rows and columns and however it is shared between threads", () => {
  for (const shape of [
    [3, 1, 2],
    [5, 37, 1],
    [1, 50021, 1],
    [2, 19, 1100],
    [1, 1201, 37],
  ]) {
    const x = randn(shape, { dtype: "float64" });
    const inputs = groups(x);
    for (const [op, reference] of Object.entries(REFERENCES)) {
      const [expected, what] = [inputs.map(reference), `${op} of [${shape}]`];
      assertClose(x[op](1), expected, { atol: 1e-10, rtol: 0, what });
      assertClose(x.to("float32")[op](1), expected, { atol: 2e-5, what });
    }
  }
});

test("axes may be negative, apart, in any order, and kept", () => {
  const x = tensor([
    [
      [1, 2],
      [3, 4],
    ],
    [
      [5, 6],
      [7, 8],
    ],
  ]);
  assert.equal(x.sum([-1, 0]).toArray(), [14, 22]);
  assert.equal(x.max([0, 2], { keepDims: true }).toArray(), [[[6], [8]]]);
  assert.is(x.mean().toArray(), 4.5);
});

test("a float32 sum of ten million terms is accurate to a few units in the last place", () => {
  using tenths = full([1e7], 0.1);
  assertClose(tenths.sum(), 1e7 * Math.fround(0.1), { rtol: 5e-7 });
  assertClose(tenths.reshape([5e6, 2]).sum(0), Array(2).fill(5e6 * Math.fround(0.1)), { rtol: 5e-7 });
});

test("a bfloat16 sum is added up in float32", () => {
  assert.is(ones([4096], { dtype: "bfloat16" }).sum().item(), 4096);
});

test("a bfloat16 reduction is rounded once, whatever its axes", () => {
  const x = rand([7, 64, 9], { dtype: "bfloat16" });
  for (const op of ["sum", "mean", "logSumExp"]) {
    assert.equal(flat(x[op]([0, 2])), flat(x.to("float32")[op]([0, 2]).to("bfloat16")), op);
  }
});

test("int32 and bool reductions are exact", () => {
  const x = ints([2 ** 30, 1, -7]);
  assert.equal(
    [x.sum(), x.max(), x.min()].map((y) => y.item()),
    [2 ** 30 - 6, 2 ** 30, -7],
  );
  assert.is(full([300], true).sum().item(), 300);
  assert.equal([x.gt(0).max().toArray(), x.gt(0).min().toArray()], [true, false]);
});

test("an axis of size 0 sums to 0, has a mean of NaN, and has no maximum", () => {
  const x = zeros([2, 0]);
  assertClose([x.sum(1), x.mean(1), x.logSumExp(1)].map(flat), [0, 0, NaN, NaN, -Infinity, -Infinity]);
  assert.equal(x.max(0).shape, [0]);
  assertThrows(() => x.max(1), /^max: \[2, 0\] has no elements/);
});

test("max and min find a NaN wherever it lies", () => {
  for (let at = 0; at < 37; at++) {
    const x = tensor(Array(37).fill(1).with(at, NaN));
    assertClose([x.max().item(), x.min().item()], [NaN, NaN]);
  }
});

test("equal maxima share the gradient, and a NaN takes it all", () => {
  const x = leaf([
    [3, 1, 3],
    [1, NaN, 2],
  ]);
  x.max(1).sum().backward();
  assertClose(x.grad, [0.5, 0, 0.5, 0, 1, 0]);
});

test("logSumExp does not overflow, and values that are all −∞ give −∞ and no gradient", () => {
  const x = leaf([
    [1000, 1000],
    [-Infinity, -Infinity],
    [-Infinity, 2],
  ]);
  const y = x.logSumExp(1);
  assertClose(y, [1000 + Math.LN2, -Infinity, 2]);
  y.sum().backward();
  assertClose(x.grad, [0.5, 0.5, 0, 0, 0, 1]);
  assertClose(
    tensor([
      [Infinity, 1],
      [NaN, 1],
    ]).logSumExp(1),
    [Infinity, NaN],
  );
});

test.run();
