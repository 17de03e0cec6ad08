import { test } from "uvu";
import * as assert from "uvu/assert";
import * as heed from "../../src/index.js";
import { assertClose, assertThrows, bothWays, flat, ints } from "../helpers.js";
import { assertAgree } from "./table/checks.js";
import { evaluate, row } from "./table/row.js";

const { arange, attention, full, manualSeed, ones, packedAttention, randn, tensor, where, zeros } = heed;

heed.setThreads(3);
manualSeed(1);

const operands = (...shapes) => shapes.map((shape) => randn(shape, { requiresGrad: true }));
const dot = (a, b) => a.reduce((sum, x, i) => sum + x * b[i], 0);

test("attention is equation 1, with neighbouring query heads sharing a key head", () => {
  const [q, k, v] = [randn([1, 4, 50, 5]), randn([1, 2, 100, 5]), randn([1, 2, 100, 3])];
  const [[queries], [keys], [columns]] = [q, k, v.transpose()].map((x) => x.toArray());
  const expected = queries.map((head, h) =>
    head.map((query) => {
      const weights = keys[h >> 1].map((key) => Math.exp(dot(query, key) / Math.sqrt(5)));
      return columns[h >> 1].map((column) => dot(weights, column) / weights.reduce((a, b) => a + b));
    }),
  );
  bothWays(() => assertClose(attention(q, k, v), expected, { atol: 2e-6 }));
});

test("the gradients of one long head, whose queries the threads share, are those of one thread", () => {
  const calls = [
    [[1, 2, 300, 8], [1, 1, 310, 8], (q, k, v) => attention(q, k, v, { causal: true, dropout: 0.1 })],
    [[320, 1, 8], [320, 1, 8], (q, k, v) => packedAttention(q, k, v, { queryOffsets: [0, 10, 310] })],
  ];
  for (const [queries, keys, attend] of calls) {
    const [shared, alone] = [3, 1].map((threads) => {
      heed.setThreads(threads);
      manualSeed(2);
      const inputs = operands(queries, keys, keys);
      attend(...inputs).backward(randn(queries));
      return inputs.flatMap((x) => flat(x.grad));
    });
    heed.setThreads(3);
    assertClose(shared, alone, { atol: 1e-5 });
  }
});

test("causal aligns at the end: one query sees all three keys", () => {
  const [k, v] = [randn([1, 1, 3, 1]), tensor([1, 2, 3], { shape: [1, 1, 3, 1] })];
  bothWays(() => {
    assertClose(attention(zeros([1, 1, 1, 1]), k, v, { causal: true }), 2);
    assertClose(attention(zeros([1, 1, 4, 1]), k, v, { causal: true }), [0, 1, 1.5, 2]);
  });
});

test("a window counts a query's own key, aligns at the end, and without causal reaches as far ahead", () => {
  const [k, v] = [randn([1, 1, 5, 1]), tensor([1, 2, 4, 8, 16], { shape: [1, 1, 5, 1] })];
  const means = (queries, options) => attention(zeros([1, 1, queries, 1]), k, v, options);
  bothWays(() => {
    assertClose(means(5, { window: 1 }), v);
    assertClose(means(3, { window: 2, causal: true }), [3, 6, 12]);
    assertClose(means(7, { window: 2 }), [0, 1, 3 / 2, 7 / 3, 14 / 3, 28 / 3, 12]);
    assertClose(means(2, { window: 2, causal: true, keyLengths: [3] }), [4, 0]);
    assertClose(means(1, { window: 2 ** 40 }), 31 / 5);
  });
});

test("a window leaves the keys far outside it unread, backward too", () => {
  const inputs = [16, 600, 600].map((length) => randn([1, 1, length, 4]));
  for (const x of inputs.slice(1)) x.slice(2, 0, 500).assign(NaN);
  for (const x of inputs) x.requiresGrad = true;
  const y = attention(...inputs, { window: 20, causal: true });
  y.sum().backward();
  assert.ok([y, ...inputs.map((x) => x.grad)].flatMap(flat).every(Number.isFinite));
});

