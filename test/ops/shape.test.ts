import { test } from "uvu";
import * as assert from "uvu/assert";
import { arange, concat, defineOp, grad, profile, randn, stack, zeros } from "../../src/index.js";
import { flat, leakedBy } from "../helpers.js";
import { edgeCases } from "./edge-cases.js";

const grid = () => arange(6).reshape([2, -1]);

test("views show the elements that their names promise", () => {
  assert.equal(grid().transpose().toArray(), [
    [0, 3],
    [1, 4],
    [2, 5],
  ]);
  assert.equal(flat(arange(8).reshape([2, 2, 2]).permute([2, 0, 1])), [0, 2, 4, 6, 1, 3, 5, 7]);
  assert.equal(arange(2).unsqueeze(-1).expand([1, -1, 2]).toArray(), [
    [
      [0, 0],
      [1, 1],
    ],
  ]);
  assert.equal(flat(grid().transpose().reshape([6])), [0, 3, 1, 4, 2, 5]);
  assert.equal(
    [undefined, 0, 1].map((axis) => zeros([1, 2, 1]).squeeze(axis).shape),
    [[2], [2, 1], [1, 2, 1]],
  );
});

test("slice counts and clamps its ends as an array does", () => {
  const x = arange(5);
  const ends = [-Infinity, -7, -2, 0, 3, 5, 9];
  for (const start of ends) {
    for (const end of [...ends, undefined]) assert.equal(x.slice(0, start, end).toArray(), flat(x).slice(start, end));
  }
});

test("split takes a list of sizes, or one size with a shorter last piece", () => {
  assert.equal(arange(5).split([1, 0, 4]).map(flat), [[0], [], [1, 2, 3, 4]]);
  assert.equal(grid().split(2, 1).map(flat), [
    [0, 1, 3, 4],
    [2, 5],
  ]);
});

test("concat joins along an axis and stack along a new one", () => {
  assert.equal(concat([grid(), grid().slice(1, 2)], -1).toArray(), [
    [0, 1, 2, 2],
    [3, 4, 5, 5],
  ]);
  assert.equal(stack([arange(2), arange(2).add(5)], 1).toArray(), [
    [0, 5],
    [1, 6],
  ]);
});

test("split, concat and stack take any number of pieces", () => {
  const x = arange(2000);
  const pieces = x.split(2);
  assert.equal([concat(pieces), stack(pieces)].map(flat), [flat(x), flat(x)]);
});

test("views allocate nothing, and copies do", () => {
  const x = zeros([4, 6]);
  const views = () => x.slice(0, 1).transpose().reshape([2, 3, 3]).unsqueeze(0).expand([5, 2, 3, 3]).split(2);
  assert.is(
    leakedBy(() => [views(), x.contiguous(), x.detach(), x.to("float32"), x.to("cpu")]),
    0,
  );
  assert.is(
    leakedBy(() => [x.clone(), x.transpose().contiguous(), x.transpose().reshape([24])]),
    3 * 96,
  );
});

test("split's backward launches nothing for gradients that lie side by side, and otherwise joins them with zeros", () => {
  const x = randn([2, 3, 4, 5], { requiresGrad: true }).neg();
  const whole = randn(x.shape);
  const sizes = [1, 2, 1];
  const launches = (gradients) => {
    const pieces = x.split(sizes, 2);
    const give = defineOp("give", (_, list) => ({ value: list[0].sum(), backward: () => gradients }));
    const y = give(pieces);
    let dx = null;
    const { ops } = profile(() => ([dx] = grad(y, [x])));
    assert.equal(
      flat(dx),
      flat(
        concat(
          gradients.map((part, i) => part ?? zeros(pieces[i].shape)),
          2,
        ),
      ),
    );
    return ops.some(({ name }) => name === "split backward");
  };
  const [a, b, c] = whole.split(sizes, 2);
  const [rowsA, rowsB, rowsC] = [a, b, c].map((part) => part.clone());
  assert.equal(
    [
      [a, b, c],
      [c, b, a],
      [a, null, c],
      [null, b, null],
      [rowsA, rowsB, rowsC],
    ].map(launches),
    [false, true, true, true, true],
  );
});

edgeCases(test, "cpu");

test.run();
