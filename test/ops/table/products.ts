import { crossEntropy, einsum, linear, linearCrossEntropy, matmul } from "../../../src/index.js";
import { large, row } from "./row.js";

const SMALL = [
  [
    [3, 4],
    [4, 5],
  ],
  [[4], [4]],
  [[4], [2, 4, 3]],
  [[2, 3, 4], [4]],
  [
    [2, 3, 4],
    [4, 2],
  ],
  [
    [3, 4],
    [2, 4, 2],
  ],
  [
    [2, 1, 2, 3],
    [3, 3, 2],
  ],
  [
    [1, 2, 3],
    [1, 1, 3, 2],
  ],
  [
    [2, 0],
    [0, 3],
  ],
];

/** [m, k, n], chosen for the ways that a GEMM is likely to be tiled. */
export const PRODUCTS = {
  "one row": [1, 300, 64],
  "few rows, whole vectors": [7, 43, 96],
  "few rows, ragged": [16, 37, 50],
  "few rows, shared between threads": [13, 270, 176],
  "ragged tiles": [55, 29, 83],
  "several blocks deep": [20, 530, 21],
  "tall, shared between threads": [211, 70, 45],
  "wide, shared between threads": [18, 33, 1100],
  "aligned, two tiles each way": [136, 72, 264],
};

/** a · b, with either of them stored transposed. */
function product(name, [m, k, n], flipA, flipB) {
  return large(
    `matmul, ${name}, ${flipA ? "T" : "N"}${flipB ? "T" : "N"}`,
    (t) => [t.real(flipA ? [k, m] : [m, k]), t.real(flipB ? [n, k] : [k, n])],
    (a, b) => matmul(flipA ? a.transpose() : a, flipB ? b.transpose() : b),
  );
}

const layer = (t, m, k, n) => [t.real([m, k]), t.real([n, k], -0.25, 0.25), t.real([n])];

export const products = [
  ...SMALL.map(([a, b]) => row(`matmul [${a}] × [${b}]`, (t) => [t.real(a), t.real(b)], matmul)),
  row(
    "matmul, of a tensor and itself",
    (t) => [t.real([3, 3])],
    (x) => x.matmul(x).matmul(x),
  ),
  ...Object.entries(PRODUCTS).flatMap(([name, sizes]) =>
    [0, 1, 2, 3].map((flips) => product(name, sizes, flips & 1, flips & 2)),
  ),
  large("matmul, of many small matrices", (t) => [t.real([50, 3, 8]), t.real([50, 8, 7])], matmul),
  large("matmul, of a matrix and a vector", (t) => [t.real([70, 37]), t.real([37])], matmul),
  large("matmul, batches shared between threads", (t) => [t.real([3, 1, 41, 50]), t.real([3, 50, 39])], matmul),

  ...Object.entries({
    "bhqd,bhkd->bhqk": [
      [2, 1, 2, 3],
      [2, 2, 2, 3],
    ],
    "...i,...i": [[2, 3], [3]],
    "ii,ij,k->kj": [[3, 3], [3, 2], [2]],
  }).map(([equation, shapes]) =>
    row(`einsum ${equation}`, (t) => [equation, ...shapes.map((shape) => t.real(shape))], einsum),
  ),

  row("linear", (t) => [t.real([2, 3, 4]), t.real([5, 4]), t.real([5])], linear),
  row("linear, of a vector with no bias", (t) => [t.real([4]), t.real([5, 4])], linear),
  row("linear, some of its outputs", (t) => [...layer(t, 3, 4, 5), { outputs: [1, 4], activation: "gelu" }], linear),
  row("linear, none of its outputs", (t) => [...layer(t, 3, 4, 5), { outputs: [2, 2] }], linear),
  row(
    "linear, with a weight that is not learned",
    (t) => [t.real([1, 4]), t.ids([5, 4], 3), t.real([5])],
    (x, ids, bias) => linear(x, ids.to(x.dtype), bias),
  ),
  large(
    "linear, in parts that overlap and leave some outputs unused",
    (t) => layer(t, 70, 24, 40),
    (...operands) => linear(...operands, { outputs: [0, 16] }).mul(linear(...operands, { outputs: [8, 24] })),
  ),
  ...["relu", "gelu", "geluTanh", "silu"].flatMap((activation) => [
    row(`linear with ${activation}`, (t) => [...layer(t, 3, 4, 5), { activation }], linear),
    large(`linear with ${activation}, in blocks`, (t) => [...layer(t, 53, 270, 41), { activation }], linear),
  ]),
  large(
    "linear, aligned and deeper than a ring of stages",
    (t) => [...layer(t, 70, 328, 72), { activation: "relu" }],
    linear,
  ),
  large("linear, with more tiles than a small GPU has processors", (t) => layer(t, 520, 64, 64), linear),

  ...["mean", "sum", "none"].flatMap((reduction) => {
    const options = { reduction, labelSmoothing: 0.1, ignoreIndex: 1 };
    const operands = (t, rows, width, classes) => [
      t.real([...rows, width]),
      t.real([classes, width]),
      t.ids(rows, classes),
    ];
    return [
      row(`crossEntropy, ${reduction}`, (t) => [t.real([2, 4, 3], -3, 3), t.ids([2, 4], 3), options], crossEntropy),
      row(`linearCrossEntropy, ${reduction}`, (t) => [...operands(t, [2, 4], 2, 3), options], linearCrossEntropy),
      large(
        `linearCrossEntropy, ${reduction} of three chunks`,
        (t) => [...operands(t, [601], 9, 37), options],
        linearCrossEntropy,
      ),
    ];
  }),
  row(
    "crossEntropy, with a weight for each class",
    (t) => [t.real([5, 3], -3, 3), t.ids([5], 3), t.constant([3], 0.5, 2)],
    (x, ids, weight) => crossEntropy(x, ids, { weight, labelSmoothing: 0.1, ignoreIndex: 1 }),
  ),
  row(
    "crossEntropy, against probabilities",
    (t) => [t.real([2, 2, 3], -3, 3), t.real([2, 2, 3], 0, 1), { labelSmoothing: 0.1 }],
    crossEntropy,
  ),
  row("crossEntropy, of one row with no smoothing", (t) => [t.real([19], -3, 3), t.ids([], 19)], crossEntropy),
  large("crossEntropy, shared between threads", (t) => [t.real([21, 1003], -6, 6), t.ids([21], 1003)], crossEntropy),
  large(
    "crossEntropy, of long rows",
    (t) => [t.real([3, 1500], -6, 6), t.ids([3], 1500), { labelSmoothing: 0.1 }],
    crossEntropy,
  ),
  row(
    "linearCrossEntropy, tied to an embedding",
    (t) => [t.real([5, 3]), t.ids([4], 5), t.ids([4], 5)],
    (weight, ids, targets) => weight.embedding(ids).linearCrossEntropy(weight, targets),
  ),
];
