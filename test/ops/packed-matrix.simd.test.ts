import { test } from "uvu";
import * as assert from "uvu/assert";

import { arange, linear, manualSeed, noGrad, rand, randn, setThreads, tensor, unfused } from "../../src/index.js";
import { PackedMatrix } from "../../src/ops/packed-matrix.js";
import { assertClose, assertThrows, flat } from "../helpers.js";

manualSeed(1);
setThreads(3);
const EXACT = {
  atol: 0,
  rtol: 0,
};
const SHAPES = [
  [1, 1, 1],
  [2, 7, 65],
  [5, 130, 64],
  [7, 384, 130],
  [1, 576, 700],
  [401, 66, 200],
  [0, 4, 3],
];

for (const format of ["float32", "bfloat16"]) {
  test(`a ${format} matrix gives back its rows, and multiplies as its twin does`, () => {
    for (const [rows, inputs, outputs] of SHAPES) {
      const [x, bias] = [randn([rows, inputs + 3]).slice(1, 3), randn([outputs])];
      const weight = randn([outputs, inputs]).to(format).to("float32");
      const packed = new PackedMatrix(weight, format);
      assertClose(packed.rows(arange(outputs)), weight, EXACT);
      for (const options of [{}, { activation: "gelu" }, { activation: "relu", outputs: [outputs >> 1, outputs] }]) {
        const expected = linear(x.to("float64"), weight.to("float64"), bias.to("float64"), options);
        assertClose(packed.linear(x, bias, options), expected, { atol: 1e-4, rtol: 1e-5 });
        assertClose(
          unfused(() => packed.linear(x, bias, options)),
          expected,
          { atol: 1e-4, rtol: 1e-5 },
        );
      }
    }
  });
}

test("weights that were bfloat16 give the same bits whether or not they are widened first", () => {
  const [x, weight] = [randn([9, 200]), randn([70, 200]).to("bfloat16").to("float32")];
  const [narrow, wide] = ["bfloat16", "float32"].map((format) => new PackedMatrix(weight, format).linear(x));
  assertClose(narrow, wide, EXACT);
});

/** Whole numbers with ±127 among every 16, so that each block's scale is 1 and rounding changes nothing. */
const bytes = (rows, columns, value) =>
  Array.from({ length: rows }, (_, i) =>
    Array.from({ length: columns }, (_, j) => (j % 16 ? value(i, j) : i % 2 ? -127 : 127)),
  );

test("int8 gives the exact integer product, also where 16-bit sums would saturate", () => {
  const draws = flat(rand([1009])).map((x) => Math.floor(255 * x) - 127);
  const patterns = [
    () => 127,
    () => -127,
    (i, j) => ((i + j) % 2 ? 127 : -127),
    (i, j) => draws[(31 * i + 7 * j) % 1009],
  ];
  for (const [rows, inputs, outputs] of SHAPES.slice(0, -1)) {
    for (const [i, pattern] of patterns.entries()) {
      const [x, w] = [bytes(rows, inputs, pattern), bytes(outputs, inputs, patterns[i > 0 && i < 3 ? 0 : i])];
      const expected = x.map((a) => w.map((b) => a.reduce((sum, each, k) => sum + each * b[k], 0)));
      assertClose(new PackedMatrix(tensor(w), "int8").linear(tensor(x)), expected, EXACT);
    }
  }
});

test("int8 rounds both operands in blocks, so an outlier spoils only its own", () => {
  const [x, weight, bias] = [randn([13, 512]), randn([100, 512]), randn([100])];
  x.slice(1, 0, 1).assign(1000);
  weight.slice(1, 0, 128).assign(0);
  const packed = new PackedMatrix(weight, "int8");
  assertClose(packed.rows(arange(100)), weight, { atol: 5 / 254, rtol: 0 });
  const [found, expected] = [packed.linear(x, bias), linear(x, weight, bias)];
  assert.ok(found.sub(expected).pow(2).sum().div(expected.pow(2).sum()).sqrt().item() < 0.012);
});

test("a row's result is the same alone and in any batch, and only its own NaN or infinity reaches it", () => {
  const [x, weight] = [randn([203, 200]), randn([130, 200]).to("bfloat16").to("float32")];
  for (const [row, value] of [NaN, Infinity, 0].entries())
    x.slice(0, row, row + 1)
      .slice(1, 128)
      .assign(value);
  for (const format of ["float32", "bfloat16", "int8"]) {
    const packed = new PackedMatrix(weight, format);
    const all = packed.linear(x).toArray();
    assert.equal(
      all.map((row) => row.filter(Number.isFinite).length),
      [0, 0, ...Array(201).fill(130)],
    );
    for (const [from, to] of [
      [2, 3],
      [5, 9],
      [100, 203],
    ])
      assert.equal(packed.linear(x.slice(0, from, to)).toArray(), all.slice(from, to));
  }
});

test("gradients pass through it, and a row that it lacks is named", () => {
  const [x, weight] = [randn([2, 5], { requiresGrad: true }), randn([3, 5])];
  const packed = new PackedMatrix(weight, "float32");
  packed.linear(x).sum().backward();
  assertClose(x.grad, weight.sum(0).expand([2, 5]), { atol: 1e-6 });
  assertThrows(() => packed.rows(tensor([3], { dtype: "int32" })), /index 3 is out of range for a size of 3/);
  assertThrows(() => noGrad(() => packed.linear(weight.transpose())), /x \[5, 3\] and weight \[3, 5\]/);
});

test.run();
