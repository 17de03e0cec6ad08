import { test } from "uvu";
import * as assert from "uvu/assert";
import { tensor, zeros } from "../../src/index.js";
import { clipGradNorm } from "../../src/optim/index.js";
import { assertNear, leaked, values } from "../nn/helpers.js";

const withGradient = (data) => Object.assign(zeros([data.length], { requiresGrad: true }), { grad: tensor(data) });

test("gradients are scaled together, a tied one once, and their old norm is returned", () => {
  const [a, b] = [withGradient([3, -4]), withGradient([12])];
  assertNear(clipGradNorm([a, b, a, zeros([1])], 6.5), 13, 0);
  assertNear([values(a.grad), values(b.grad)], [1.5, -2, 6], 1e-6);
});

test("gradients within the limit keep their bits", () => {
  for (const [data, limit] of [
    [[3, 4], 6],
    [[3, 4], Infinity],
    [[0, 0], 1],
  ]) {
    const x = withGradient(data);
    assert.is(
      leaked(() => clipGradNorm(x, limit).dispose()),
      0,
    );
    assert.equal(values(x.grad), data);
  }
});

test("the norm is 0 with no gradients, and NaN with a NaN", () => {
  assert.is(clipGradNorm([zeros([2])], 1).item(), 0);
  assert.ok(Number.isNaN(clipGradNorm([withGradient([1, NaN])], 1).item()));
});

test("a missing limit is refused", () => {
  assert.throws(() => clipGradNorm([withGradient([1])]), /maxNorm must be 0 or more, got undefined/);
});

test.run();
