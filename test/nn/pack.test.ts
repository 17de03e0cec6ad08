import { readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { beamSearch } from "../../src/generate/index.js";
import { concat, manualSeed, memory, noGrad, scope, tensor } from "../../src/index.js";
import { ConvS2SModel, RnnModel, TransformerModel } from "../../src/models/index.js";
import { packWeights } from "../../src/nn/index.js";
import { loadPretrained, savePretrained } from "../../src/pretrained/index.js";
import { assertClose, assertThrows } from "../helpers.js";
import { scratch } from "../text/helpers.js";
import { assertRejects } from "./helpers.js";

const ROOT = join(import.meta.dirname, "../fixtures/pretrained");
const BATCH = { source: [3, 4, 2], sourceOffsets: [0, 3], target: [1, 5, 6], targetOffsets: [0, 3], labels: [5, 6, 2] };
const errorOf = (found, expected) => Math.sqrt(found.sub(expected).pow(2).sum().item() / expected.pow(2).sum().item());

test("every family gives the same outputs from packed weights, and nearly the same from int8", async () => {
  for (const { name } of readdirSync(ROOT, { withFileTypes: true }).filter((entry) => entry.isDirectory())) {
    const ids = tensor([[3, 4, 5, 6, 2]], { dtype: "int32" });
    const outputs = [];
    for (const weights of [undefined, "packed", "int8"]) {
      const { model } = await loadPretrained(join(ROOT, name), { weights });
      const options = { target: model.encoderDecoder && model.head !== "sequence" ? ids : undefined };
      outputs.push(concat([model.hidden(ids, options).reshape([-1]), model.forward(ids, options).reshape([-1])]));
    }
    assertClose(outputs[1], outputs[0], { atol: 1e-4, rtol: 0, what: name });
    const error = errorOf(outputs[2], outputs[0]);
    assert.ok(error > 1e-5 && error < 0.1, `${name}: ${error}`);
  }
});

test("heed's own models search and score alike once packed, in no more memory", () => {
  for (const kind of [TransformerModel, RnnModel, ConvS2SModel]) {
    manualSeed(1);
    const sizes =
      kind === TransformerModel ? { heads: 2, dFF: 64, encoderLayers: 1, decoderLayers: 1 } : { hidden: 64, layers: 1 };
    const model = scope(() => new kind({ vocab: 640, dModel: 64, ...sizes }).eval());
    const outcome = () =>
      scope(() => [model.loss(BATCH).item(), beamSearch(model, [BATCH.source], { maxTokens: 4 })[0].score]);
    const [expected, before] = [outcome(), memory().liveBytes];
    assertClose(outcome(packWeights(model)), expected, { atol: 1e-4 });
    assert.ok(memory().liveBytes <= before);
  }
});

test("a packed model is never saved, moved or changed in part", async () => {
  const loaded = await loadPretrained(join(ROOT, "gpt2"), { weights: "int8" });
  const { model } = loaded;
  for (const misuse of [() => model.stateDict(), () => model.to("float64"), () => model.output.weight])
    assertThrows(misuse, /packed for inference/);
  await assertRejects(savePretrained(join(scratch, "packed"), loaded), /packed for inference/);
  await assertRejects(
    loadPretrained(join(ROOT, "gpt2"), { weights: "int8", device: "cuda" }),
    /int8 weights run only on the CPU/,
  );
  await assertRejects(loadPretrained(join(ROOT, "gpt2"), { weights: "int4" }), /weights must be "packed" or "int8"/);
});

test("an int8 model decodes from a bfloat16 cache, which gives nearly the logits of one pass", async () => {
  for (const name of ["t5", "llama"]) {
    const [{ model }, int8] = await Promise.all(
      ["packed", "int8"].map((weights) => loadPretrained(join(ROOT, name), { weights })),
    );
    const [source, ids] = [model.encoderDecoder ? [5, 6, 7] : [], [3, 4, 5, 6, 7]];
    const ints = (row) => tensor([row], { dtype: "int32" });
    const whole = model.encoderDecoder ? model.forward(ints(source), { target: ints(ids) }) : model.forward(ints(ids));
    noGrad(() => {
      const state = model.start([source]);
      state.cache.stored = int8.model.start([source]).cache.stored;
      assert.is(state.cache.stored, "bfloat16");
      model.prefill(state, [ids.slice(0, 2)]);
      model.prefill(state, [ids.slice(2, 4)]);
      const error = errorOf(model.step(state, ids.slice(4)), whole.slice(1, -1));
      assert.ok(error > 0 && error < 0.02, `${name}: ${error}`);
      model.finish(state);
    });
  }
});

test.run();
