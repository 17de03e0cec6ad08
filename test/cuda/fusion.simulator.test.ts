// How many launches each fused op takes, and how often it passes over memory.
import { test } from "uvu";
import * as assert from "uvu/assert";
import { arange, autocast, randn } from "../../src/index.js";
import { parameter } from "../../src/nn/index.js";
import { topLogSoftmax } from "../../src/ops/decoding.js";
import { feedForward } from "../../src/ops/feed-forward.js";
import { dropoutAddNorm } from "../../src/ops/norm.js";
import { Adam } from "../../src/optim/index.js";
import { BATCH, smallModel } from "./helpers.js";
import { familyOf, kernelsOf, launchesOf } from "./launches.js";

const device = "cuda";
const leaf = (shape, dtype = "bfloat16") => randn(shape, { device, dtype, requiresGrad: true });

/** For each launch of a kernel whose name matches, how many times the size of x it read and wrote. */
function passes(pattern, x, fn) {
  const over = (bytes) => Math.round((10 * bytes) / (2 * x.size)) / 10;
  const launches = launchesOf(fn).filter(({ kernel }) => pattern.test(kernel));
  return launches.map(({ read, written }) => [over(read), over(written)]);
}

test("softmax, the loss and top-k read a row of 37,000 once, and write it at most once", () => {
  const [x, targets] = [leaf([2, 37_000]), arange(2, { device })];
  const dy = x.detach();
  for (const op of ["softmax", "logSoftmax"]) {
    x.grad = null;
    assert.equal(
      passes(/softmax/, x, () => x[op]().backward(dy)),
      [
        [1, 1],
        [2, 1],
      ],
    );
  }
  const loss = () => x.crossEntropy(targets, { labelSmoothing: 0.1 }).backward();
  assert.equal(passes(/cross_entropy/, x, loss), [
    [1, 0],
    [1, 1],
  ]);
  assert.equal(
    passes(/./, x, () => topLogSoftmax(dy, 4)),
    [[1, 0]],
  );
});

test("linearCrossEntropy turns each chunk of logits into its gradient in one pass", () => {
  const [x, weight, targets] = [leaf([512, 8]), leaf([512, 8]), arange(512, { device })];
  const loss = () => x.linearCrossEntropy(weight, targets).backward();
  assert.equal(passes(/cross_entropy/, { size: 256 * 512 }, loss), [
    [1, 1],
    [1, 1],
  ]);
});

test("dropout, residual and norm are one kernel each way, and a small one for the parameters", () => {
  const [x, residual, dy] = [0, 1, 2].map(() => leaf([64, 512]));
  const norm = { weight: leaf([512]), bias: leaf([512]), eps: 1e-5 };
  const forward = () => dropoutAddNorm(x, residual, 0.1, norm);
  const y = forward();
  // The cache serves the two further reads forward, of weight and bias, and the one backward.
  assert.equal(passes(/./, x, forward), [[4, 2]]);
  const backward = launchesOf(() => y.backward(dy.detach()));
  assert.equal(
    backward.map(({ kernel }) => kernel),
    ["packed_norm_backward<BFloat16, 2>", "sum_parts"],
  );
  assert.equal([backward[0].read, backward[0].written], [3 * 2 * x.size, 2 * 2 * x.size]);
});

test("a feed-forward layer is its six products, and nothing else", () => {
  const [x, dy] = [0, 1].map(() => leaf([128, 64]));
  const weights = [[128, 64], [128], [64, 128], [64]].map((shape) => parameter(randn(shape, { device })));
  const forward = () => autocast("bfloat16", () => feedForward(x, ...weights, "relu"));
  forward(); // makes the weights' bfloat16 copies
  const families = kernelsOf(() => forward().backward(dy.detach())).map(familyOf);
  assert.equal(families, Array(6).fill("hopper_gemm"));
});

test("Adam updates a whole model and its bfloat16 copies in one launch", () => {
  const model = smallModel(device);
  const adam = new Adam(model.parameters());
  autocast("bfloat16", () => model.loss(BATCH)).backward();
  adam.step();
  assert.equal(
    kernelsOf(() => adam.step()),
    ["adam"],
  );
});

test.run();
