import { test } from "uvu";
import * as assert from "uvu/assert";

import {
  arange,
  attention,
  gate,
  linear,
  manualSeed,
  noGrad,
  rand,
  randn,
  setThreads,
  tensor,
  unfused,
} from "../../src/index.js";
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

/** The row that int8's mixing turns into `bytes`, which are whole groups of 64. Every step is exact in float32. */
const unmixed = (bytes) =>
  bytes.map((_, k) => {
    const [first, i] = [k - (k % 64), k % 64];
    const sign = (j) => (-1) ** ((i & j).toString(2).replaceAll("0", "").length + (i ** 3 % 67));
    return bytes.slice(first, first + 64).reduce((sum, byte, j) => sum + (sign(j) * byte) / 8, 0);
  });

test("int8 gives the exact integer product, also where 16-bit sums would saturate", () => {
  const draws = flat(rand([1009])).map((x) => Math.floor(255 * x) - 127);
  // ±127 stands in every group, so that each scale is 1 and rounding changes nothing.
  const drawn = (i) => (j) => (j % 64 ? draws[(31 * i + 7 * j) % 1009] : 127);
  const patterns = [() => 127, () => -127, (j) => (j % 2 ? 127 : -127), ...[1, 2, 3, 4].map(drawn)];
  for (const [rows, inputs, outputs] of [
    [1, 64, 1],
    [2, 128, 65],
    [5, 1024, 64],
    [7, 384, 130],
    [1, 576, 700],
    [33, 1088, 70],
    [401, 64, 200],
  ]) {
    const bytes = patterns.map((pattern) => Array.from({ length: inputs }, (_, j) => pattern(j)));
    const products = bytes.map((a) => bytes.map((b) => a.reduce((sum, each, k) => sum + each * b[k], 0)));
    const cycled = (list, length) => Array.from({ length }, (_, i) => list[i % list.length]);
    const [x, w] = [rows, outputs].map((count) => tensor(cycled(bytes.map(unmixed), count)));
    const packed = new PackedMatrix(w, "int8");
    const expected = cycled(products, rows).map((row) => cycled(row, outputs).map(Math.fround));
    assertClose(packed.linear(x), expected, EXACT);
    assertClose(packed.rows(arange(outputs)), w, EXACT);
  }
});

const relativeError = (found, expected) => found.sub(expected).norm().div(expected.norm()).item();

// Rounding to 127 steps of a largest value of 3.5 deviations errs by 0.8%, in each operand.
test("int8 is close at any shape, with a bias, an activation and a range of outputs", () => {
  for (const [rows, inputs, outputs] of SHAPES.slice(1, -1)) {
    const [x, weight, bias] = [randn([rows, inputs + 3]).slice(1, 3), randn([outputs, inputs]), randn([outputs])];
    const packed = new PackedMatrix(weight, "int8");
    assert.ok(relativeError(packed.rows(arange(outputs)), weight) < 0.01);
    for (const options of [{}, { activation: "gelu", outputs: [outputs >> 1, outputs] }])
      assert.ok(relativeError(packed.linear(x, bias, options), linear(x, weight, bias, options)) < 0.015);
  }
});

test("in int8 neither an outlier nor a mean swamps the other values", () => {
  const [x, weight] = [randn([13, 512]), randn([100, 512])];
  // Neither reaches the true product. Rounded as they stand, the values beside the outlier would err by a tenth.
  const [outlier, mean] = [x.add(arange(512).eq(0).to("float32").mul(50)), x.add(3)];
  const blind = weight.sub(weight.slice(1, 1).mean(1, { keepDims: true }));
  blind.slice(1, 0, 1).assign(0);
  const packed = new PackedMatrix(blind, "int8");
  for (const input of [outlier, mean]) assert.ok(relativeError(packed.linear(input), linear(x, blind)) < 0.035);
});

test("a gate in the epilogue gives what one after the product does", () => {
  for (const [rows, inputs, outputs] of [...SHAPES, [1, 70, 128], [45, 130, 640]].filter(([, , n]) => n % 2 === 0)) {
    const [x, weight, bias] = [randn([rows, inputs]), randn([outputs, inputs]), randn([outputs])];
    for (const format of ["float32", "bfloat16", "int8"]) {
      const packed = new PackedMatrix(weight, format);
      assertClose(packed.gated(x, bias, "silu"), gate(packed.linear(x, bias), "silu"), EXACT);
    }
  }
});

test("attention may round to bfloat16 what int8 gave it, and nothing else", () => {
  for (const [length, width] of [
    [1, 5],
    [15, 32],
    [131, 21],
  ]) {
    const [x, weight] = [randn([2, length, 40]), randn([6 * width, 40]).div(40 ** 0.5)];
    const attended = (y) =>
      attention(...y.reshape([2, length, 6, width]).transpose(1, 2).chunk(3, 1), { causal: true });
    const error = (y) => relativeError(attended(y).to("float64"), attended(y.to("float64")));
    const [exact, coarse] = ["float32", "int8"].map((format) => new PackedMatrix(weight, format).linear(x));
    assert.ok(error(exact) < 1e-6 && error(coarse) < 2 ** -8);
    assert.ok(error(coarse.assign(exact)) < 1e-6);
  }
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
