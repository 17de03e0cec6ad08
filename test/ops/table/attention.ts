import { attention, attentionWeights, packedAttention } from "../../../src/index.js";
import { large, row } from "./row.js";

/** Each option alone, and then together. A float mask is learned. */
export const OPTIONS = {
  plain: () => ({}),
  causal: () => ({ causal: true }),
  scaled: () => ({ scale: -0.75 }),
  "key lengths": (_, __, keys) => ({ keyLengths: [keys - 1, Math.floor(keys / 3)] }),
  "a bool mask": (t, queries, keys) => ({ mask: t.mask([2, 1, queries, keys]) }),
  "a float mask": (t, queries, keys) => ({ mask: t.real([2, 2, queries, keys]) }),
  "a float mask shared by batch and heads": (t, queries, keys) => ({ mask: t.real([queries, keys]) }),
  "a float mask shared by queries": (t, _, keys) => ({ mask: t.real([2, 1, 1, keys]) }),
  dropout: () => ({ dropout: 0.3 }),
  window: (_, queries) => ({ window: Math.ceil(queries / 2) }),
  "a causal window": (_, queries) => ({ causal: true, window: Math.ceil(queries / 2) }),
  softcap: () => ({ softcap: 0.6 }),
  everything: (t, queries, keys) => ({
    causal: true,
    dropout: 0.2,
    window: Math.ceil(0.6 * keys),
    softcap: 0.8,
    keyLengths: t.indices([keys, keys - 2]),
    mask: t.real([2, queries, 1]),
  }),
};

export function padded(make, name, options, { queries, keys, width, valueWidth = width, heads = 2, keyHeads = heads }) {
  return make(
    `attention, ${queries} × ${keys} × ${width}, ${name}`,
    (t) => {
      const { mask, ...rest } = options(t, queries, keys);
      const q = t.real([2, heads, queries, width]);
      return [q, t.real([2, keyHeads, keys, width]), t.real([2, keyHeads, keys, valueWidth]), mask, rest];
    },
    (q, k, v, mask, rest) => attention(q, k, v, { ...rest, mask }),
  );
}

const longest = (offsets) => Math.max(...offsets.slice(1).map((end, s) => end - offsets[s]));

/** Two query heads share each key head, and two rows follow the last sentence. */
export function packed(make, name, queryOffsets, keyOffsets, [width, valueWidth], options = () => ({})) {
  const [queries, keys] = [queryOffsets, keyOffsets].map((offsets) => offsets.at(-1) + 2);
  return make(
    `packedAttention, ${queries} × ${keys}, ${name}`,
    (t) => {
      const { mask, ...rest } = options(t, longest(queryOffsets), longest(keyOffsets));
      return [t.real([queries, 2, width]), t.real([keys, 1, width]), t.real([keys, 1, valueWidth]), mask, rest];
    },
    (q, k, v, mask, rest) => packedAttention(q, k, v, { queryOffsets, keyOffsets, ...rest, mask }),
  );
}

const { plain, causal, dropout, everything, window } = OPTIONS;
const bias = (t, queries, keys) => ({ mask: t.real([1, 2, queries, keys]) });
const local = (t, queries, keys) => ({ ...OPTIONS["a causal window"](t, queries), softcap: 0.7, mask: t.real([keys]) });

export const attentions = [
  ...Object.entries(OPTIONS).flatMap(([name, options]) => [
    padded(row, name, options, { queries: 3, keys: 4, width: 2 }),
    padded(large, name, options, { queries: 53, keys: 103, width: 8 }),
  ]),
  padded(row, "more queries than keys", causal, { queries: 4, keys: 2, width: 2 }),
  padded(row, "grouped queries", dropout, { queries: 2, keys: 3, width: 2, valueWidth: 3, heads: 4, keyHeads: 2 }),
  padded(large, "whole tiles of queries with no key", causal, { queries: 150, keys: 41, width: 4 }),
  padded(large, "three tiles each way, one key head", everything, { queries: 99, keys: 199, width: 5, keyHeads: 1 }),
  padded(large, "a window far past the last live key", () => ({ window: 5, keyLengths: [20, 290], dropout: 0.1 }), {
    queries: 210,
    keys: 290,
    width: 4,
    heads: 1,
  }),
  padded(large, "one query, as in decoding", everything, { queries: 1, keys: 200, width: 16 }),
  ...[
    [1, 3],
    [6, 1],
    [59, 64],
    [111, 20],
    [256, 256],
  ].map(([width, valueWidth]) =>
    padded(large, `values of ${valueWidth}`, plain, { queries: 7, keys: 13, width, valueWidth }),
  ),
  // In bfloat16 a GPU has kernels of its own for these. test/cuda/attention.cuda.test.ts takes those to their edges.
  padded(large, "a sentence", dropout, { queries: 19, keys: 35, width: 40, keyHeads: 1 }),
  padded(large, "more than a sentence", causal, { queries: 130, keys: 130, width: 8, heads: 1 }),
  padded(large, "wide heads", dropout, { queries: 19, keys: 35, width: 72, heads: 1 }),
  packed(large, "sentences", [0, 5, 5, 38], [0, 33, 35, 44], [8, 16], causal),
  row(
    "attention, of one tensor with itself",
    (t) => [t.real([1, 2, 3, 2])],
    (x) => attention(x, x, x),
  ),
  row(
    "attentionWeights",
    (t) => [t.real([2, 2, 2, 3]), t.real([2, 1, 3, 3]), t.real([2, 3])],
    (q, k, mask) => attentionWeights(q, k, { mask, causal: true, keyLengths: [3, 1], window: 2, softcap: 0.9 }),
  ),

  ...Object.entries({ plain, causal, dropout, window, "a bias": bias, "a capped window": local }).flatMap(
    ([name, options]) => [
      packed(row, name, [0, 2, 2, 3, 6], [0, 3, 4, 4, 6], [2, 3], options),
      packed(large, name, [0, 50, 50, 57, 160], [0, 101, 104, 104, 140], [8, 9], options),
    ],
  ),
  packed(row, "tensor offsets and generous maxima", [1, 3, 4], [1, 2, 5], [2, 3], (t) => ({
    queryOffsets: t.indices([1, 3, 4]),
    keyOffsets: t.indices([1, 2, 5]),
    maxQueryLength: 7,
    maxKeyLength: 40,
    causal: true,
    dropout: 0.3,
    scale: 2,
  })),
];
