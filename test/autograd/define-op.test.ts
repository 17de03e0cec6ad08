import { test } from "uvu";
import * as assert from "uvu/assert";
import { defineOp, gradcheck, noGrad, ones, scope } from "../../src/index.js";
import { fused } from "../../src/ops/fused.js";
import { assertThrows, flat, leaf, leakedBy } from "../helpers.js";

const tanh = defineOp("myTanh", (context, x) => {
  const y = context.save(x.mul(2).sigmoid().mul(2).sub(1));
  return { value: y, backward: (dy) => [dy.mul(y.mul(y).neg().add(1))] };
});

test("an op written in a few lines has the gradient that it defines", () => {
  assert.ok(gradcheck((x) => tanh(tanh(x)), [leaf([-1, 0.3, 2])], { atol: 1e-9, rtol: 0 }));
});

test("an op frees its temporaries and what it saved, with no scope around it", () => {
  const x = leaf([1]);
  assert.is(
    leakedBy(() => tanh(x).dispose()),
    0,
  );
  assert.is(
    leakedBy(() => noGrad(() => tanh(x))),
    8,
  );
  // The result and the gradient remain.
  assert.is(
    leakedBy(() => tanh(x).backward()),
    16,
  );
});

test("gradients and needsGrad go by the tensor arguments, with arrays counted one by one", () => {
  let needed = null;
  const weighted = defineOp("weighted", (context, factor, [a, b], c) => {
    needed = [...context.needsGrad];
    return { value: a.add(b).add(c.mul(factor)), backward: (dy) => [null, dy, dy.mul(factor)] };
  });
  const [a, b, c] = [leaf([1, 2]).detach(), leaf([1, 2]), leaf(1)];
  weighted(3, [a, b], c).sum().backward();
  assert.equal(needed, [false, true, true]);
  assert.equal([flat(b.grad), c.grad.item()], [[1, 1], 6]);
});

test("an op may return its argument, and may give it no gradient", () => {
  const stop = defineOp("stop", (_, x) => ({ value: x, backward: () => [null] }));
  const x = leaf(2);
  stop(x.exp()).add(stop(x)).add(x).backward();
  assert.is(x.grad.item(), 1);
});

test("a gradient that the op keeps for itself is never added to", () => {
  const slope = leaf([1, 1]).detach();
  const fixed = defineOp("fixed", (_, x) => ({ value: x.sum(), backward: () => [slope] }));
  const x = leaf([1, 2]);
  const inner = x.mul(1);
  fixed(x).add(fixed(inner)).add(fixed(inner)).add(fixed(x)).backward();
  assert.equal([slope, x.grad].map(flat), [
    [1, 1],
    [4, 4],
  ]);
});

test("a faulty op is named, and nothing leaks", () => {
  const run = (define) => () =>
    scope(() =>
      defineOp(
        "faulty",
        define,
      )(leaf([1, 2]).exp())
        .sum()
        .backward(),
    );
  const returning = (backward) => run((_, x) => ({ value: x.mul(2), backward }));
  const faults = [
    [run((_, x) => x.mul(2)), /^faulty: an op must return/],
    [run((context) => context.save(3)), /^faulty: save: expected a tensor/],
    [returning((dy) => dy), /^faulty: backward must return an array of 1/],
    [returning((dy) => [dy.sum()]), /^faulty: backward gave float64 \[\] for an argument of float64 \[2\]/],
    [returning(() => [ones([2])]), /^faulty: backward gave float32 \[2\]/],
  ];
  for (const [fault, message] of faults)
    assert.is(
      leakedBy(() => assertThrows(fault, message)),
      0,
    );
  assert.ok(leaf(1).neg().requiresGrad);
});

test("a backward function that reads a temporary it did not save throws", () => {
  const careless = defineOp("careless", (_, x) => {
    const y = x.exp();
    return { value: y, backward: (dy) => [dy.mul(y)] };
  });
  assertThrows(() => careless(leaf(1)).backward(), /used after it was disposed/);
});

test("a backward function that runs a pass of its own through the same graph is an error, not a lost gradient", () => {
  const shared = leaf(1).exp();
  const other = shared.neg();
  const nested = defineOp("nested", (_, x) => ({ value: x, backward: (dy) => [other.backward() ?? dy] }));
  assertThrows(() => nested(shared).backward(), /already run through this exp/);
});

test("a fused op runs its twin on a device that lacks its kernel", () => {
  const run = (needs) =>
    fused(
      (x) => x.add(1),
      (x) => x.add(2),
      needs,
    )(ones([])).item();
  assert.equal(["softmax", "noSuchKernel"].map(run), [2, 3]);
});

test.run();
