// The edge cases of autograd, training and decoding whose right result passes through a kernel or a recording.
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { beamSearch, generate } from "../../src/generate/index.js";
import { capture, full, linear, manualSeed, noGrad, ones, scope, tensor, zeros } from "../../src/index.js";
import { TransformerModel } from "../../src/models/index.js";
import { Embedding, LearnedPositions, Linear, Sequential } from "../../src/nn/index.js";
import { Adam, noam, SGD } from "../../src/optim/index.js";
import { train } from "../../src/tasks/translate.js";
import { accumulatedStep } from "../../src/train/translation-step.js";
import { assertClose, assertThrows, flat } from "../helpers.js";
import { paddingCases } from "../ops/padding-cases.js";
import { source, target } from "../train/helpers.js";

const device = "cuda";
const leaf = (data) => tensor(data, { device, requiresGrad: true });
const ids = (data) => tensor(data, { device, dtype: "int32" });

function tinyModel() {
  manualSeed(2);
  const sizes = { vocab: 9, dModel: 8, heads: 1, dFF: 8, encoderLayers: 1, decoderLayers: 1 };
  return new TransformerModel({ ...sizes, dropout: 0 }).to(device);
}

paddingCases(test, device);

test("a product never reads the recycled memory that it is written into", () => {
  for (const dtype of ["float32", "bfloat16"]) {
    for (const depth of [0, 8]) {
      const x = ones([64, depth], { device, dtype });
      full([64, 64], NaN, { device, dtype }).dispose();
      assertClose(linear(x, x), Array(64 * 64).fill(depth));
    }
  }
});

test("the gradients of a value used twice, and of repeated indices, add up", () => {
  const [x, y, table] = [leaf(1), leaf(1), leaf([[1], [2]])];
  x.div(x.add(y)).backward();
  const picked = table.embedding(ids([1, 1, 1])).add(table.gather(0, ids([[0], [1], [0]])));
  picked.sum().backward();
  assertClose([x.grad, y.grad, table.grad].map(flat), [0.25, -0.25, 2, 4]);
});

test("a saved tensor that a kernel has changed is an error, and so is a second backward", () => {
  const x = leaf([3]);
  const [first, stale] = [x.mul(x).sum(), x.mul(x).sum()];
  first.backward();
  assertThrows(() => first.backward(), /twice|second|already/);
  new Adam([x]).step();
  assertThrows(() => stale.backward(), /changed/);
});

test("Adam's first step from 1 gives 0.9, and a replayed one takes noam's rate", () => {
  const [x, y] = [leaf([1]), leaf([0])];
  const adams = [new Adam([x], { lr: 0.1 }), new Adam([y], { lr: noam({ dModel: 512, warmup: 4000 }) })];
  x.mul(5).sum().backward();
  adams[0].step();
  assertClose(x, 0.9);
  const step = capture(() => {
    y.sum().backward();
    adams[1].step();
    adams[1].zeroGrad();
    return y.detach().clone();
  });
  for (const steps of [1, 1 + 2, 1 + 2 + 3]) assertClose(step(), -steps * 1.74693e-7, { atol: 0, rtol: 1e-4 });
});

test("tied weights are still tied after moving and loading, and are updated once", () => {
  const [embedding, output] = [new Embedding(2, 1), new Linear(1, 2, { bias: false })];
  output.weight = embedding.weight;
  const model = new Sequential(embedding, output).to(device);
  model.loadStateDict(new Map([["layers.0.weight", tensor([[1], [2]])]]));
  model
    .forward(ids([0]))
    .sum()
    .backward();
  new SGD(model.parameters(), { lr: 0.1 }).step();
  assertClose(output.weight, [1 - 0.1 * 4, 2 - 0.1 * 1]);
});

test("accumulating batches of unequal size equals one large batch", () => {
  const batchOf = (...sentences) => {
    const tokens = Int32Array.from(sentences.flat());
    const offsets = [0, ...sentences.map((_, i) => sentences.slice(0, i + 1).flat().length)];
    return { source: tokens, target: tokens, labels: tokens, sourceOffsets: offsets, targetOffsets: offsets };
  };
  const [short, long] = [[3], [4, 5, 6, 7, 8]];
  const [whole, parts] = [[batchOf(short, long)], [batchOf(short), batchOf(long)]].map((batches) => {
    const model = tinyModel();
    const loss = accumulatedStep(model, new SGD(model.parameters(), { lr: 1 }), batches, { labelSmoothing: 0.1 });
    return [loss, ...model.parameters()].flatMap(flat);
  });
  assertClose(parts, whole, { atol: 1e-5 });
});

test("a loss that turns NaN stops the run at the step that made it, although it is read later", async () => {
  const options = { source, target, out: join(source, "../diverged"), dModel: 8, heads: 1, dFF: 8, layers: 1 };
  const error = await train({ ...options, device, epochs: 3, lr: 1e30 }).catch((thrown) => thrown);
  assert.match(error.message, /the loss became NaN at step 2, in epoch 2/);
});

test("beam 1 is greedy, and a sentence gives the same result alone as in a batch that shrinks", () => {
  const model = tinyModel().eval();
  const [sources, options] = [[[4, 5, 6], [7], [8, 3]], { maxTokens: ({ length }) => length + 1, eos: null }];
  assert.equal(beamSearch(model, [sources[0]], { ...options, beam: 1 })[0].ids, [
    ...generate(model, sources[0], options),
  ]);
  const together = beamSearch(model, sources, { ...options, beam: 2 });
  for (const [i, { ids, score }] of together.entries()) {
    const [alone] = beamSearch(model, [sources[i]], { ...options, beam: 2 });
    assert.equal(ids, alone.ids);
    assertClose(score, alone.score, { atol: 1e-5 });
  }
});

test("a search under a length penalty goes on while a live hypothesis can still win", () => {
  // Ending at once scores log 0.6. The other way costs log 0.4 and then nothing, which α = 2 forgives.
  const rows = { start: [0, 0, 0.6, 0.4], later: [0, 0, 0, 1] };
  const logits = tensor([rows.later, rows.start, rows.later, rows.later], { device }).log();
  const model = { device, start: () => ({}), step: (_, tokens) => logits.embedding(tokens), reorder() {} };
  const best = (lengthPenalty) => beamSearch(model, [[]], { beam: 2, maxTokens: 5, lengthPenalty })[0].ids;
  assert.equal([best(0), best(2)], [[], [3, 3, 3, 3, 3]]);
});

test("cached steps equal teacher forcing after a reorder, on a source longer than the table of sinusoids", () => {
  const model = tinyModel().eval();
  const sources = [[4, 5], Array.from({ length: 70 }, (_, i) => 3 + (i % 6))];
  const taught = (source, target) =>
    model.forward({ source, sourceOffsets: [0, source.length], target, targetOffsets: [0, 3] }).slice(0, -1);
  noGrad(() => {
    const expected = [taught(sources[0], [1, 3, 8]), taught(sources[1], [1, 4, 6]), taught(sources[1], [1, 4, 7])];
    const state = model.start(sources);
    model.step(state, [1, 1]);
    model.step(state, [3, 4]);
    model.reorder(state, [1, 1, 0]);
    assertClose(
      model.step(state, [6, 7, 8]),
      [1, 2, 0].map((i) => flat(expected[i])),
      { atol: 1e-5 },
    );
  });
  const learned = new LearnedPositions(4, 2).to(device);
  assertThrows(() => scope(() => learned.forward(zeros([5, 2], { device }))), /5 positions are needed, but only 4/);
});

test.run();
