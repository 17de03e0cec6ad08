// The bfloat16 attention kernels at their edges, against float64 on the CPU. The simulator also says which of them ran.
import { test } from "uvu";
import * as assert from "uvu/assert";
import { attention, capture, manualSeed, packedAttention, randn, scope, synchronize, tensor } from "../../src/index.js";
import { attend, joinHeads, SequenceLayout, splitHeads } from "../../src/nn/index.js";
import { assertClose, assertThrows } from "../helpers.js";
import { OPTIONS, packed, padded } from "../ops/table/attention.js";
import { evaluate, large } from "../ops/table/row.js";
import { kernelsOf } from "./launches.js";

/** Two heads, from a packed projection. */
const selfAttention = (x, where, dropout = 0) =>
  joinHeads(attend(...splitHeads(x, [2, 2, 2]), { layout: SequenceLayout.of(x, where), dropout }));

process.env.HEED_CUDA_CACHE = "0";

const on = { device: "cuda", dtype: "bfloat16" } as const;
const ids = (values) => tensor(values, { device: "cuda", dtype: "int32" });
const offsetsOf = (lengths, first = 0) => [0, ...lengths].map((length) => (first += length));
const card = process.env.HEED_SIMULATE;

// Each kind's kernels: the forward one, and then the backward ones.
const short = (width) => [`short_attention<${width}>`, `short_attention_backward<${width}>`];
const general = (width) => ["", "_keys", "_queries"].map((part) => `attention${part}<BFloat16, ${width}>`);
const long = (width, drops = false) =>
  card === "sm_80" ? general(width) : ["", "_backward"].map((part) => `long_attention${part}<${width}, ${drops}>`);

/** Runs `fn`, which must attend with these kernels and no others. */
function through(kernels, fn) {
  if (!card) return fn();
  let result = null;
  const launched = kernelsOf(() => {
    result = fn();
  });
  assert.equal([...new Set(launched.filter((name) => /attention(?!_strips)/.test(name)))], kernels);
  return result;
}

/** A lost key or a wrong bit of dropout hides in a whole tensor's error, so each row has its own limit too. */
function assertRowsNear(what, found, exact, width) {
  const norm = (values) => Math.sqrt(values.reduce((sum, x) => sum + x * x, 0));
  const errors = exact.map((x, i) => found[i] - x);
  assert.ok(norm(errors) <= 0.006 * norm(exact), `${what} is off by ${norm(errors) / norm(exact)}`);
  const typical = norm(exact) * Math.sqrt(width / exact.length);
  for (let at = 0; at < exact.length; at += width) {
    const [error, size] = [errors, exact].map((values) => norm(values.subarray(at, at + width)));
    assert.ok(error <= 0.04 * (size + typical), `${what}, row ${at / width}: off by ${error} in ${size}`);
  }
}

function testRow(kernels, row) {
  test(row.name, () => {
    const [exact, found] = [evaluate(row), through(kernels, () => evaluate(row, on))];
    assertRowsNear("the value", found.value, exact.value, 8);
    for (const [i, gradient] of exact.gradients.entries())
      assertRowsNear(`gradient ${i}`, found.gradients[i], gradient, 8);
  });
}

/** Options together, with scores spread widely enough for a row's maximum to rise from tile to tile. */
function sharp(width, ...names) {
  const each = names.map((name) => OPTIONS[name] ?? MORE[name]);
  return (...args) => Object.assign({ scale: 4 / Math.sqrt(width) }, ...each.map((options) => options(...args)));
}
const MORE = {
  "a key length of 0": (_, __, keys) => ({ keyLengths: [0, keys - 3] }),
  "a fixed float mask": (t, queries, keys) => ({ mask: t.constant([2, queries, keys], -3, 3) }),
};

