import { test } from "uvu";
import { full, layerNorm, manualSeed, randn } from "../../src/index.js";
import { assertClose, flat, leaf } from "../helpers.js";

manualSeed(1);

function reference(values) {
  const mean = values.reduce((a, b) => a + b) / values.length;
  const variance = values.reduce((sum, x) => sum + (x - mean) ** 2, 0) / values.length;
  return values.map((x) => (x - mean) / Math.sqrt(variance + 1e-5));
}

test("layerNorm equals its definition, for rows of any length", () => {
  for (const length of [1, 3, 8, 17, 515]) {
    const [x, weight, bias] = [randn([length]), randn([length]), randn([length])];
    const [gains, shifts] = [flat(weight), flat(bias)];
    const expected = reference(flat(x)).map((unit, i) => unit * gains[i] + shifts[i]);
    assertClose(layerNorm(x, weight, bias), expected, { atol: 2e-6 });
  }
});

test("values far from zero lose no accuracy, forward or backward", () => {
  const [values, dy] = [flat(randn([515]).add(1e6)), randn([515])];
  const [narrow, wide] = ["float32", "float64"].map((dtype) => leaf(values, { dtype }));
  assertClose(layerNorm(narrow), reference(values), { atol: 1e-5 });
  for (const x of [narrow, wide]) layerNorm(x).backward(dy.to(x.dtype));
  assertClose(narrow.grad, wide.grad, { atol: 1e-5 });
});

test("values that are all equal give zeros", () => {
  for (const value of [0, 0.1, 12345.678, -1e30]) assertClose(layerNorm(full([37], value)), Array(37).fill(0));
});

test("a batch of no rows gives the weight and bias gradients of zeros", () => {
  const [weight, bias] = [leaf([1, 2]), leaf([3, 4])];
  layerNorm(leaf([], { shape: [0, 2] }), weight, bias)
    .sum()
    .backward();
  assertClose([weight.grad, bias.grad].map(flat), [0, 0, 0, 0]);
});

test.run();
