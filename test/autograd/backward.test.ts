import { test } from "uvu";
import * as assert from "uvu/assert";
import { backward } from "../../src/autograd/backward.js";
import { concat, noGrad, ones, scope, tensor } from "../../src/index.js";
import { assertClose, assertThrows, flat, leaf, leakedBy } from "../helpers.js";

const constant = (data) => tensor(data, { dtype: "float64" });

test("a value used twice gets both gradients: x / (x + y) at 1, 1", () => {
  const [x, y] = [leaf(1), leaf(1)];
  x.div(x.add(y)).backward();
  assert.equal([x.grad.item(), y.grad.item()], [0.25, -0.25]);
});

test("each node runs once, however many paths reach it", () => {
  const x = leaf(1);
  Array.from({ length: 60 })
    .reduce((y) => y.add(y), x)
    .backward();
  assert.is(x.grad.item(), 2 ** 60);
});

test("gradients are summed back to each input's shape, over matmul's batch axes too", () => {
  const [a, b, c] = [
    [2, 1, 3, 4],
    [5, 4, 6],
    [3, 1],
  ].map((shape) => ones(shape, { requiresGrad: true }));
  a.matmul(b).add(c).sum().backward();
  for (const [x, count] of [
    [a, 30],
    [b, 6],
    [c, 60],
  ]) {
    assert.equal(x.grad.shape, x.shape);
    assertClose(x.grad, Array(x.size).fill(count));
  }
});

test("gradients add up over calls, until they are cleared or disposed", () => {
  const x = leaf(1);
  const step = () => {
    x.mul(3).backward();
    return x.grad.item();
  };
  assert.equal([step(), step()], [3, 6]);
  x.grad = null;
  assert.is(step(), 3);
  x.grad.dispose();
  assert.is(step(), 3);
});

test("a leaf's gradient shares memory with no other leaf's, nor with the one passed in", () => {
  const [a, b, dy] = [leaf([1, 2]), leaf([1, 2]), constant([1, 1])];
  a.add(b).backward(dy);
  a.reshape([2]).backward(dy);
  a.backward(dy);
  assert.equal([a.grad, b.grad, dy].map(flat), [
    [3, 3],
    [1, 1],
    [1, 1],
  ]);
});

test("a gradient that two branches share is not added to in place", () => {
  const x = leaf([1, 2]);
  const [a, b] = [x.mul(2), x.mul(3)];
  a.add(b)
    .add(concat([a.slice(0, 1), b.slice(0, 0, 1)]))
    .backward(constant([1, 10]));
  assert.equal(flat(x.grad), [5 + 30, 50 + 2]);
});

test("a leaf's own gradient can be passed in", () => {
  const x = leaf([1, 2]);
  x.grad = constant([1, 10]);
  x.slice(0, 0).add(x).add(x.slice(0, 0)).backward(x.grad);
  assert.equal(flat(x.grad), [4, 40]);
});

test("a very deep graph overflows no stack, in backward or in freeing it", () => {
  const x = leaf(1);
  const deep = () => scope(() => Array.from({ length: 20000 }).reduce((y) => y.abs(), x));
  deep().backward();
  assert.is(x.grad.item(), 1);
  assert.is(
    leakedBy(() => deep().dispose()),
    0,
  );
});

test("a saved tensor that has changed is an error, which leaves every gradient alone", () => {
  const [x, y, factor] = [leaf([1, 2]), leaf(1), constant([3, 4])];
  const loss = x.mul(factor).sum().add(y);
  factor.slice(0, 1).assign(0);
  assertThrows(() => loss.backward(), /^backward: a tensor of shape \[2\] that mul saved has since been changed/);
  assert.equal([x.grad, y.grad], [null, null]);
});

test("a saved output that has changed is an error too, but a value that was not saved may change", () => {
  const [x, term] = [leaf(1), constant(2)];
  const [power, sum] = [x.exp(), x.add(term)];
  for (const changed of [power.detach(), term]) changed.assign(0);
  assertThrows(() => power.backward(), /exp saved has since been changed/);
  sum.backward();
  assert.is(x.grad.item(), 1);
});

test("a saved gradient that backward has since added to counts as changed", () => {
  const uses = [(x) => x.mul(2), (x) => x.slice(0, 0), (x) => x.embedding(tensor(new Int32Array(1)))];
  for (const use of uses) {
    const x = leaf([1]);
    use(x).backward();
    const product = leaf([1]).mul(x.grad);
    use(x).backward();
    assertThrows(() => product.backward(), /changed in place/);
  }
});

test("a saved gradient that the same pass adds to counts as changed", () => {
  const x = leaf(1);
  x.grad = constant(2);
  assertThrows(() => x.mul(x.grad).add(x).backward(), /mul saved has since been changed in place/);
});

test("running backward twice through a graph is an error", () => {
  const x = leaf(1);
  const shared = x.exp();
  const [first, second, plain] = [shared.add(1), shared.add(2), x.add(1)];
  first.backward();
  plain.backward();
  for (const y of [first, second, plain]) assertThrows(() => y.backward(), /^backward: it has already run/);
  assertClose(x.grad, Math.E + 1);
});

test("noGrad, detach and integer results are outside the graph", () => {
  const x = leaf(2);
  for (const y of [noGrad(() => x.mul(x)), x.detach(), x.to("int32"), x.gt(0)]) assert.not.ok(y.requiresGrad);
  x.mul(x.detach()).backward();
  assert.is(x.grad.item(), 2);
});

test("a gradient comes back through `to` in the leaf's type", () => {
  const x = leaf([1, 2], { dtype: "float32" });
  x.to("bfloat16").mul(3).to("float64").sum().backward();
  assert.equal(x.grad.data(), new Float32Array([3, 3]));
});

test("a leaf that is frozen or disposed after the forward pass is passed over", () => {
  const [frozen, gone, x] = [leaf(2), leaf(3), leaf(1)];
  const y = x.mul(frozen).mul(gone);
  frozen.requiresGrad = false;
  gone.dispose();
  y.backward();
  assert.equal([frozen.grad, gone.grad, x.grad.item()], [null, null, 6]);
});

test("a leaf is reported complete once, after its last use and before the nodes below that", () => {
  const [early, twice] = [leaf(2), leaf(3)];
  const seen = [];
  const y = early.mul(1).mul(twice).mul(twice);
  backward(y, {}, (x) => seen.push([x.grad.item(), early.grad !== null]));
  assert.equal(seen, [
    [12, false],
    [9, true],
  ]);
});

test("misuse of backward, grad and requiresGrad is explained", () => {
  const x = leaf([1, 2]);
  assertThrows(() => constant(1).backward(), /^backward: this tensor was not computed from any that has requiresGrad/);
  assertThrows(() => x.neg().backward(), /^backward: a tensor of shape \[2\] needs a gradient of that shape, got none/);
  assertThrows(() => x.neg().backward(constant([1])), /needs a gradient of that shape, got \[1\]/);
  assertThrows(() => x.neg().backward(ones([2])), /^backward: types float64 and float32 differ/);
  assertThrows(() => Object.assign(x, { grad: constant([1]) }), /^grad: \[1\] is not the shape of this tensor/);
  assertThrows(() => Object.assign(x.neg(), { requiresGrad: false }), /only on a leaf/);
});

test.run();
