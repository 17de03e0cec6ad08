// Each fused op at random sizes and with random options, as rows of the table.
import fc from "fast-check";
import * as heed from "../../src/index.js";
import { AddNorm, FeedForward, MultiHeadAttention } from "../../src/nn/index.js";
import { assertAgree, TOLERANCE } from "../ops/table/checks.js";
import { evaluate, LAYOUTS, large } from "../ops/table/row.js";

const upTo = (max, min = 0) => fc.integer({ min, max });
const oneOf = fc.constantFrom;

/** Very small, anything up to `max`, or beside a multiple of a vector or a tile. */
const size = (max, min = 0) =>
  fc.oneof(
    upTo(4, min),
    upTo(max, min),
    fc.tuple(upTo(Math.floor(max / 16), 1), upTo(1, -1)).map(([tiles, off]) => 16 * tiles + off),
  );

const rows = fc.oneof(fc.tuple(size(130)), fc.array(upTo(4), { maxLength: 3 }));
const dropout = oneOf(0, 0.3, 0, 0.5, 1);
const activation = oneOf("relu", "gelu", "silu");
const loss = fc.record({
  labelSmoothing: oneOf(0, 0.1, 1),
  ignoreIndex: oneOf(-100, 0),
  reduction: oneOf("mean", "sum", "none"),
});
const scores = fc.record({
  causal: fc.boolean(),
  window: fc.option(size(70, 1), { nil: undefined, freq: 2 }),
  softcap: oneOf(undefined, undefined, 0.5, 30),
  dropout,
  scale: oneOf(undefined, -0.75, 0),
});
const heads = { keyHeads: upTo(2, 1), group: upTo(2, 1), width: size(70), valueWidth: size(70), options: scores };
const sentences = fc.array(fc.tuple(size(70), size(110)), { maxLength: 3 });
const offsetsOf = (lengths, side, first = 0) =>
  lengths.reduce((ends, pair) => ends.concat(ends.at(-1) + pair[side]), [first]);

