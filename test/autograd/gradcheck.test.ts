import { test } from "uvu";
import * as assert from "uvu/assert";
import { defineOp, gradcheck, noGrad, ones } from "../../src/index.js";
import { assertThrows, flat, leaf, leakedBy } from "../helpers.js";

/** The identity, with whatever gradient `backward` gives. */
const claiming = (backward) => defineOp("claiming", (_, x) => ({ value: x.clone(), backward: (dy) => [backward(dy)] }));
const square = () =>
  leaf([
    [1, 2],
    [3, 4],
  ]);

test("a gradient with the right sum in the wrong places is caught, and the place is named", () => {
  const wrong = (scale, x) => claiming((dy) => dy.transpose())(x).mul(scale);
  assertThrows(
    () => gradcheck(wrong, [2, square()]),
    /^gradcheck: the derivative of output \[0, 1\] with respect to input 1 at \[0, 1\] is 0 by backward, but (2|1\.99)/,
  );
});

test("a gradient that is NaN, missing or cut off by detach is caught", () => {
  for (const fn of [claiming((dy) => dy.mul(NaN)), claiming(() => null), (x) => x.detach()]) {
    assertThrows(() => gradcheck(fn, [square()]), /by finite differences/);
  }
});

test("the tolerances decide what passes", () => {
  const slightly = claiming((dy) => dy.mul(1.01));
  assertThrows(() => gradcheck(slightly, [square()]), /1\.01 by backward/);
  assert.ok(gradcheck(slightly, [square()], { rtol: 0.02 }));
  assert.ok(gradcheck(slightly, [square()], { atol: 0.02 }));
});

test("every call sees the same random numbers", () => {
  assert.ok(gradcheck((x) => x.expand([8, 2, 2]).dropout(0.5), [square()]));
});

test("inputs may be views made by ops, repeated or unused, and noGrad may be on", () => {
  const x = square();
  assert.ok(gradcheck((a, b) => a.mul(b).exp(), [x.transpose(), x.slice(0, 1).expand([2, 2])]));
  assert.ok(noGrad(() => gradcheck((a, b) => a.matmul(b), [x, x, leaf(1)])));
});

test("inputs and their gradients are left as they were, pass or fail, and nothing leaks", () => {
  const x = square();
  x.sum().backward();
  const leaked = leakedBy(() => {
    gradcheck((y) => y.sin(), [x]);
    assertThrows(
      () =>
        gradcheck(
          claiming((dy) => dy.neg()),
          [x],
        ),
      /by backward/,
    );
  });
  assert.equal([leaked, flat(x), flat(x.grad)], [0, [1, 2, 3, 4], [1, 1, 1, 1]]);
});

test("a leaf that is not an input gains no gradient", () => {
  const weight = square();
  gradcheck((x) => x.matmul(weight), [square()]);
  assert.is(weight.grad, null);
});

test("a check that would mean nothing is refused", () => {
  const same = (x) => x;
  assertThrows(() => gradcheck(same, [ones([1], { requiresGrad: true })]), /^gradcheck: .* need float64, got float32/);
  assertThrows(() => gradcheck(same, [square().detach()]), /^gradcheck: no input has requiresGrad/);
  assertThrows(() => gradcheck(same, square()), /^gradcheck: the inputs must be given as an array/);
  assertThrows(() => gradcheck(same, [square()], { eps: 0 }), /^gradcheck: expected eps > 0/);
  assertThrows(() => gradcheck(() => 1, [square()]), /^gradcheck: the function's result: expected a tensor/);
});

test.run();
