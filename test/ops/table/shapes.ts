import * as heed from "../../../src/index.js";
import { large, row } from "./row.js";

export const shapes = [
  row("reshape", (t) => [t.real([2, 3, 4]), [4, -1]], heed.reshape),
  row("permute", (t) => [t.real([2, 3, 4]), [2, 0, 1]], heed.permute),
  row("transpose", (t) => [t.real([2, 3, 4]), 0, -1], heed.transpose),
  row("expand", (t) => [t.real([3, 1]), [2, -1, 4]], heed.expand),
  row("squeeze", (t) => [t.real([1, 3, 1, 2])], heed.squeeze),
  row("unsqueeze", (t) => [t.real([3, 2]), 1], heed.unsqueeze),
  row(
    "contiguous",
    (t) => [t.real([3, 4])],
    (x) => x.transpose().contiguous(),
  ),
  row("clone", (t) => [t.real([3, 4])], heed.clone),
  row(
    "to",
    (t) => [t.real([3, 4])],
    (x) => x.to(x.dtype === "float64" ? x.device : "float32").to(x.dtype),
  ),
  row("slice", (t) => [t.real([3, 5, 2]), 1, 1, -1], heed.slice),
  row(
    "slice, overlapping",
    (t) => [t.real([2, 5])],
    (x) => x.slice(1, 0, 4).mul(x.slice(1, 1)).add(x.sum()),
  ),
  row(
    "split, with a piece unused",
    (t) => [t.real([2, 7])],
    (x) => heed.mul(...x.split(3, 1).slice(0, 2)),
  ),
  row(
    "concat",
    (t) => [t.real([2, 3]), t.real([2, 0]), t.real([2, 1])],
    (a, b, c) => heed.concat([a, b, c, a], 1),
  ),
  row(
    "stack",
    (t) => [t.real([2, 3]), t.real([2, 3])],
    (a, b) => heed.stack([a, b, a], -1),
  ),
  row("slice, with a step", (t) => [t.real([2, 8]), 1, 1, -1, 3], heed.slice),
  row("flatten", (t) => [t.real([2, 3, 2]), 1], heed.flatten),
  row(
    "chunk",
    (t) => [t.real([2, 5])],
    (x) => heed.mul(...x.chunk(3, 1).slice(0, 2)),
  ),
  row("flip", (t) => [t.real([2, 3, 4]), [0, -1]], heed.flip),
  large("flip, of long rows", (t) => [t.real([3, 2100]), -1], heed.flip),
  large(
    "clone, in transposed tiles",
    (t) => [t.real([2, 75, 37])],
    (x) => x.transpose().clone(),
  ),
  row("pad", (t) => [t.real([2, 3]), 1, 2, 1, 0.5], heed.pad),
  row("pad, cutting one end", (t) => [t.real([3, 2]), 0, -1, 2], heed.pad),
  row("repeatInterleave", (t) => [t.real([2, 3]), 2, 0], heed.repeatInterleave),
  row("repeatInterleave, by a list", (t) => [t.real([2, 3]), [2, 0, 3], 1], heed.repeatInterleave),
  ...[false, true].map((descending) =>
    row(
      `sort, descending ${descending}`,
      (t) => [t.distinct([2, 5, 3])],
      (x) => x.sort(1, { descending }).values,
    ),
  ),
  row("scatterAdd", (t) => [t.real([2, 3, 2]), 1, t.ids([2, 5, 2], 3), t.real([2, 5, 2])], heed.scatterAdd),
  row(
    "scatterAdd, from a corner into a corner",
    (t) => [t.real([2, 3, 3]), 0, t.ids([3, 2, 2], 2), t.real([4, 2, 3])],
    heed.scatterAdd,
  ),
  row("gather", (t) => [t.real([2, 3, 4]), 1, t.ids([2, 5, 4], 3)], heed.gather),
  row("gather, from part of the other axes", (t) => [t.real([3, 4]), -1, t.ids([2, 6], 4)], heed.gather),
  ...[0, 1, -1].map((axis) =>
    row(`indexSelect along ${axis}`, (t) => [t.real([3, 3, 4]), axis, t.ids([5], 3)], heed.indexSelect),
  ),
  ...[false, true].flatMap((interleaved) => [
    row(
      `rotary, interleaved ${interleaved}`,
      (t) => [t.real([2, 3, 2, 4]), t.ids([3], 50), { interleaved }],
      heed.rotary,
    ),
    row(
      `rotary, of part of a head, interleaved ${interleaved}`,
      (t) => [t.real([3, 2, 7]), t.ids([3], 9), t.constant([2])],
      (x, positions, frequencies) => x.rotary(positions, { frequencies, interleaved }),
    ),
    large(
      `rotary, of wide heads, interleaved ${interleaved}`,
      (t) => [t.real([2, 31, 3, 70]), t.ids([2, 31], 40), { base: 500, interleaved }],
      heed.rotary,
    ),
  ]),
  row(
    "rotary, with learned frequencies",
    (t) => [t.real([3, 2, 4]), t.real([2])],
    (x, frequencies) => x.rotary([2, 0, 1], { frequencies }),
  ),
  row("embedding", (t) => [t.real([5, 3]), t.ids([2, 4], 5)], heed.embedding),
  row("embedding, of matrices", (t) => [t.real([3, 2, 2]), t.ids([5], 3)], heed.embedding),
  row(
    "topk",
    (t) => [t.distinct([2, 2, 7])],
    (x) => x.topk(3).values,
  ),
  large("embedding, shared between threads", (t) => [t.real([20, 300]), t.ids([130], 20)], heed.embedding),
];
