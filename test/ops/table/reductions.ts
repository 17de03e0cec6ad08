import { ops } from "../../helpers.js";
import { large, row } from "./row.js";

const AXES = [undefined, 0, -1, [0, 2], [1, 2]];

export const reductions = [
  ...["sum", "mean", "max", "min", "logSumExp"].flatMap((op) => [
    ...AXES.map((axes) => row(`${op} over ${axes ?? "everything"}`, (t) => [t.distinct([2, 3, 4]), axes], ops[op])),
    row(`${op}, keeping the axis`, (t) => [t.distinct([2, 3, 4]), 1, { keepDims: true }], ops[op]),
    row(`${op} of a scalar`, (t) => [t.real([])], ops[op]),
  ]),
  ...["variance", "std", "norm"].flatMap((op) => [
    row(`${op} of everything`, (t) => [t.real([3, 4])], ops[op]),
    row(`${op}, keeping the axes`, (t) => [t.real([2, 3, 4]), [0, 2], { keepDims: true }], ops[op]),
  ]),
  ...[0, 1, -1].map((axis) => row(`cumsum along ${axis}`, (t) => [t.real([2, 3, 4]), axis], ops.cumsum)),
  large("cumsum, of long rows", (t) => [t.real([3, 1100]), 1], ops.cumsum),
  large("cumsum, over several strips of columns", (t) => [t.real([35, 530]), 0], ops.cumsum),
  ...[
    [300, 3],
    [70, 9],
    [40, 3, 2],
    [40, 50],
    [2, 999, 3],
  ].map((shape) => large(`sum, of [${shape}] along 1`, (t) => [t.real(shape), 1], ops.sum)),
  large("sum, of one row split between threads", (t) => [t.real([50021])], ops.sum),
  large("sum, of columns split between threads", (t) => [t.real([1201, 37]), 0], ops.sum),
  large("mean, over several strips of columns", (t) => [t.real([2, 19, 1100]), 1], ops.mean),
  large("logSumExp, of many rows", (t) => [t.real([67, 601], -5, 5), 1], ops.logSumExp),

  ...["softmax", "logSoftmax"].flatMap((op) => [
    row(op, (t) => [t.real([2, 19], -3, 3)], ops[op]),
    row(`${op} along another axis`, (t) => [t.real([3, 2, 4], -3, 3), 0], ops[op]),
    large(`${op} along a short axis`, (t) => [t.real([3, 1030], -8, 8), 0], ops[op]),
    large(`${op}, shared between threads`, (t) => [t.real([33, 517], -8, 8)], ops[op]),
    large(`${op}, of long rows`, (t) => [t.real([3, 2051], -8, 8)], ops[op]),
  ]),

  row("rmsNorm", (t) => [t.real([2, 2, 9]), t.real([9])], ops.rmsNorm),
  row("rmsNorm, plain", (t) => [t.real([19]), null, { eps: 0.1 }], ops.rmsNorm),
  large("rmsNorm, shared between threads", (t) => [t.real([131, 136]), t.real([136])], ops.rmsNorm),
  row("layerNorm", (t) => [t.real([2, 2, 9]), t.real([9]), t.real([9])], ops.layerNorm),
  row("layerNorm, plain", (t) => [t.real([19]), null, null, { eps: 0.1 }], ops.layerNorm),
  row("layerNorm, with a weight alone", (t) => [t.real([2, 5]), t.real([5])], ops.layerNorm),
  row("layerNorm, with a bias alone", (t) => [t.real([2, 5]), null, t.real([5])], ops.layerNorm),
  large("layerNorm, shared between threads", (t) => [t.real([131, 133]), t.real([133]), t.real([133])], ops.layerNorm),
  large("layerNorm, of long rows", (t) => [t.real([3, 1030]), t.real([1030]), t.real([1030])], ops.layerNorm),
];
