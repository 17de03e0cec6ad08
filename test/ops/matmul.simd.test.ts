import { test } from "uvu";
import * as assert from "uvu/assert";
import {
  autocast,
  concat,
  full,
  linear,
  manualSeed,
  matmul,
  noGrad,
  ones,
  randn,
  scope,
  setThreads,
  tensor,
} from "../../src/index.js";
import { assertClose, leaf } from "../helpers.js";
import { PRODUCTS } from "./table/products.js";

setThreads(3);
manualSeed(1);

function reference(a, b) {
  const [[m, k], n, left, right] = [a.shape, b.shape[1], a.data(), b.data()];
  const c = new Float64Array(m * n);
  for (let i = 0; i < m; i++) {
    for (let p = 0; p < k; p++) for (let j = 0; j < n; j++) c[i * n + j] += left[i * k + p] * right[p * n + j];
  }
  return c;
}

/** Checks one size with each operand stored either way round. */
function check([m, k, n], dtype) {
  scope(() => {
    const [a, b] = [randn([m, k], { dtype }), randn([k, n], { dtype })];
    const expected = reference(a, b);
    const both = (x) => [x, x.transpose().contiguous().transpose()];
    const tolerance = { atol: k * (dtype === "float32" ? 5e-7 : 1e-15), rtol: 0, what: `${dtype} ${m} × ${k} × ${n}` };
    for (const left of both(a)) for (const right of both(b)) assertClose(matmul(left, right), expected, tolerance);
  });
}

for (const dtype of ["float32", "float64"]) {
  test(`${dtype} products equal three nested loops on each of the kernel's paths`, () => {
    for (const sizes of Object.values(PRODUCTS)) check(sizes, dtype);
  });

  test(`${dtype} products with two short sides are right, however long the third is`, () => {
    for (const long of [0, 8, 9, 1030, 20001]) {
      for (const [p, q] of [
        [1, 1],
        [1, 4],
        [3, 1],
        [5, 7],
        [8, 8],
      ].slice(0, long > 2000 ? 2 : 5)) {
        for (const sizes of [
          [long, q, p],
          [p, long, q],
        ])
          check(sizes, dtype);
      }
    }
  });

  test(`${dtype} products are right for every size of an edge tile`, () => {
    for (let n = 1; n <= 66; n++) check([1 + (n % 23), 1 + (n % 19), n], dtype);
  });
}

/** Small whole numbers, whose products and sums are exact. */
const whole = (shape) => randn(shape).mul(2).to("int32").to("float32");

test("bfloat16 products are exact sums rounded once, wherever the pairs along the depth begin", () => {
  const layouts = (x) => {
    const shifted = concat([x.slice(-1, 0, 1), x, x.slice(-1, 0, 1)], -1).slice(-1, 1, -1);
    return [x, x.transpose().contiguous().transpose(), shifted];
  };
  const sizes = [
    [
      [1, 64],
      [64, 48],
    ],
    [
      [5, 33],
      [33, 7],
    ],
    [
      [20, 1100],
      [1100, 70],
    ],
    [
      [2, 3, 18, 6],
      [3, 6, 10],
    ],
    [
      [2, 1, 5, 7],
      [1, 3, 7, 1],
    ],
  ];
  for (const shapes of sizes) {
    const [a, b] = shapes.map(whole);
    const expected = matmul(a, b).to("bfloat16");
    for (const left of layouts(a.to("bfloat16"))) {
      for (const right of layouts(b.to("bfloat16"))) assertClose(matmul(left, right), expected, { atol: 0, rtol: 0 });
    }
  }
});