/** By name: what to draw, the arguments that it makes, and the op. */
const OPS = {
  softmax: [
    { rows, n: size(300), log: fc.boolean(), axis: oneOf(-1, 0) },
    (t, c) => [t.real([...c.rows, c.n], -9, 9)],
    (c, x) => (c.log ? x.logSoftmax(c.axis) : x.softmax(c.axis)),
  ],
  layerNorm: [
    { rows, n: size(300), weight: fc.boolean(), bias: fc.boolean() },
    (t, c) => [t.real([...c.rows, c.n]), c.weight ? t.real([c.n]) : null, c.bias ? t.real([c.n]) : null],
    (_, ...operands) => heed.layerNorm(...operands, { eps: 0.01 }),
  ],
  AddNorm: [
    { rows, dModel: size(300, 1), dropout, normFirst: fc.boolean() },
    (t, { rows, dModel, dropout, normFirst }) => {
      const layer = new AddNorm({ dModel, dropout, normFirst });
      layer.norm.eps = 0.01;
      return [t.module(layer), t.real([...rows, dModel])];
    },
    (_, layer, x) => layer.forward(x, heed.sin),
  ],
  linear: [
    { rows, k: size(300), n: size(130), bias: fc.boolean(), activation: fc.option(activation, { nil: undefined }) },
    (t, c) => [t.real([...c.rows, c.k]), t.real([c.n, c.k], -0.25, 0.25), c.bias ? t.real([c.n]) : null],
    ({ activation }, ...operands) => heed.linear(...operands, { activation }),
  ],
  FeedForward: [
    { rows, options: fc.record({ dModel: size(70, 1), dFF: size(130, 1), activation }) },
    (t, c) => [t.module(new FeedForward(c.options)), t.real([...c.rows, c.options.dModel])],
    (_, layer, x) => layer.forward(x),
  ],
  embedding: [
    { rows, count: size(20, 1), width: fc.oneof(fc.tuple(size(130)), rows) },
    (t, c) => [t.real([c.count, ...c.width]), t.ids(c.rows, c.count)],
    (_, weight, ids) => weight.embedding(ids),
  ],
  crossEntropy: [
    { rows, classes: size(300, 1), loss },
    (t, c) => [t.real([...c.rows, c.classes], -6, 6), t.ids(c.rows, c.classes)],
    (c, logits, targets) => logits.crossEntropy(targets, c.loss),
  ],
  linearCrossEntropy: [
    { rows: fc.oneof(rows, fc.tuple(upTo(520, 250))), width: size(40), classes: size(70, 1), loss },
    (t, c) => [t.real([...c.rows, c.width]), t.real([c.classes, c.width]), t.ids(c.rows, c.classes)],
    (c, ...operands) => heed.linearCrossEntropy(...operands, c.loss),
  ],
  attention: [
    {
      ...heads,
      batch: oneOf(1, 2, 2, 0),
      queries: size(100),
      keys: size(130),
      shares: fc.option(fc.tuple(upTo(8), upTo(8))),
      mask: oneOf(null, "mask", "real", "constant"),
      spans: fc.array(fc.boolean(), { maxLength: 4 }),
    },
    (t, c) => {
      const all = [c.batch, c.group * c.keyHeads, c.queries, c.keys];
      const [k, v] = [c.width, c.valueWidth].map((width) => t.real([c.batch, c.keyHeads, c.keys, width]));
      const shape = c.spans.map((spans, i) => (spans ? all.at(i - c.spans.length) : 1));
      return [t.real(all.with(3, c.width)), k, v, c.mask && t[c.mask](shape)];
    },
    (c, q, k, v, mask) => {
      const keyLengths = c.shares?.slice(0, c.batch).map((eighths) => Math.round((eighths * c.keys) / 8));
      return heed.attention(q, k, v, { ...c.options, mask, keyLengths });
    },
  ],
  packedAttention: [
    { ...heads, sentences, before: upTo(1), after: upTo(2), mask: oneOf(null, null, "mask", "real") },
    (t, c) => {
      const [queries, keys] = [0, 1].map((side) => offsetsOf(c.sentences, side, c.before).at(-1) + c.after);
      const [k, v] = [c.width, c.valueWidth].map((width) => t.real([keys, c.keyHeads, width]));
      const longest = [0, 1].map((side) => Math.max(0, ...c.sentences.map((pair) => pair[side])));
      const heads = c.group * c.keyHeads;
      return [t.real([queries, heads, c.width]), k, v, c.mask && t[c.mask]([heads, ...longest])];
    },
    (c, q, k, v, mask) => {
      const [queryOffsets, keyOffsets] = [0, 1].map((side) => offsetsOf(c.sentences, side, c.before));
      return heed.packedAttention(q, k, v, { ...c.options, mask, queryOffsets, keyOffsets });
    },
  ],
  MultiHeadAttention: [
    { heads: upTo(3, 1), width: size(20, 1), sentences, packed: fc.boolean(), self: fc.boolean(), options: scores },
    (t, { heads, width, sentences, packed, self, options }) => {
      const input = (side) => {
        const padded = [sentences.length, Math.max(0, ...sentences.map((pair) => pair[side]))];
        return t.real([...(packed ? offsetsOf(sentences, side).slice(-1) : padded), heads * width]);
      };
      const layer = new MultiHeadAttention({ dModel: heads * width, heads, dropout: options.dropout });
      return [t.module(layer), input(0), self ? undefined : input(1)];
    },
    ({ sentences, packed, self, options }, layer, x, memory) => {
      const side = self ? 0 : 1;
      const layout = packed
        ? { queryOffsets: offsetsOf(sentences, 0), keyOffsets: offsetsOf(sentences, side) }
        : { keyLengths: sentences.map((pair) => pair[side]) };
      return layer.forward(x, memory, { causal: options.causal, ...layout });
    },
  ],
};

export const fusedOps = Object.entries(OPS).map(([name, [choices, build, run]]) => ({
  name,
  cases: fc.record({ ...choices, layout: fc.option(oneOf(...Object.keys(LAYOUTS)), { nil: undefined, freq: 2 }) }),
  /** Compares one case, in each of `dtypes`, with the twin on contiguous float64 on the CPU. */
  check(c, device, dtypes) {
    const row = large(
      name,
      (t) => build(t, c),
      (...operands) => run(c, ...operands),
    );
    const twin = evaluate(row, { layout: c.layout, compact: true, unfused: true });
    for (const dtype of dtypes) {
      // Some gradients are 0 only because their terms cancel, and then the rounding is that of terms of size 1.
      assertAgree(dtype, evaluate(row, { layout: c.layout, device, dtype }), twin, TOLERANCE[dtype], 1);
    }
  },
}));
