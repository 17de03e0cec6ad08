import { test } from "uvu";
import * as assert from "uvu/assert";
import { manualSeed, randn, tensor, zeros } from "../../src/index.js";
import { assertClose, bothWays, leaf } from "../helpers.js";

manualSeed(1);

test("softmax and logSoftmax equal their definitions, for rows of any length", () => {
  for (const length of [1, 2, 7, 8, 17, 64, 1003, 4100]) {
    const x = randn([length]).mul(5);
    const total = x.data().reduce((sum, value) => sum + Math.exp(value), 0);
    const expected = x.toArray().map((value) => value - Math.log(total));
    assertClose(x.logSoftmax(), expected);
    assertClose(x.softmax(), expected.map(Math.exp), { atol: 0, rtol: 5e-6 });
  }
});

test("along another axis, they are those of the last axis of the transpose", () => {
  const x = randn([3, 4, 5]);
  for (const op of ["softmax", "logSoftmax"]) {
    for (const axis of [0, 1]) assertClose(x[op](axis), x.transpose(axis, 2).contiguous()[op]().transpose(axis, 2));
  }
});

test("many short columns give what rows do, in value and gradient, with −∞, NaN and the lowest float among them", () => {
  const special = [
    -Infinity,
    -Infinity,
    -Infinity,
    1,
    -Infinity,
    2,
    0,
    NaN,
    1,
    ...Array(3).fill(-3.4028234663852886e38),
  ];
  const [data, dy] = [[...special, ...randn([3300]).data()], randn([1104, 3])];
  for (const dtype of ["float32", "float64", "bfloat16"]) {
    for (const op of ["softmax", "logSoftmax"]) {
      const [columns, rows] = [(x) => x.transpose()[op](0).transpose(), (x) => x[op](1)].map((run) => {
        const x = tensor(data, { shape: [1104, 3], dtype, requiresGrad: true });
        const y = run(x);
        y.backward(dy.to(dtype));
        return [y, x.grad];
      });
      const tolerance = dtype === "bfloat16" ? { atol: 0.03, rtol: 0.01 } : {};
      for (const i of [0, 1]) assertClose(columns[i], rows[i], tolerance);
    }
  }
});

test("huge and hugely negative values do not overflow", () => {
  const x = tensor([
    [3e38, 3e38],
    [-3e38, -3e38],
    [1e4, 0],
    [3e38, -3e38],
  ]);
  bothWays(() => {
    assertClose(x.softmax(), [0.5, 0.5, 0.5, 0.5, 1, 0, 1, 0]);
    assertClose(x.logSoftmax(), [...Array(4).fill(-Math.LN2), 0, -1e4, 0, -Infinity]);
  });
});

test("a row of nothing but −∞ gives zeros, and zero gradients", () => {
  for (const dtype of ["float32", "float64"]) {
    bothWays(() => {
      for (const [op, value, slope] of [
        ["softmax", 0, 0],
        ["logSoftmax", -Infinity, 0],
      ]) {
        const x = leaf([-Infinity, -Infinity, -Infinity], { dtype });
        const y = x[op]();
        assertClose(y, Array(3).fill(value));
        y.backward(tensor([1, 2, 3], { dtype }));
        assertClose(x.grad, Array(3).fill(slope), { what: op });
      }
    });
  }
});

test("a NaN spoils its own row and no other, even among −∞", () => {
  const x = tensor([
    [1, NaN],
    [-Infinity, NaN],
    [NaN, -Infinity],
    [0, -Infinity],
  ]);
  bothWays(() => assertClose(x.softmax(), [...Array(6).fill(NaN), 1, 0]));
});

test("an axis of size 0 gives an empty result", () => {
  bothWays(() => {
    for (const shape of [
      [0, 3],
      [3, 0],
    ])
      assert.equal(zeros(shape).softmax().shape, shape);
  });
});

test.run();