for (const [kernels, queries, keys, width, names, sizes] of [
  [short(32), 1, 5, 8, ["a key length of 0"]],
  [short(64), 32, 32, 64, ["plain"]],
  [short(64), 32, 32, 64, ["causal", "dropout"]],
  [short(32), 17, 33, 32, ["a bool mask", "dropout"]],
  [short(64), 33, 70, 40, ["a fixed float mask", "causal", "key lengths"], { valueWidth: 24, heads: 2, keyHeads: 1 }],
  [short(64), 70, 20, 16, ["causal", "a key length of 0"], { valueWidth: 56, heads: 4, keyHeads: 2 }],
  [short(32), 1, 500, 32, ["causal", "dropout", "scaled"], { heads: 1 }],
  [short(64), 128, 128, 64, ["causal"], { heads: 1 }],
  [[short(32)[0], ...general(64).slice(1)], 20, 40, 16, ["a float mask"]],
  [general(64), 90, 110, 16, ["a causal window", "dropout"], { heads: 1 }],
  [general(64), 100, 70, 40, ["window", "key lengths"], { heads: 1 }],
  [general(64), 20, 40, 16, ["softcap", "a bool mask"]],

  [long(64), 129, 128, 64, ["plain"], { heads: 1 }],
  [long(64), 100, 400, 64, ["key lengths"], { heads: 1 }],
  [long(64), 270, 270, 64, ["causal"]],
  [long(64, true), 140, 300, 24, ["causal", "dropout"], { valueWidth: 48, keyHeads: 1 }],
  [long(64, true), 300, 131, 8, ["causal", "dropout", "a key length of 0"], { heads: 1 }],
  [long(128), 1, 3, 128, ["plain"]],
  [long(128), 200, 257, 128, ["causal"], { heads: 1 }],
  [long(128, true), 150, 140, 72, ["dropout", "key lengths"], { valueWidth: 40, keyHeads: 1 }],
  [general(64), 129, 128, 8, ["a bool mask"], { heads: 1 }],
  [general(64), 129, 128, 8, ["scaled"], { heads: 1 }],
  [general(64), 129, 128, 8, ["softcap"], { heads: 1 }],
  [general(64), 200, 330, 8, ["a causal window", "dropout"], { heads: 1 }],
  [general(128), 260, 150, 72, ["window"], { heads: 1 }],
]) {
  testRow(kernels, padded(large, names.join(", "), sharp(width, ...names), { queries, keys, width, ...sizes }));
}

const SENTENCES = [1, 2, 15, 16, 17, 0, 31, 32, 33, 64, 65, 128];
const DOCUMENTS = [300, 0, 7, 129, 128];
for (const [kernels, lengths, width, names] of [
  [short(32), SENTENCES, 32, ["causal", "dropout"]],
  [short(64), SENTENCES, 64, ["plain"]],
  [short(32), SENTENCES, 16, ["a fixed float mask"]],
  [general(64), SENTENCES, 16, ["a fixed float mask", "window"]],
  [short(32), [1, 288, 2, 3, 4], 8, ["causal"]],
  [long(64, true), DOCUMENTS, 64, ["causal", "dropout"]],
  [long(128), DOCUMENTS, 128, ["plain"]],
]) {
  const offsets = offsetsOf(lengths, 3);
  const keyOffsets = names.includes("causal") ? offsets : offsetsOf(lengths.toReversed());
  testRow(
    kernels,
    packed(large, `width ${width}, ${names}`, offsets, keyOffsets, [width, width], sharp(width, ...names)),
  );
}

const many = offsetsOf(Array.from({ length: 200 }, (_, i) => i % 3));
testRow(short(32), packed(large, "more sentences than blocks", many, many, [8, 8]));
// The last of two hands is short of sentences, and the first holds more long pieces than its team has blocks.
const shuffled = offsetsOf(Array.from({ length: 37 }, (_, i) => (i % 4 === 0 ? 65 + i : i === 35 ? 130 : i % 5)));
testRow(short(32), packed(large, "long sentences among short ones", shuffled, shuffled, [8, 8], OPTIONS.causal));