test("a bfloat16 linear layer and its gradients are exact, on and around the edges of AMX's tiles", () => {
  const run = (dtype, operands, dy) => {
    const [x, weight, bias] = operands.map((operand) => leaf(operand.toArray(), { dtype: "float32" }));
    const layer = () => linear(x, weight, bias, { activation: "relu" });
    const y = dtype === "float32" ? layer() : autocast(dtype, layer);
    y.backward(dy.to(dtype));
    return [y, x.grad, weight.grad].map((result) => result.detach().to("bfloat16"));
  };
  for (const m of [17, 32, 66, 211]) {
    for (const n of [31, 32, 97, 420]) {
      for (const k of [30, 32, 70, 1101]) {
        scope(() => {
          const inputs = [[whole([m, k]), whole([n, k]), whole([n])], whole([m, n])];
          const expected = run("float32", ...inputs);
          run("bfloat16", ...inputs).forEach((result, i) => {
            assertClose(result, expected[i], { atol: 0, rtol: 0, what: `result ${i} of ${m} × ${k} × ${n}` });
          });
        });
      }
    }
  }
});

test("where threads share the depth, the bias, the activation and an earlier gradient each count once", () => {
  const [x, weight, bias] = [whole([20, 1600]), whole([30, 1600]), whole([30])];
  const product = reference(x, weight.transpose());
  const expected = product.map((sum, i) => Math.max(0, sum + bias.data()[i % 30]));
  assertClose(
    noGrad(() => linear(x, weight, bias, { activation: "relu" })),
    expected,
    { atol: 0, rtol: 0 },
  );

  const learned = leaf(whole([20, 30]).toArray(), { dtype: "float32" });
  for (const _ of [1, 2]) linear(weight.transpose(), learned).backward(x.transpose());
  assertClose(
    learned.grad,
    product.map((sum) => 2 * sum),
    { atol: 0, rtol: 0 },
  );
});

test("each product of a broadcast batch is that of its own pair", () => {
  const [a, b] = [randn([2, 1, 3, 4]), randn([3, 4, 5])];
  const matrices = (x) => x.split(1).map((part) => part.squeeze());
  const expected = matrices(a).flatMap((left) => matrices(b).flatMap((right) => [...reference(left, right)]));
  assert.equal(matmul(a, b).shape, [2, 3, 3, 5]);
  assertClose(matmul(a, b), expected, { atol: 1e-5 });
});

test("linear is x · weightᵀ + bias, with the activation last", () => {
  const operands = [
    tensor([[1, 2]]),
    tensor([
      [3, 4],
      [-5, -6],
    ]),
    tensor([10, 15]),
  ];
  assert.equal(linear(...operands).toArray(), [[21, -2]]);
  assert.equal(linear(...operands, { activation: "relu" }).toArray(), [[21, 0]]);
});

test("a product never reads the recycled memory that it is written into", () => {
  for (const [m, k, n] of [...Object.values(PRODUCTS), [5, 0, 7]]) {
    const [a, b] = [ones([m, k]), ones([k, n])];
    full([m, n], NaN).dispose();
    assertClose(matmul(a, b), Array(m * n).fill(k));
  }
});

test("a product of depth 0 gives the activated bias", () => {
  const y = noGrad(() => linear(ones([2, 0]), ones([2, 0]), tensor([-1, 3]), { activation: "relu" }));
  assertClose(y, [0, 3, 0, 3]);
});

test("a NaN in one row stays in that row, through ReLU too", () => {
  const x = tensor([
    [NaN, 1],
    [1, 1],
  ]);
  assertClose(linear(x, tensor([[0, 1]]), null, { activation: "relu" }), [NaN, 1]);
});

test("a batch of no rows gives weights a gradient of zeros", () => {
  const [weight, bias] = [leaf([[1, 2]]), leaf([3])];
  linear(leaf([], { shape: [0, 2] }), weight, bias)
    .sum()
    .backward();
  assertClose([weight.grad.toArray(), bias.grad.toArray()], [0, 0, 0]);
});

test("a batch of more than 65,535 products works", () => {
  const a = randn([70000, 1, 2]);
  assertClose(matmul(a, a.transpose()), a.mul(a).sum(-1));
});

test.run();
