// GRU, LSTM, Conv1d and AdditiveAttention.
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { concat, noGrad, profile, randn, tensor, zeros } from "../../src/index.js";
import { loadSafetensors } from "../../src/io/index.js";
import { AdditiveAttention, Conv1d, GRU, KeyValueCache, LSTM } from "../../src/nn/index.js";
import { pad, unpad } from "../../src/ops/packing.js";
import { assertClose, assertThrows } from "../helpers.js";
import { assertNear, F64, scrambled } from "./helpers.js";

const lengths = [2, 5, 1];
const offsets = [0, 2, 7, 8];
const STACKED = { layers: 2, bidirectional: true };

const recur = (module, { x, ...state }) => module.forward(x, { lengths, ...state });
const convolve = (module, { x }) => ({ output: module.forward(x) });

/** The modules of fixtures/torch/sequences.py. */
const CASES = {
  gru: [new GRU(3, 2, STACKED), recur],
  lstm: [new LSTM(3, 2, STACKED), recur],
  "conv-strided": [new Conv1d(3, 2, 3, { stride: 2, padding: 1, dilation: 2 }), convolve],
  "conv-same": [new Conv1d(3, 2, 4, { padding: "same", bias: false }), convolve],
  "conv-causal": [new Conv1d(3, 2, 3, { padding: "causal" }), convolve],
  additive: [
    new AdditiveAttention({ dModel: 2, dMemory: 3, dHidden: 4 }),
    (module, { x, memory }) => ({ output: module.forward(x, memory, { keyLengths: lengths }) }),
  ],
};

const stored = await loadSafetensors(join(import.meta.dirname, "../fixtures/torch/sequences.safetensors"));
const below = (prefix) =>
  new Map([...stored].flatMap(([key, x]) => (key.startsWith(prefix) ? [[key.slice(prefix.length), x]] : [])));

for (const [name, [module, run]] of Object.entries(CASES)) {
  test(`${name}: PyTorch's weights, under its own names, give its outputs and gradients`, () => {
    module.loadStateDict(below(`${name}/state/`));
    const inputs = below(`${name}/input/`);
    for (const x of inputs.values()) x.requiresGrad = true;
    const outputs = run(module, Object.fromEntries(inputs));
    const terms = [...below(`${name}/output/`)].map(([what, expected]) => {
      assert.equal(outputs[what].shape, expected.shape);
      assertClose(outputs[what], expected, { atol: 1e-5, what });
      return outputs[what].mul(stored.get(`${name}/gradient/${what}`)).sum();
    });
    terms.reduce((a, b) => a.add(b)).backward();
    for (const [what, x] of [...module.namedParameters(), ...inputs])
      assertClose(x.grad, stored.get(`${name}/grad/${what}`), { atol: 1e-5, what });
  });
}

const packed = randn([8, 3], F64);
/** With NaN past the lengths. */
const padded = pad(packed, offsets, 5).div(pad(packed.mul(0).add(1), offsets, 5));

test("packed input gives what padded input does, whatever is in the padding", () => {
  const lstm = scrambled(new LSTM(3, 2, STACKED));
  const [found, expected] = [lstm.forward(packed, { offsets }), lstm.forward(padded, { lengths })];
  assertNear(pad(found.output, offsets, 5), expected.output);
  assertNear(found.cell, expected.cell);
  for (const padding of ["same", "causal"]) {
    const conv = scrambled(new Conv1d(3, 2, 3, { padding, dilation: 2 }));
    assertNear(conv.forward(packed, { offsets }), unpad(conv.forward(padded, { lengths }), offsets, 8));
  }
  const attention = scrambled(new AdditiveAttention({ dModel: 3 }));
  for (const causal of [false, true]) {
    const whole = attention.forward(padded, padded, { keyLengths: lengths, causal });
    assertNear(attention.forward(packed, packed, { queryOffsets: offsets, causal }), unpad(whole, offsets, 8));
  }
});

