import { test } from "uvu";
import * as assert from "uvu/assert";
import {
  autocast,
  defineOp,
  grad,
  gradcheck,
  manualSeed,
  noGrad,
  ones,
  randn,
  scope,
  tensor,
} from "../../src/index.js";
import { TransformerEncoderLayer } from "../../src/nn/index.js";
import { assertClose, assertThrows, flat, ints, leaf, leakedBy } from "../helpers.js";

const constant = (data) => tensor(data, { dtype: "float64" });
const derivative = (y, x) => grad(y, [x], { createGraph: true })[0];

test("grad gives the gradients of leaves and of results, null for what was not used, and changes no grad", () => {
  const [x, unused] = [leaf([1, 2]), leaf(1)];
  const h = x.mul(3);
  const [dx, dh, none, again] = grad(h.mul(h).sum(), [x, h, unused, x]);
  assert.equal([flat(dx), flat(dh), none, x.grad, h.grad], [[18, 36], [6, 12], null, null, null]);
  dx.assign(0);
  assert.equal(flat(again), [18, 36]);
  assert.equal(flat(grad(x, x, { gradient: constant([5, 7]) })[0]), [5, 7]);
});

test("grad runs only the nodes between its output and its inputs, and leaves the rest to run later", () => {
  let runs = 0;
  const counted = defineOp("counted", (_, x) => ({ value: x, backward: (dy) => [++runs && dy] }));
  const [x, w] = [leaf(0), leaf(0)];
  const [below, beside] = [counted(x.exp()), counted(w.exp())];
  grad(below.add(beside), [below]);
  assert.is(runs, 0);
  below.add(beside).backward();
  assert.equal([runs, x.grad.item(), w.grad.item()], [2, 1, 1]);
});

test("a pass inside a backward function leaves alone the sums of the pass around it", () => {
  const x = leaf(0);
  const shared = x.exp();
  const [other, seen] = [shared.mul(5), []];
  const peek = defineOp("peek", (_, v) => ({
    value: v,
    backward: (dy) => [seen.push(grad(other, [x], { retainGraph: true })[0].item()) && dy],
  }));
  peek(shared).add(shared.mul(2)).backward();
  assert.equal([seen, x.grad.item()], [[5], 3]);
});

test("derivatives of any order: x⁴ at 2, and a Hessian", () => {
  const x = leaf(2);
  const found = [x.pow(4)];
  for (let order = 0; order < 4; order++) found.push(derivative(found[order], x));
  assert.equal(
    found.map((y) => y.item()),
    [16, 32, 48, 48, 24],
  );
  const v = leaf([1, 2]);
  const slope = derivative(v.mul(v).sum().mul(v.sum()), v);
  const rows = slope.split(1).map((part) => flat(grad(part, [v], { retainGraph: true })[0]));
  assert.equal(rows, [
    [10, 6],
    [6, 14],
  ]);
});

test("third derivatives pass through fused kernels too", () => {
  const [q, k] = [0, 1].map(() => randn([1, 1, 3, 2], { dtype: "float64", requiresGrad: true }));
  const slope = () => derivative(q.layerNorm(null, null, { eps: 1 }).attention(k, k, { dropout: 0.3 }).gelu().sum(), q);
  assert.ok(gradcheck(slope, [q, k], { order: 2, atol: 1e-7, rtol: 1e-6 }));
});

test("backward with createGraph leaves a grad that can be differentiated, and a later pass adds to it", () => {
  const x = leaf(3);
  x.pow(3).backward(null, { createGraph: true });
  assert.equal([x.grad.item(), grad(x.grad, [x])[0].item()], [27, 18]);
  x.mul(2).backward();
  assert.equal([x.grad.item(), x.grad.requiresGrad], [29, false]);
});

test("with retainGraph a second pass gives the same again, and no op spends what it saved", () => {
  const [x, weight] = [
    leaf([[1, 2]]),
    leaf([
      [1, 0],
      [0.5, -1],
    ]),
  ];
  const loss = x
    .exp()
    .linearCrossEntropy(weight, ints([1]))
    .mul(3);
  const [once, twice] = [true, false].map((retainGraph) => grad(loss, [x, weight], { retainGraph }).map(flat));
  assert.equal(once, twice);
  assertThrows(() => loss.backward(), /already run through this mul, and freed it\. .* retainGraph/);
});

