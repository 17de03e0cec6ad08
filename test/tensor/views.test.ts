import fc from "fast-check";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { arange, noGrad, tensor, zeros } from "../../src/index.js";
import { assertThrows, flat, leaf } from "../helpers.js";

/** The offset of each element in row-major order, straight from the definition of strides. */
function offsetsOf({ shape, strides, offset }) {
  const along = (offsets, size, axis) =>
    offsets.flatMap((at) => Array.from({ length: size }, (_, i) => at + i * strides[axis]));
  return shape.reduce(along, [offset]);
}

test("any chain of views reads, reshapes, copies and sums as its strides say", () => {
  const steps = fc.array(fc.tuple(fc.nat(2), fc.nat(9), fc.nat(9)), { maxLength: 4 });
  const property = fc.property(steps, fc.array(fc.integer({ min: 2, max: 6 }), { maxLength: 3 }), (chain, factors) => {
    let x = arange(144).reshape([2, 3, 4, 6]);
    for (const [kind, a, b] of chain) {
      const [axis, other] = [a % x.shape.length, b % x.shape.length];
      if (kind === 0) x = x.transpose(axis, other);
      if (kind === 1) x = x.slice(axis, b % 2, 1 + (b >> 1));
      if (kind === 2) x = x.unsqueeze(axis).expand(x.shape.toSpliced(axis, 0, 1 + (b % 2)));
    }
    const expected = offsetsOf(x);
    const shape = [x.size];
    for (const factor of factors) if (shape[0] % factor === 0) shape.splice(0, 1, shape[0] / factor, factor);
    for (const y of [x, x.reshape(shape), x.to("float32"), x.add(x).sub(x)]) assert.equal(flat(y), expected);
    assert.is(
      x.sum().item(),
      expected.reduce((a, b) => a + b, 0),
    );
  });
  fc.assert(property, { seed: 1, numRuns: 400 });
});

test("assign writes through a view, and broadcasts", () => {
  const cache = zeros([2, 3]);
  cache.slice(1, 1).assign(tensor([1, 2]));
  cache.transpose().slice(0, 0, 1).assign(7);
  assert.equal(flat(cache), [7, 1, 2, 7, 1, 2]);
});

test("assign from an overlapping view reads the old values", () => {
  const x = arange(100);
  x.slice(0, 1).assign(x.slice(0, 0, -1));
  assert.equal(flat(x), [0, ...flat(arange(99))]);
  const square = arange(4).reshape([2, 2]);
  assert.equal(flat(square.assign(square.transpose())), [0, 2, 1, 3]);
});

test("a clone, and a reduction over no axes, do not change with their source", () => {
  const x = tensor([1]);
  const copies = [x.clone(), x.sum([]), x.max([]), x.squeeze().sum()];
  x.assign(5);
  assert.equal(
    copies.map((y) => y.item()),
    [1, 1, 1, 1],
  );
});

test("assign refuses other types, other shapes and broadcast targets", () => {
  assertThrows(() => zeros([2]).assign(arange(2)), /^assign: types float32 and int32 differ/);
  assertThrows(() => zeros([2]).assign(zeros([3])), /^assign: \[3\] does not broadcast to \[2\]/);
  assertThrows(() => zeros([1]).expand([2]).assign(1), /^assign: .* broadcast view/);
  assertThrows(() => zeros([2]).assign(), /^assign: expected a/);
});

test("assign refuses a recorded value, on either side, unless noGrad is on", () => {
  const [x, cache] = [leaf([1, 2]), zeros([2], { dtype: "float64" })];
  const doubled = x.mul(2);
  assertThrows(() => cache.assign(doubled), /^assign: gradients do not flow/);
  assertThrows(() => doubled.assign(0), /^assign: gradients do not flow/);
  assert.equal(flat(noGrad(() => cache.assign(doubled))), [2, 4]);
});

test("assign refuses to cut the gradient of a leaf", () => {
  assertThrows(() => zeros([1]).assign(zeros([1], { requiresGrad: true })), /^assign: gradients do not flow/);
});

test("a leaf that `to` does not change is still that leaf", () => {
  const x = zeros([1], { requiresGrad: true });
  assert.ok(x.to("cpu") === x && x.to("float32") === x && x.to("float64") !== x);
});

test("a tensor of one element compares as its number", () => {
  const three = zeros([]).add(3);
  assert.equal(
    [three < 5, three > 1, three > 3, Number(three), `${three}`.startsWith("tensor(3")],
    [true, true, false, 3, true],
  );
  assertThrows(() => zeros([2]) < 1, /has 2 elements/);
});

test("JSON holds a tensor's values, and no internal member answers to one of PyTorch's names", () => {
  const x = tensor([[1, 2, 3]]);
  assert.is(JSON.stringify({ x: x.transpose() }), '{"x":[[1],[2],[3]]}');
  assertThrows(() => x.view([-1, 3]), /^view: use reshape/);
  assert.equal(
    ["storage", "stride", "dim", "gradient", "grad_fn"].filter((name) => name in x),
    [],
  );
});

test.run();