test("a sequence given in two parts, with the state or the last inputs between them, gives what it does whole", () => {
  const x = randn([2, 5, 3], F64);
  const [head, tail] = x.split([3, 2], 1);
  const lstm = scrambled(new LSTM(3, 2, { layers: 2 }));
  const { output, ...state } = lstm.forward(head);
  assertNear(concat([output, lstm.forward(tail, state).output], 1), lstm.forward(x).output);
  const conv = scrambled(new Conv1d(3, 2, 3, { padding: "causal" }));
  assertNear(conv.forward(tail, { before: head.slice(1, 1) }), conv.forward(x).slice(1, 3));
});

test("an empty sequence keeps its first state, and a query with no keys gives zeros", () => {
  const hidden = randn([1, 2, 2]).add(3);
  for (const x of [randn([2, 3, 3]), randn([2, 0, 3])]) {
    const result = new GRU(3, 2).forward(x, { lengths: [0, 0], hidden });
    assertClose(result.hidden, hidden);
    assertClose(result.output, zeros([2, x.shape[1], 2]));
  }
  const attention = new AdditiveAttention({ dModel: 2 });
  assertClose(attention.forward(hidden, hidden, { keyLengths: [0] }), [0, 0, 0, 0]);
  assertClose(
    attention.forward(hidden, hidden, {
      mask: tensor([
        [false, true],
        [false, false],
      ]),
    }),
    [...hidden.toArray()[0][1], ...[0, 0]],
  );
});

test("a recurrence's weights get their gradients from one product each, however long it is", () => {
  const gru = new GRU(3, 2);
  const { ops } = profile(() =>
    gru
      .forward(randn([2, 9, 3]))
      .output.sum()
      .backward(),
  );
  assert.is(ops.find(({ name }) => name === "linear backward").calls, 2);
});

test("additive attention reads its memory into a cache once, and follows the cache's rows", () => {
  const attention = scrambled(new AdditiveAttention({ dModel: 2, dMemory: 3 }));
  const [x, parents] = [randn([3, 1, 2], F64), tensor([2, 0, 0], { dtype: "int32" })];
  using cache = new KeyValueCache();
  noGrad(() => {
    assertNear(
      attention.forward(x, padded, { keyLengths: lengths, cache }),
      attention.forward(x, padded, { keyLengths: lengths }),
    );
    cache.reorder(parents);
    const expected = attention.forward(x, padded.embedding(parents), { keyLengths: [1, 2, 2] });
    attention.key.onForward(() => assert.unreachable("the memory was projected again"));
    assertNear(attention.forward(x, padded, { cache }), expected);
  });
});

test("input that does not fit is refused, with its shape", () => {
  const x = randn([2, 4, 3]);
  const [gru, conv, attention] = [new GRU(3, 2), new Conv1d(3, 2, 5), new AdditiveAttention({ dModel: 3 })];
  assertThrows(
    () => gru.forward(x.transpose()),
    /GRU: without offsets, input is \[batch, length, 3\], got \[2, 3, 4\]/,
  );
  assertThrows(() => gru.forward(x, { lengths: [4, 5] }), /the lengths \[4, 5\] do not fit \[2, 4\]/);
  assertThrows(() => gru.forward(x, { hidden: zeros([2, 2]) }), /hidden must be \[1, 2, 2\], got \[2, 2\]/);
  assertThrows(() => gru.forward(x, { cell: zeros([1, 2, 2]) }), /unknown option "cell"/);
  assertThrows(() => conv.forward(x), /\[2, 4, 3\] is shorter than the kernel/);
  assertThrows(() => conv.forward(randn([8, 3]), { offsets }), /packed input must keep its lengths/);
  assertThrows(() => new Conv1d(1, 1, 1, { padding: "valid" }), /padding must be .* got "valid"/);
  assertThrows(() => attention.forward(x, x.slice(0, 1)), /a batch of 2 has 1 memories/);
  assertThrows(() => attention.forward(x, x, { mask: zeros([3]) }), /a mask of \[3\] does not broadcast/);
  assertThrows(() => attention.forward(x, x, { cache: new KeyValueCache() }), /only attention to another sequence/);
});

test.run();