test("retainGrad gives a result a grad, which adds up like a leaf's and shares no memory", () => {
  const x = leaf([1, 2]);
  const h = x.add(1).retainGrad();
  const [first, second] = h.split(1).map((piece) => piece.retainGrad());
  const y = first.mul(2).add(second.mul(5));
  for (const retainGraph of [true, false]) y.backward(undefined, { retainGraph });
  assert.equal(
    [x, h, first].map((each) => flat(each.grad)),
    [[4, 10], [4, 10], [4]],
  );
  assertThrows(() => constant(1).retainGrad(), /^retainGrad: this tensor does not have requiresGrad/);
});

const cube = (slope, options) =>
  defineOp(
    "cube",
    (context, input) => {
      const [x, square] = [context.save(input), context.save(input.mul(input))];
      return { value: square.mul(x), backward: (dy) => [dy.mul(slope(x, square))] };
    },
    options,
  );

test("an op that has not opted in is an error under createGraph, which names it and changes no gradient", () => {
  const [x, other] = [leaf(2), leaf(1)];
  const y = cube((v) => v.mul(v).mul(3))(x).add(other);
  assertThrows(() => y.backward(null, { createGraph: true }), /createGraph cannot pass through cube.*higherOrder/);
  assert.is(other.grad, null);
  assert.is(derivative(y, other).item(), 1);
});

test("an op that has opted in is differentiated through its saved arguments, and never through an intermediate", () => {
  const x = leaf(2);
  const second = (slope) => grad(derivative(cube(slope, { higherOrder: true })(x), x), [x])[0].item();
  assert.is(
    second((v) => v.mul(v).mul(3)),
    12,
  );
  assertThrows(
    () => second((_, square) => square.mul(3)),
    /^cube: a second derivative reached a saved tensor that is neither/,
  );
});

test("gradcheck's order 2 catches a wrong second derivative beside a right first one", () => {
  const x = leaf([0.5, -1, 2]);
  const check = (slope, order) => gradcheck(cube(slope, { higherOrder: true }), [x], { order });
  const wrong = (v) => v.mul(v.detach()).mul(3);
  assert.ok(check(wrong, 1) && check((v) => v.mul(v).mul(3), 2));
  assertThrows(
    () => check(wrong, 2),
    /^gradcheck: along a random direction, the second derivative for input 0 at \[0\] is/,
  );
  const cut = defineOp("cut", (_, v) => ({ value: v, backward: (dy) => [dy.detach()] }), { higherOrder: true });
  assertThrows(() => gradcheck(cut, [x], { order: 2 }), /second derivative for the output's gradient at/);
  assert.equal([flat(x), x.grad], [[0.5, -1, 2], null]);
});

test("a bias that changes after the forward pass spoils only a second derivative, which says so", () => {
  const layer = new TransformerEncoderLayer({ dModel: 4, heads: 2, dFF: 4 });
  const x = randn([1, 2, 4], { requiresGrad: true });
  const y = layer.forward(x).sum();
  noGrad(() => layer.feedForward.inner.bias.assign(1));
  assertThrows(() => derivative(y, x), /feedForward saved has since been changed in place/);
  assert.ok(grad(y, [x])[0]);
});

test("a gradient penalty through a layer leaves no memory live, and is near in mixed precision", () => {
  manualSeed(1);
  const layer = new TransformerEncoderLayer({ dModel: 8, heads: 2, dFF: 8, activation: "gelu" });
  const [x, weights] = [randn([2, 3, 8], { requiresGrad: true }), randn([2, 3, 8])];
  const penalty = (dtype) =>
    scope(() => {
      manualSeed(2);
      const slope = derivative(
        autocast(dtype, () => layer.forward(x).mul(weights).sum()),
        x,
      );
      return flat(grad(slope.pow(2).sum(), [x])[0]);
    });
  const [exact, mixed] = [penalty("float32"), penalty("bfloat16")];
  assertClose(mixed, exact, { atol: 0.1 * Math.max(...exact.map(Math.abs)) });
  assert.is(
    leakedBy(() => penalty("float32")),
    0,
  );
});

test("misuse of grad and of backward's options is explained", () => {
  const x = leaf(1);
  assertThrows(() => grad(x.exp(), [x, constant(1)]), /^grad: input 1 does not have requiresGrad/);
  assertThrows(() => grad(x.exp(), 3), /^grad: expected an array of inputs/);
  assertThrows(() => grad(x.exp(), [x], { create_graph: true }), /^grad: unknown option "create_graph"/);
  assertThrows(() => x.exp().backward({ retainGraph: true }), /use backward\(null, \{/);
  assertThrows(() => grad(ones([1]), [x]), /^grad: this tensor was not computed from any/);
});

test.run();
