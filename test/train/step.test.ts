import { test } from "uvu";
import * as assert from "uvu/assert";
import { manualSeed } from "../../src/index.js";
import { TransformerModel } from "../../src/models/index.js";
import { SGD } from "../../src/optim/index.js";
import { encodeCorpus, packBatch, Tokenizer } from "../../src/text/index.js";
import { roomFor } from "../../src/train/fixed-batches.js";
import { accumulatedStep } from "../../src/train/translation-step.js";
import { assertNear, values } from "../nn/helpers.js";
import { ENGLISH, GERMAN } from "./helpers.js";

const tokenizer = Tokenizer.train([...ENGLISH, ...GERMAN], { vocab: 290 });
const corpus = encodeCorpus(tokenizer, { source: ENGLISH, target: GERMAN }, { maxLength: 99 });

/** The loss of one step over these batches, and the gradient that it applied. */
function step(plan, clipNorm = undefined) {
  manualSeed(1);
  const sizes = { vocab: tokenizer.size, dModel: 8, heads: 2, dFF: 8, encoderLayers: 1, decoderLayers: 1, dropout: 0 };
  const model = new TransformerModel(sizes).to("float64");
  const before = model.parameters().flatMap(values);
  const batches = plan.map((indices) => packBatch(corpus, indices));
  const loss = accumulatedStep(model, new SGD(model.parameters(), { lr: 1 }), batches, {
    labelSmoothing: 0.1,
    clipNorm,
  });
  return {
    loss,
    gradient: model
      .parameters()
      .flatMap(values)
      .map((x, i) => before[i] - x),
  };
}

const whole = step([[0, 1, 2, 3, 4, 5]]);
const UNEQUAL = [[0], [1, 2, 3, 4], [5]];

test("batches of unequal size accumulate to one large batch", () => {
  const { loss, gradient } = step(UNEQUAL);
  assertNear(loss, whole.loss);
  assertNear(gradient, whole.gradient);
});

test("clipping scales the whole accumulated gradient, and only one that is too long", () => {
  const norm = Math.hypot(...whole.gradient);
  assert.ok(norm > 0.1);
  assertNear(
    step(UNEQUAL, norm / 4).gradient,
    whole.gradient.map((x) => x / 4),
    1e-6,
  );
  assertNear(step(UNEQUAL, norm * 2).gradient, whole.gradient);
});

test("a batch is not rounded past the tile that holds the batch limit, unless it is itself longer", () => {
  const rounded = (tokens, limit) => {
    const [ids, offsets] = [new Int32Array(tokens), [0, tokens]];
    const batch = { source: ids, target: ids, labels: ids, sourceOffsets: offsets, targetOffsets: offsets };
    return roomFor([batch], limit).tokens;
  };
  assert.equal([rounded(24_990, 25_000), rounded(24_990, undefined)], [25_088, 26_624]);
  assert.equal([rounded(20_000, 25_000), rounded(300, 100)], [20_480, 320]);
});

test.run();