// The same questions for each kind, with sentences of these lengths.
for (const [kind, kernelsFor, lengths] of [
  ["short", () => short(64), [37, 20]],
  ["long", (drops) => long(64, drops), [140, 131]],
]) {
  const [longest, offsets] = [lengths[0], offsetsOf(lengths)];
  const tokens = offsets.at(-1);
  const withGradients = (f, inputs, dy) => {
    const leaves = inputs.map((x) => Object.assign(x.detach(), { requiresGrad: true }));
    const y = f(...leaves);
    dy ? y.backward(dy) : y.sum().backward();
    return [y.detach(), ...leaves.map((x) => x.grad)];
  };
  // Hopper adds dQ up in an order of its own, which can change its last bit.
  const assertSame = (found, expected) => {
    for (const [i, x] of expected.entries())
      assertClose(found[i], x, { rtol: 2 ** -7, atol: 1e-5, what: `result ${i}` });
  };

  testRow(
    kernelsFor(false),
    large(
      `${kind} attention reads Q, K and V side by side in a packed projection`,
      (t) => [t.real([tokens, 3 * 2 * 64], -2, 2)],
      (x) => selfAttention(x, { offsets }),
    ),
  );

  test(`${kind} attention takes the broadcast gradient of a sum`, () => {
    const inputs = [0, 1, 2].map(() => randn([1, 1, longest, 64], on));
    const found = through(kernelsFor(false), () => withGradients(attention, inputs));
    assertSame(found, withGradients(attention, inputs, found[0].mul(0).add(1)));
  });

  test(`NaN in the padding or in the next sentence does not reach ${kind} attention's results`, () => {
    const clean = [0, 1, 2, 3].map(() => randn([tokens, 1, 64], on));
    const spoiled = clean.map((x) => x.clone());
    for (const x of spoiled) x.slice(0, longest).assign(NaN);
    const first = (results) => results.map((x) => x.slice(0, 0, longest));
    const inSentences = ([q, k, v, dy]) =>
      first(withGradients((...inputs) => packedAttention(...inputs, { queryOffsets: offsets }), [q, k, v], dy));
    const batch = (x) => x.reshape([1, 1, -1, 64]);
    const withPadding = ([q, k, v, dy]) =>
      withGradients(
        (...inputs) => attention(...inputs, { keyLengths: [longest] }),
        [...first([q]), k, v].map(batch),
        batch(first([dy])[0]),
      );
    for (const attend of [inSentences, withPadding]) {
      const found = through(kernelsFor(false), () => attend(spoiled));
      assert.ok(found.every((x) => x.data().every(Number.isFinite)));
      assertSame(found, attend(clean));
    }
  });

  test(`a graph of ${kind} attention follows new offsets, and drops afresh`, () => {
    const [x, dy] = [0, 1].map(() => randn([tokens, 1, 64], on));
    const options = { maxQueryLength: longest, causal: true, dropout: 0.3 };
    const step = (queryOffsets) =>
      withGradients((h) => packedAttention(h, h, h, { queryOffsets, ...options }), [x], dy);
    const [expected, found] = [step, capture(step)].map((f) => {
      manualSeed(1);
      const calls = [offsets, offsets, [2, 9, longest + 9]];
      return through(kernelsFor(true), () => calls.flatMap((each) => f(ids(each)).map((y) => y.data())));
    });
    assert.not.equal(found[2], found[0]);
    assertSame(found, expected);
  });

  test(`${kind} attention reports bad offsets and lengths, and skips their work`, () => {
    const x = randn([tokens, 1, 64], on);
    const inSentences = (queryOffsets) => (h) => packedAttention(h, h, h, { queryOffsets, maxQueryLength: longest });
    const withPadding = (h) =>
      attention(...Array(3).fill(h.slice(0, 0, longest).reshape([1, 1, -1, 64])), { keyLengths: ids([999]) });
    for (const [attend, message] of [
      [inSentences(ids([0, 9, 4])), /offset 4 is out of order/],
      [inSentences(ids([0, 9, 1e9])), /offset 1000000000/],
      [inSentences(ids([0, longest + 1, tokens])), new RegExp(`a sentence of ${longest + 1} rows`)],
      [withPadding, /key length 999/],
    ]) {
      through(kernelsFor(false), () => {
        scope(() => void withGradients(attend, [x]));
        assertThrows(synchronize, message);
      });
    }
  });
}

if (card) {
  test("short attention is one launch each way, with no copies", () => {
    const x = randn([40, 3 * 128], { ...on, requiresGrad: true });
    const [dy, queryOffsets] = [randn([40, 128], on), ids([0, 5, 38])];
    const step = () => selfAttention(x, { offsets: queryOffsets, maxLength: 64 }, 0.1).backward(dy);
    assert.equal(kernelsOf(step), short(64));
  });
}

test.run();