test("softcap bounds the scaled score, and a mask is added afterwards", () => {
  const [q, k, v] = [[1e4], [0, 1], [0, 1]].map((values) => tensor(values, { shape: [1, 1, values.length, 1] }));
  bothWays(() => {
    assertClose(attention(q, k, v, { softcap: Math.log(3) }), 3 / 4);
    assertClose(attention(q, k, v, { softcap: Math.log(3), mask: tensor([0, Math.log(3)]) }), 9 / 10);
    assertClose(attention(q, k, v, { softcap: 2, scale: 1e-4 }), 1 / (1 + Math.exp(-2 * Math.tanh(0.5))));
  });
});

test("each packed sentence reads a mask from its own start", () => {
  const [x, v] = [zeros([3, 1, 1]), tensor([7, 10, 20], { shape: [3, 1, 1] })];
  const mask = tensor([0, Math.log(3), 0, -Infinity], { shape: [2, 2] });
  bothWays(() => assertClose(packedAttention(x, x, v, { queryOffsets: [0, 1, 3], mask }), [7, 17.5, 10]));
});

test("a bool mask is true where a query may attend, and a float mask is added", () => {
  const [q, k, v] = [zeros([1, 1, 1, 1]), zeros([1, 1, 2, 1]), tensor([10, 20], { shape: [1, 1, 2, 1] })];
  bothWays(() => {
    assertClose(attention(q, k, v, { mask: tensor([false, true]) }), 20);
    assertClose(attention(q, k, v, { mask: tensor([0, Math.log(3)]) }), 17.5);
    assertClose(attention(q, k, v, { keyLengths: [1] }), 10);
  });
});

test("a query with nothing to attend to gives zeros, and zero gradients", () => {
  const cases = [
    [5, { mask: full([1], false) }],
    [5, { mask: full([5], -Infinity) }],
    [5, { keyLengths: [0] }],
    [0, {}],
  ];
  bothWays(() => {
    for (const [keys, options] of cases) {
      const inputs = operands([1, 2, 3, 4], [1, 2, keys, 4], [1, 2, keys, 4]);
      const y = attention(...inputs, options);
      y.sum().backward();
      for (const x of [y, ...inputs.map((input) => input.grad)]) assertClose(x, Array(x.size).fill(0), { atol: 0 });
    }
  });
});

test("any axis may have size 0", () => {
  bothWays(() => {
    for (const axis of [0, 1, 2, 3]) {
      const shape = [2, 2, 3, 4].with(axis, 0);
      const [x] = operands(shape);
      const y = attention(x, x, x, { causal: true, dropout: 0.1 });
      y.sum().backward();
      assert.equal([y.shape, x.grad.shape], [shape, shape]);
    }
  });
});

/** In float32 and float64, values and gradients under a mask over 3 queries and 250 keys must be the twin's. */
function assertLikeTwin(maskOf) {
  const masked = row(
    "attention",
    (t) => [t.real([1, 2, 3, 4]), t.real([1, 2, 250, 4]), t.real([1, 2, 250, 4], -9, 9)],
    (q, k, v) => attention(q, k, v, { mask: maskOf(q.dtype) }),
  );
  for (const [dtype, tolerance] of Object.entries({ float32: 2e-5, float64: 1e-11 })) {
    assertAgree(dtype, evaluate(masked, { dtype }), evaluate(masked, { dtype, unfused: true }), tolerance);
  }
}

test("whole tiles may be masked before the first live key", () => {
  const live = arange(250).ge(ints([[200], [249], [97]]));
  assertLikeTwin(() => live);
  for (const low of [-Infinity, -1e9]) assertLikeTwin((dtype) => where(live, 0, low).to(dtype));
});

test("a whole row of −1e9, or of the lowest float, is as in the twin, backward too", () => {
  const lowest = { float32: -3.4028234663852886e38, float64: -Number.MAX_VALUE };
  assertLikeTwin((dtype) => tensor([[dtype === "float32" ? -1e9 : -1e18], [0], [lowest[dtype]]], { dtype }));
});

