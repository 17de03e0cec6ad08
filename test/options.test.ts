// An option that heed does not know is an error wherever it is given: passed over, it could be a mask that never applies.
import { test } from "uvu";
import { beamSearch, generate } from "../src/generate/index.js";
import * as heed from "../src/index.js";
import * as nn from "../src/nn/index.js";
import { Adam, inverseSqrt, noam, SGD } from "../src/optim/index.js";
import * as text from "../src/text/index.js";
import { assertThrows, ints, leaf } from "./helpers.js";
import { assertRejects } from "./nn/helpers.js";

const modules = { ...nn };
const sizes = { dModel: 4, heads: 2, dFF: 4 };
const x = heed.randn([1, 3, 4]);
const q = x.unsqueeze(0);
const heads = new nn.MultiHeadAttention(sizes);

const TAKERS = {
  tensor: (options) => heed.tensor(1, options),
  zeros: (options) => heed.zeros([1], options),
  sum: (options) => x.sum(1, options),
  linear: (options) => x.linear(x.squeeze(0), null, options),
  layerNorm: (options) => x.layerNorm(null, null, options),
  crossEntropy: (options) => x.crossEntropy(ints([[0, 0, 0]]), options),
  attention: (options) => q.attention(q, q, options),
  packedAttention: (options) => x.packedAttention(x, x, options),
  gradcheck: (options) => heed.gradcheck(heed.neg, [leaf([1])], options),
  Linear: (options) => new nn.Linear(1, 1, options),
  GRU: (options) => new nn.GRU(1, 1, options),
  Conv1d: (options) => new nn.Conv1d(1, 1, 1, options),
  "LSTM's forward": (options) => new nn.LSTM(4, 1).forward(x, options),
  "Conv1d's forward": (options) => new nn.Conv1d(4, 1, 1).forward(x, options),
  "additive attention's forward": (options) => new nn.AdditiveAttention({ dModel: 4 }).forward(x, x, options),
  LayerNorm: (options) => new nn.LayerNorm(1, options),
  ...Object.fromEntries(
    [
      "FeedForward",
      "AdditiveAttention",
      "AddNorm",
      "MultiHeadAttention",
      "TransformerEncoderLayer",
      "TransformerDecoder",
      "Transformer",
    ].map((name) => [name, (options) => new modules[name](options)]),
  ),
  "positions' forward": (options) => new nn.SinusoidalPositions(4).forward(x, options),
  "attention's forward": (options) => heads.forward(x, x, options),
  "encoder's forward": (options) => new nn.TransformerEncoder({ ...sizes, layers: 1 }).forward(x, options),
  "decoder's forward": (options) => new nn.TransformerDecoder({ ...sizes, layers: 1 }).forward(x, x, options),
  "Transformer's forward": (options) => new nn.Transformer(sizes).forward(x, x, options),
  Adam: (options) => new Adam(heads.parameters(), options),
  SGD: (options) => new SGD(heads.parameters(), options),
  noam,
  inverseSqrt,
  "Tokenizer.train": (options) => text.Tokenizer.train([], options),
  encodeCorpus: (options) => text.encodeCorpus(null, { source: [], target: [] }, options),
  planBatches: (options) => text.planBatches(null, options),
  bleu: (options) => text.bleu(["a"], ["a"], options),
  beamSearch: (options) => beamSearch({}, [], options),
  generate: (options) => generate({}, [], options),
};

for (const [name, take] of Object.entries(TAKERS)) {
  test(`${name} refuses an unknown option, and anything else in the place of its options`, () => {
    assertThrows(() => take({ isCausal: true }), /unknown option "isCausal": expected \w+/);
    for (const other of [false, 8, null, [1], x]) assertThrows(() => take(other), /expected options such as/);
  });
}

test("the readers of text refuse an unknown option, and an encoding that is not inside one", async () => {
  for (const read of [
    (options) => text.readLines(import.meta.filename, options),
    (options) => text.readParallel(import.meta.filename, import.meta.filename, options),
    (options) => text.streamLines(null, "nothing", options).next(),
  ]) {
    await assertRejects(read({ charset: "utf-16le" }), /unknown option "charset": expected encoding/);
    await assertRejects(read("utf-16le"), /expected options such as/);
  }
});

test("an option of a neighbouring call is refused too", () => {
  assertThrows(() => new nn.Transformer({ layers: 1 }), /unknown option "layers"/);
  assertThrows(() => heads.forward(x, x, { lengths: [1] }), /unknown option "lengths"/);
  assertThrows(() => new SGD([{ params: heads.parameters(), momentum: 0.9 }]), /a group: unknown option "momentum"/);
});

test("the further arguments that PyTorch takes are refused", () => {
  assertThrows(() => x.topk(1, 0), /topk: .* no axis/);
  assertThrows(() => x.dropout(0.5, false), /dropout: .* no training flag/);
});

test("a cache is not mistaken for cross-attention's when the input is given as two equal tensors", () => {
  assertThrows(
    () => heads.forward(x, x.detach(), { causal: true, cache: new nn.KeyValueCache() }),
    /the very same tensor/,
  );
  assertThrows(() => heads.forward(x, x, { cache: {} }), /must be a KeyValueCache/);
});

test.run();
