import { test } from "uvu";
import * as assert from "uvu/assert";
import { concat, manualSeed, ones, randn, tensor, zeros } from "../../src/index.js";
import * as nn from "../../src/nn/index.js";
import { assertNear, F64, scrambled, values } from "./helpers.js";
import * as paper from "./paper.js";

test.before.each(() => manualSeed(1));

const WIDTHS = { dModel: 6, heads: 2, dFF: 10 };
const SIZES = { ...WIDTHS, encoderLayers: 2, decoderLayers: 2 };
const batch = (sentences, length) => randn([sentences, length, 6], F64);
const packed = (x, lengths) =>
  concat(
    lengths.map((length, s) =>
      x
        .slice(0, s, s + 1)
        .squeeze(0)
        .slice(0, 0, length),
    ),
  );

test("multi-head attention is section 3.2.2 in each of its three uses", () => {
  const layer = scrambled(new nn.MultiHeadAttention(SIZES));
  const [x, memory] = [batch(2, 3), batch(2, 5)];
  const expected = (keys, causal) =>
    x.toArray().map((rows, s) => paper.multiHead(layer, rows, keys.toArray()[s], causal));
  assertNear(layer.forward(x), expected(x, false));
  assertNear(layer.forward(x, x, { causal: true }), expected(x, true));
  assertNear(layer.forward(x, memory), expected(memory, false));
});

test("the feed-forward block is equation 2, with the activation that was named", () => {
  const x = randn([4, 6], F64);
  for (const [activation, f] of [[undefined], ["silu", (h) => h / (1 + Math.exp(-h))]]) {
    const layer = scrambled(new nn.FeedForward({ ...SIZES, activation }));
    assertNear(layer.forward(x), paper.feedForward(layer, x.toArray(), f));
  }
});

for (const normFirst of [false, true]) {
  const kind = normFirst ? "pre-norm" : "post-norm";

  test(`${kind} AddNorm wraps its sublayer, and drops only the sublayer's output`, () => {
    const [layer, x] = [scrambled(new nn.AddNorm({ dModel: 6, dropout: 1, normFirst })), randn([4, 6], F64)];
    const expected = (f) => paper.addNorm(layer, x.toArray(), (h) => h.map((row) => row.map(f)), normFirst);
    assertNear(
      layer.forward(x, (h) => h.sin()),
      expected(Math.sin),
    );
    assertNear(
      layer.train().forward(x, (h) => h.sin()),
      expected(() => 0),
    );
  });

  test(`a ${kind} Transformer is Figure 1, and ignores the source's padding`, () => {
    const model = scrambled(new nn.Transformer({ ...SIZES, normFirst }));
    const [source, target, sourceLengths] = [batch(2, 5), batch(2, 4), [5, 2]];
    const expected = sourceLengths.map((length, s) =>
      paper.transformer(model, source.toArray()[s].slice(0, length), target.toArray()[s], normFirst),
    );
    assertNear(model.forward(source, target, { sourceLengths }), expected);
  });
}

test("packed equals padded, with empty sentences, spare rows and offsets as tensors", () => {
  const model = scrambled(new nn.Transformer(SIZES));
  const [source, target, sourceLengths, targetLengths] = [batch(4, 5), batch(4, 4), [2, 5, 0, 1], [4, 0, 2, 3]];
  const expected = packed(model.forward(source, target, { sourceLengths }), targetLengths);
  const inputs = [packed(source, sourceLengths), concat([packed(target, targetLengths), randn([3, 6], F64)])];
  const [sourceOffsets, targetOffsets] = [Int32Array.of(0, 2, 7, 7, 8), Int32Array.of(0, 4, 4, 6, 9)];
  const tensors = { sourceOffsets: tensor(sourceOffsets), targetOffsets: tensor(targetOffsets) };
  assertNear(model.forward(...inputs, { sourceOffsets, targetOffsets }).slice(0, 0, 9), expected);
  assertNear(model.forward(...inputs, { ...tensors, maxSourceLength: 5, maxTargetLength: 8 }).slice(0, 0, 9), expected);
});

test("no decoder position depends on a later one", () => {
  const model = scrambled(new nn.Transformer(SIZES));
  const target = randn([1, 5, 6], { ...F64, requiresGrad: true });
  model.forward(batch(1, 3), target).slice(1, 2, 3).sin().sum().backward();
  assert.equal(target.grad.abs().sum(-1).gt(0).toArray(), [[true, true, true, false, false]]);
});

test("an encoder's masks mean the same as `causal`", () => {
  const [encoder, x] = [scrambled(new nn.TransformerEncoder({ ...WIDTHS, layers: 2 })), batch(2, 2)];
  const expected = encoder.forward(x, { causal: true });
  assertNear(encoder.forward(x, { mask: tensor([true, false, true, true], { shape: [2, 2] }) }), expected);
  assertNear(encoder.forward(x, { mask: tensor([0, -Infinity, 0, 0], { ...F64, shape: [2, 2] }) }), expected);
});

test("each kind of dropout acts in training alone, and none but the paper's by default", () => {
  const [source, target] = [ones([1, 4, 6]).add(randn([4, 6])), randn([1, 4, 6])];
  const acts = (options) => {
    const model = new nn.Transformer({ ...SIZES, ...options });
    const [training, first, second] = [true, false, false].map((on) => values(model.train(on).forward(source, target)));
    assert.equal(first, second);
    return String(training) !== String(first);
  };
  const none = { dropout: 0 };
  const cases = [{}, none, { ...none, attentionDropout: 0.5 }, { ...none, activationDropout: 0.5 }];
  assert.equal(cases.map(acts), [true, false, true, true]);
});

test("each layer of a stack starts from its own weights", () => {
  const matrices = new nn.Transformer(SIZES).parameters().filter((x) => x.shape.length === 2);
  assert.is(new Set(matrices.map((x) => String(values(x).slice(0, 4)))).size, 2 * 4 + 2 * 6);
});

test("a final norm comes with pre-norm unless it is declined", () => {
  const has = (options) => new nn.TransformerEncoder({ ...WIDTHS, ...options }).stateDict().has("norm.weight");
  const cases = [{}, { finalNorm: true }, { normFirst: true }, { normFirst: true, finalNorm: false }];
  assert.equal(cases.map(has), [false, true, true, false]);
});

test("a layout that makes no sense is refused", () => {
  const model = new nn.Transformer(SIZES);
  const [rows, padded, offsets] = [zeros([3, 6]), zeros([1, 3, 6]), [0, 3]];
  assert.throws(() => model.encoder.forward(rows), /without offsets, input is \[batch, length, 6\], got \[3, 6\]/);
  assert.throws(() => model.encoder.forward(padded, { offsets }), /with offsets, input is \[tokens, 6\]/);
  assert.throws(() => model.encoder.forward(rows, { offsets, lengths: [3] }), /takes no lengths/);
  assert.throws(() => model.encoder.forward(rows, { offsets, mask: zeros([3]) }), /takes no mask/);
  assert.throws(() => model.decoder.forward(rows, rows.clone(), { offsets }), /must both be packed/);
  assert.throws(() => model.decoder.forward(padded), /memory: expected a tensor/);
  assert.throws(() => new nn.Transformer({ ...SIZES, heads: 4 }), /4 heads do not divide dModel 6/);
});

test.run();
