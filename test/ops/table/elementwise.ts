import { ops } from "../../helpers.js";
import { large, row } from "./row.js";

const ANYWHERE = [
  "neg",
  "abs",
  "exp",
  "sin",
  "cos",
  "tanh",
  "sigmoid",
  "relu",
  "gelu",
  "silu",
  "erf",
  "expm1",
  "softplus",
];

export const elementwise = [
  ...ANYWHERE.map((op) => row(op, (t) => [t.real([2, 19], -3, 3)], ops[op])),
  ...["log", "sqrt", "rsqrt", "log1p"].map((op) => row(op, (t) => [t.real([2, 19], 0.2, 4)], ops[op])),
  // Halfway between the jumps of all four, where finite differences see none.
  ...["sign", "floor", "ceil", "round"].map((op) =>
    row(
      op,
      (t) => [t.distinct([19])],
      (x) =>
        x
          .add(1 / 16)
          [op]()
          .mul(x),
    ),
  ),
  ...[-2, -1, -0.5, 0.5].map((power) => row(`pow ${power}`, (t) => [t.real([9], 0.5, 2), power], ops.pow)),
  row("maskedFill", (t) => [t.real([3, 4]), t.mask([4]), t.real([])], ops.maskedFill),
  row("maskedSelect", (t) => [t.real([3, 4]), t.mask([4])], ops.maskedSelect),
  ...["tril", "triu"].map((op) => row(op, (t) => [t.real([2, 3, 4]), 1], ops[op])),
  ...["mseLoss", "binaryCrossEntropy", "klDivergence"].flatMap((op) =>
    ["mean", "none"].map((reduction) =>
      row(`${op}, ${reduction}`, (t) => [t.real([2, 5], -3, 3), t.real([2, 5], 0.1, 1), { reduction }], ops[op]),
    ),
  ),
  row(
    "klDivergence, of logarithms",
    (t) => [t.real([2, 5]), t.real([2, 5]), { reduction: "batchmean", logTarget: true }],
    ops.klDivergence,
  ),
  ...["add", "sub", "mul", "div", "pow", "maximum", "minimum"].flatMap((op) => [
    row(op, (t) => [t.real([2, 9], 0.5, 2), t.real([2, 9], 0.5, 2)], ops[op]),
    row(`${op}, both sides broadcast`, (t) => [t.real([2, 1, 3], 0.5, 2), t.real([4, 1], 0.5, 2)], ops[op]),
    row(`${op}, with a scalar tensor`, (t) => [t.real([], 0.5, 2), t.real([5], 0.5, 2)], ops[op]),
    row(`${op}, a number on the right`, (t) => [t.real([7], 0.5, 2), 1.25], ops[op]),
    row(`${op}, a number on the left`, (t) => [1.25, t.real([7], 0.5, 2)], ops[op]),
    row(
      `${op}, of a tensor and itself`,
      (t) => [t.real([7], 0.5, 2)],
      (x) => x[op](x),
    ),
  ]),
  ...[0, 1, 2, 3].map((power) => row(`pow ${power}, of either sign`, (t) => [t.real([9], -2, 2), power], ops.pow)),
  row("gelu, by tanh", (t) => [t.real([2, 19], -4, 4), { approximate: "tanh" }], ops.gelu),
  ...["relu", "gelu", "geluTanh", "silu"].map((f) => row(`gate, ${f}`, (t) => [t.real([2, 18], -3, 3), f], ops.gate)),
  large("gate, shared between threads", (t) => [t.real([41, 1008], -3, 3)], ops.gate),
  row("clamp", (t) => [t.real([19]), { min: -0.3, max: 0.4 }], ops.clamp),
  row("clamp, from below", (t) => [t.real([19]), { min: 0.1 }], ops.clamp),
  row(
    "clamp, by tensors that broadcast and may cross",
    (t) => [t.real([3, 5]), t.real([5]), t.real([2, 3, 1])],
    (x, min, max) => x.clamp({ min, max }),
  ),
  row("where", (t) => [t.mask([3, 4]), t.real([2, 1, 4]), t.real([3, 1])], ops.where),
  row("where, a number if true", (t) => [t.mask([9]), 2, t.real([9])], ops.where),
  row("where, a number if false", (t) => [t.mask([9]), t.real([9]), 2], ops.where),
  row("dropout", (t) => [t.real([2, 37]), 0.3], ops.dropout),
  ...[0, 1].map((p) => row(`dropout ${p}`, (t) => [t.real([2, 3]), p], ops.dropout)),
  ...[0, 0.3].map((p) => row(`dropoutAdd ${p}`, (t) => [t.real([2, 2, 9]), t.real([2, 2, 9]), p], ops.dropoutAdd)),
  large("mul, broadcast and shared between threads", (t) => [t.real([7, 1, 131]), t.real([41, 131])], ops.mul),
  large("gelu, shared between threads", (t) => [t.real([3, 11003], -4, 4)], ops.gelu),
  large("dropoutAdd, long rows", (t) => [t.real([9, 1100]), t.real([9, 1100]), 0.2], ops.dropoutAdd),
];
