import { test } from "uvu";
import * as assert from "uvu/assert";
import { concat, embedding, gather, manualSeed, oneHot, randint, randn, tensor, topk, zeros } from "../../src/index.js";
import { assertClose, assertThrows, bothWays, flat, ints, leaf } from "../helpers.js";

manualSeed(1);

test("gather picks along either axis, for every type", () => {
  for (const dtype of ["float32", "float64", "bfloat16", "int32", "bool"]) {
    const x = tensor(
      [
        [1, 0, 0],
        [0, 1, 1],
      ],
      { dtype },
    );
    assertClose(gather(x, 0, ints([[1, 0, 1]])), [0, 0, 1]);
    assertClose(
      gather(
        x,
        1,
        ints([
          [0, 2],
          [0, 2],
        ]),
      ),
      [1, 0, 0, 1],
    );
  }
});

test("rows of any number of bytes are picked, joined and reversed whole, and their neighbours left alone", () => {
  for (const dtype of ["bool", "bfloat16", "float32", "float64"]) {
    for (const width of [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65]) {
      const x = randint(0, dtype === "bool" ? 2 : 99, [3, width], { dtype });
      const [a, b, c] = x.toArray();
      assert.equal(embedding(x, ints([2, 0, 2])).toArray(), [c, a, c]);
      assert.equal(concat([x, x.flip(0)], 1).toArray(), [a.concat(c), b.concat(b), c.concat(a)]);
    }
  }
});

test("the gradients of repeated indices add up", () => {
  bothWays(() => {
    const weight = leaf([
      [1, 2],
      [3, 4],
      [5, 6],
    ]);
    const rows = embedding(weight, ints([2, 0, 2, 2]));
    assertClose(rows, [5, 6, 1, 2, 5, 6, 5, 6]);
    rows.sum().backward();
    assertClose(weight.grad, [1, 1, 0, 0, 3, 3]);
  });
  const x = leaf([1, 2, 3]);
  gather(x, 0, ints([1, 1, 0]))
    .sum()
    .backward();
  assertClose(x.grad, [1, 2, 0]);
});

test("an index out of range is an error that names it", () => {
  for (const bad of [3, -1, 2 ** 31 - 1]) {
    const message = (op) => new RegExp(`^${op}: index ${bad} is out of range for a size of 3`);
    assertThrows(() => embedding(zeros([3, 2]), ints([0, bad])), message("embedding"));
    assertThrows(() => gather(zeros([3]), 0, ints([bad])), message("gather"));
    assertThrows(() => oneHot(ints([bad]), 3), message("oneHot"));
  }
});

test("no ids give no rows and a gradient of zeros", () => {
  const weight = leaf([[1, 2]]);
  const rows = embedding(weight, ints([]));
  assert.equal(rows.shape, [0, 2]);
  rows.sum().backward();
  assertClose(weight.grad, [0, 0]);
});

test("oneHot puts a 1 at each id", () => {
  assert.equal(oneHot(ints([[2], [0]]), 3).toArray(), [[[0, 0, 1]], [[1, 0, 0]]]);
});

test("topk equals a stable sort, ties included", () => {
  for (const dtype of ["float32", "float64", "bfloat16", "int32"]) {
    for (const [length, k] of [
      [1, 1],
      [7, 0],
      [7, 7],
      [8, 1],
      [16, 2],
      [17, 17],
      [37, 5],
      [1003, 1],
      [1003, 40],
    ]) {
      const x = randn([3, length]).mul(10).to("int32").to(dtype);
      const orders = x.toArray().map((row) => [...row.entries()].sort((a, b) => b[1] - a[1]).slice(0, k));
      const { indices, values } = topk(x, k);
      assert.equal(
        flat(indices),
        orders.flat().map(([index]) => index),
      );
      assert.equal(
        flat(values),
        orders.flat().map(([, value]) => value),
      );
    }
  }
});

test("topk puts NaN first and does not skip −∞", () => {
  const x = tensor([...Array(20).fill(-Infinity), 1, NaN, Infinity]);
  assert.equal(flat(topk(x, 5).indices), [21, 22, 20, 0, 1]);
  assert.equal(flat(topk(x.slice(0, 18), 4).indices), [3, 4, 2, 0]);
});

test("argmax gives the first largest, along an axis or over everything", () => {
  const x = tensor([
    [1, 7, 7],
    [9, 0, 7],
  ]);
  assert.equal(
    [x.argmax(1), x.argmax(0), x.argmax(), x.eq(7).argmax(1)].map((y) => y.toArray()),
    [[1, 0], [1, 0, 0], 3, [1, 2]],
  );
});

test.run();