test("a NaN in one query comes out in that row alone", () => {
  const [q, k] = [tensor([NaN, 1], { shape: [1, 1, 2, 1] }), ones([1, 1, 100, 1])];
  bothWays(() => assertClose(attention(q, k, k), [NaN, 1]));
});

test("dropout gives each batch entry, head, row and call its own mask, and backward uses forward's", () => {
  const keys = 100;
  const [q, k] = [zeros([2, 2, 50, 1]), zeros([2, 2, keys, 1])];
  const v = heed.oneHot(arange(keys), keys).expand([2, 2, keys, keys]).clone();
  v.requiresGrad = true;
  // With the identity for values, the output is the weights themselves.
  const calls = [attention(q, k, v, { dropout: 0.5 }), attention(q, k, v, { dropout: 0.5 })];
  assert.is(new Set(calls.flatMap((y) => y.reshape([-1, keys]).toArray().map(String))).size, 400);
  calls[0].sum().backward();
  assertClose(v.grad.slice(3, 0, 1), calls[0].sum(2));
});

test("packed sentences equal each attended alone, and rows outside them give zeros", () => {
  const [q, k, v] = [randn([9, 2, 3]), randn([8, 2, 3]), randn([8, 2, 4])];
  const [queryOffsets, keyOffsets] = [
    [0, 3, 3, 5, 7],
    [0, 4, 6, 6, 7],
  ];
  const sentence = (x, offsets, s) =>
    x
      .slice(0, offsets[s], offsets[s + 1])
      .transpose(0, 1)
      .unsqueeze(0);
  const alone = [0, 1, 2, 3].map((s) => {
    const [keys, values] = [k, v].map((x) => sentence(x, keyOffsets, s));
    return flat(attention(sentence(q, queryOffsets, s), keys, values, { causal: true }).transpose(1, 2));
  });
  const expected = [alone, Array(16).fill(0)];
  bothWays(() => assertClose(packedAttention(q, k, v, { queryOffsets, keyOffsets, causal: true }), expected));
});

test("a packed batch may hold no sentences", () => {
  bothWays(() => {
    const [x] = operands([2, 1, 2]);
    const y = packedAttention(x, x, x, { queryOffsets: [0] });
    y.sum().backward();
    assertClose([y, x.grad].map(flat), Array(8).fill(0));
  });
});

test("bad lengths and offsets inside tensors are errors that name them", () => {
  const [x, packed] = [zeros([1, 1, 3, 2]), zeros([5, 1, 2])];
  const pack = (offsets) => () =>
    packedAttention(packed, packed, packed, { queryOffsets: ints(offsets), maxQueryLength: 3 });
  bothWays(() => {
    for (const bad of [4, -1]) {
      assertThrows(() => attention(x, x, x, { keyLengths: ints([bad]) }), new RegExp(`^attention: key length ${bad} `));
    }
    assertThrows(pack([0, 3, 2]), /^packedAttention: offset 2 is out of order/);
    assertThrows(pack([0, 3, 6]), /^packedAttention: offset 6 .* 5 rows/);
    assertThrows(pack([-1, 2]), /^packedAttention: offset -1 /);
    assertThrows(pack([0, 4]), /^packedAttention: a sentence .*longer than the stated maximum/);
  });
});

test("a batch of more than 65,535 works, backward too", () => {
  const [v] = operands([66000, 1, 2, 1]);
  const y = attention(zeros([66000, 1, 1, 1]), zeros(v.shape), v);
  y.sum().backward();
  assertClose(y, v.mean(2));
  assertClose([v.grad.min().item(), v.grad.max().item()], [0.5, 0.5]);
});

test("forward and backward take memory that is linear in the length", () => {
  const peakAt = (length) =>
    heed.scope(() => {
      const [x] = operands([1, 1, length, 4]);
      heed.resetPeakMemory();
      const before = heed.memory().peakBytes;
      attention(x, x, x, { causal: true, dropout: 0.1 }).sum().backward();
      return heed.memory().peakBytes - before;
    });
  // Eight tensors the size of x, where the scores would be 256 or 512 of them.
  for (const length of [1024, 2048]) assert.ok(peakAt(length) <= 8 * 16 * length);
});

test.run();
