import { test } from "uvu";
import * as assert from "uvu/assert";
import { crossEntropy, manualSeed, noGrad, scope, tensor } from "../../src/index.js";
import { PRESETS, TransformerModel } from "../../src/models/index.js";
import { assertNear, leaked, scrambled, values } from "../nn/helpers.js";
import * as paper from "../nn/paper.js";

test.before.each(() => manualSeed(1));

const small = () =>
  scrambled(new TransformerModel({ vocab: 9, dModel: 8, heads: 2, dFF: 12, encoderLayers: 1, decoderLayers: 2 }));
const SOURCES = [
  [3, 4, 5, 2],
  [6, 2],
];
const TARGETS = [
  [1, 7, 8],
  [1, 3, 3],
];
const BATCH = { source: SOURCES.flat(), sourceOffsets: [0, 4, 6], target: TARGETS.flat(), targetOffsets: [0, 3, 6] };
const labels = [7, 8, 2, 3, 3, 2];

test("embeddings are scaled by √dModel, given sinusoids, and tied to the output", () => {
  const model = small();
  const table = model.embedding.weight.toArray();
  const embed = (ids) =>
    paper.add(
      ids.map((id) => table[id].map((x) => x * Math.sqrt(8))),
      paper.sinusoids(ids.length, 8),
    );
  const expected = SOURCES.map((source, s) =>
    paper.affine(paper.transformer(model.transformer, embed(source), embed(TARGETS[s]), false), model.embedding),
  );
  assertNear(model.forward(BATCH), expected);
});

test("the loss is the cross-entropy of the logits", () => {
  const [model, options] = [small(), { labelSmoothing: 0.1 }];
  const expected = crossEntropy(model.forward(BATCH), tensor(labels, { dtype: "int32" }), options);
  assertNear(model.loss({ ...BATCH, labels }, options), expected);
});

test("accumulating batches of unequal size, weighted by tokens, equals one large batch", () => {
  const model = small();
  const gradients = (batches) => {
    for (const x of model.parameters()) x.grad = null;
    for (const batch of batches)
      model
        .loss(batch)
        .mul(batch.labels.length / 4)
        .backward();
    return model.parameters().map((x) => values(x.grad));
  };
  const parts = [
    { source: [3, 2], sourceOffsets: [0, 2], target: [1, 7, 8], targetOffsets: [0, 3], labels: [7, 8, 2] },
    { source: [6, 5, 2], sourceOffsets: [0, 3], target: [1], targetOffsets: [0, 1], labels: [2] },
  ];
  const whole = { source: [3, 2, 6, 5, 2], target: [1, 7, 8, 1], labels: [7, 8, 2, 2] };
  assertNear(gradients(parts), gradients([{ ...whole, sourceOffsets: [0, 2, 5], targetOffsets: [0, 3, 4] }]));
});

test("steps equal teacher forcing, with rows reordered before the first step and after it, and leak nothing", () => {
  const model = small();
  const logits = model.forward(BATCH).toArray();
  const decode = () => {
    const state = model.start(SOURCES);
    let rows = [0, 1];
    for (const [at, parents] of [
      [1, 0, 1],
      [1, 1, 2, 2],
      [3, 0],
    ].entries()) {
      scope(() => model.reorder(state, parents));
      rows = parents.map((parent) => rows[parent]);
      using found = model.step(
        state,
        rows.map((s) => TARGETS[s][at]),
      );
      assertNear(
        found,
        rows.map((s) => logits[3 * s + at]),
      );
    }
    model.finish(state);
  };
  assert.is(
    leaked(() => noGrad(decode)),
    0,
  );
});

test("a token outside the vocabulary is named", () => {
  assert.throws(() => small().start([[3, 9]]), /9 is out of range/);
});

test("scaled embeddings start with unit variance", () => {
  const { weight } = new TransformerModel({ ...PRESETS.tiny, vocab: 1000 }).embedding;
  assertNear(weight.mul(weight).mean().mul(128), 1, 0.02);
});

test("the presets have the sizes of the paper's models", () => {
  const count = (module) => module.parameters().reduce((sum, x) => sum + x.size, 0);
  // One layer of each kind stands for its stack, which spares allocating the big model.
  const total = (preset, vocab) => {
    const model = new TransformerModel({ ...preset, vocab: 1, encoderLayers: 1, decoderLayers: 1 });
    const [encoder, decoder] = [model.transformer.encoder, model.transformer.decoder].map((x) => count(x.layers[0]));
    const layers = (preset.encoderLayers - 1) * encoder + (preset.decoderLayers - 1) * decoder;
    return count(model) + layers + (vocab - 1) * preset.dModel;
  };
  assert.is(count(new TransformerModel({ ...PRESETS.tiny, vocab: 10_000 })), 2_605_568);
  assert.is(total(PRESETS.base, 37_000), 63_082_496);
  assert.is(total(PRESETS.big, 37_000), 214_245_376);
  assert.equal(
    Object.values(PRESETS).map(({ heads, dropout }) => [heads, dropout]),
    [
      [4, 0.1],
      [8, 0.1],
      [16, 0.3],
    ],
  );
});

test.run();
