import { test } from "uvu";
import * as assert from "uvu/assert";
import { attention, autocast, concat, embedding, full, linear, ones, randn, scope } from "../../src/index.js";
import { LayerNorm, Linear, parameter } from "../../src/nn/index.js";
import { Adam, SGD } from "../../src/optim/index.js";
import { assertClose, assertThrows, ints, leakedBy } from "../helpers.js";

const mixed = (fn) => autocast("bfloat16", fn);

test("activations are bfloat16, while sums, losses and the parameters' gradients are float32", () => {
  const [layer, norm] = [new Linear(4, 4), new LayerNorm(4)];
  const loss = mixed(() => {
    const x = embedding(layer.weight, ints([0, 1]));
    const y = norm.forward(layer.forward(x).add(norm.bias));
    const q = randn([1, 1, 2, 4]);
    for (const each of [x, y, attention(q, q, q), q.matmul(layer.weight)]) assert.is(each.dtype, "bfloat16");
    for (const each of [y.sum(), y.mean(), y.logSumExp()]) assert.is(each.dtype, "float32");
    return y.linearCrossEntropy(layer.weight, ints([1, 2]));
  });
  loss.backward();
  for (const x of [loss, ...[layer, norm].flatMap((m) => m.parameters().map((p) => p.grad))])
    assert.is(x.dtype, "float32");
});

test("a weight's gradient is never rounded to bfloat16", () => {
  const [weight, bias] = [parameter(ones([1, 1])), parameter(ones([1]))];
  mixed(() => linear(ones([1001, 1]), weight, bias).sum()).backward();
  assert.equal([weight.grad.item(), bias.grad.item()], [1001, 1001]);
});

test("a weight's copy follows every kind of change to it, and is freed with it", () => {
  const leaked = leakedBy(() =>
    scope(() => {
      using weight = parameter(full([2, 1], 1));
      const read = () => mixed(() => linear(ones([1]), weight.slice(0, 1))).item();
      assert.is(read(), 1);
      weight.assign(3);
      assert.is(read(), 3);
      for (const [optimizer, expected] of [
        [new SGD([weight], { lr: 1 }), 2],
        [new Adam([weight], { lr: 0.5 }), 1.5],
      ]) {
        weight.grad = ones([2, 1]);
        optimizer.step();
        assertClose(read(), expected);
        for (const x of optimizer.stateDict().values()) x.dispose();
      }
    }),
  );
  assert.is(leaked, 0);
});

test("a step between forward and backward is caught, as in float32", () => {
  const layer = new Linear(2, 2);
  const loss = () => mixed(() => layer.forward(layer.forward(ones([2]))).sum());
  loss().backward();
  const stale = loss();
  new Adam(layer.parameters()).step();
  assertThrows(() => stale.backward(), /changed in place/);
});

test("bfloat16 wins over float32 in either order, except between two scalars", () => {
  const pair = (shape) => [ones(shape), ones(shape, { dtype: "bfloat16" })];
  for (const order of [(list) => list, (list) => list.reverse()]) {
    const [[a, b], [loss, penalty]] = [order(pair([2])), order(pair([]))];
    const types = mixed(() => [a.add(b), concat([a, b]), loss.add(penalty)].map((x) => x.dtype));
    assert.equal(types, ["bfloat16", "bfloat16", "float32"]);
  }
});

test("outside autocast, types still do not mix", () => {
  const add = () => ones([1]).add(ones([1], { dtype: "bfloat16" }));
  assert.is(mixed(add).dtype, "bfloat16");
  assertThrows(add, /types float32 and bfloat16 differ/);
  assertThrows(() => mixed(() => autocast("float32", add)), /differ/);
  assertThrows(() => mixed(() => ones([1]).add(ones([1], { dtype: "float64" }))), /differ/);
  assertThrows(() => autocast("float16", add), /expected "bfloat16" or "float32"/);
});

test.run();
