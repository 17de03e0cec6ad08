import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { beamSearch, generate } from "../../src/generate/index.js";
import { autocast, scope } from "../../src/index.js";
import { Adam, clipGradNorm, SGD } from "../../src/optim/index.js";
import { Translator, train, trainStep } from "../../src/tasks/translate.js";
import { assertClose } from "../helpers.js";
import { FIXTURE, source, target } from "../train/helpers.js";
import { BATCH, smallModel } from "./helpers.js";

function losses(device, dtype) {
  const model = smallModel(device);
  const adam = new Adam(model.parameters(), { lr: 1e-2 });
  return Array.from({ length: 5 }, () => scope(() => autocast(dtype, () => trainStep(model, adam, BATCH)).item()));
}

test("a small Transformer learns as it does on the CPU, dropout included", () => {
  const expected = losses("cpu", "float32");
  assert.ok(expected[4] < 0.7 * expected[0]);
  assertClose(losses("cuda", "float32"), expected, { rtol: 1e-4 });
  assertClose(losses("cuda", "bfloat16"), expected, { rtol: 2e-2 });
});

test("clipping and SGD change the weights as on the CPU", () => {
  const [expected, found] = ["cpu", "cuda"].map((device) => {
    const model = smallModel(device);
    model.loss(BATCH).backward();
    clipGradNorm(model.parameters(), 0.1);
    new SGD(model.parameters(), { lr: 1, momentum: 0.9 }).step();
    return model.embedding.weight;
  });
  assertClose(found, expected);
});

test("beam and greedy search find what they find on the CPU", () => {
  const [expected, found] = ["cpu", "cuda"].map((device) => {
    const model = smallModel(device).eval();
    const best = beamSearch(model, [[4, 5, 6], [9]], { beam: 3, maxTokens: (ids) => ids.length + 2 });
    return { best, greedy: [...generate(model, [4, 5, 6], { maxTokens: 3 })] };
  });
  assert.equal(
    [found.greedy, found.best.map(({ ids }) => ids)],
    [expected.greedy, expected.best.map(({ ids }) => ids)],
  );
  assertClose(...[found, expected].map(({ best }) => best.map(({ score }) => score)), { rtol: 1e-4 });
});

test("a saved model translates the same on the GPU", async () => {
  const lines = ["forty-two", "seven"];
  const [cpu, gpu] = await Promise.all(["cpu", "cuda"].map((device) => Translator.load(FIXTURE, { device })));
  assert.equal(gpu.translate(lines, { beam: 2 }), cpu.translate(lines, { beam: 2 }));
});

test("train uses bfloat16 on the GPU unless told not to, and saves float32 that the CPU opens", async () => {
  const out = join(source, "../on-gpu");
  const sizes = { dModel: 16, heads: 2, dFF: 16, layers: 1, epochs: 2, warmup: 2 };
  const run = async (options) =>
    (await train({ source, target, out, overwrite: true, ...sizes, ...options })).epochs[0].loss;
  const expected = await run({ dtype: "float32" });
  assertClose(await run({ device: "cuda", dtype: "float32" }), expected, { rtol: 1e-6 });
  const [explicit, byDefault] = [await run({ device: "cuda", dtype: "bfloat16" }), await run({ device: "cuda" })];
  // Two runs differ by the order of their atomic sums, and both are further from the CPU's than float32 was.
  assertClose(byDefault, explicit, { rtol: 1e-3 });
  assert.ok(Math.abs(byDefault - expected) > 1e-6 * expected);
  assertClose(byDefault, expected, { rtol: 1e-2 });
  assert.ok((await Translator.load(out)).model.parameters().every((x) => x.dtype === "float32"));
});

test.run();
