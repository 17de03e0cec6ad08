import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join, sep } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { manualSeed, noGrad, randn, tensor } from "../../src/index.js";
import { loadSafetensors } from "../../src/io/index.js";
import { Linear, Sequential } from "../../src/nn/index.js";
import { openCheckpoint } from "../../src/pretrained/checkpoint.js";
import { addLora, loadPretrained, mergeLora, savePretrained } from "../../src/pretrained/index.js";
import { assertClose, assertThrows, flat } from "../helpers.js";
import { assertRejects } from "../nn/helpers.js";
import { copyOf, fixture, jsonOf, newFolder } from "./helpers.js";

const ids = tensor([[5, 6, 7, 2]], { dtype: "int32" });
const outputOf = (model) =>
  flat(noGrad(() => model.forward(ids, model.encoderDecoder && model.head === "language" ? { target: ids } : {})));
const assertSame = (found, expected) => assertClose(outputOf(found), expected, { atol: 2e-5, rtol: 1e-4 });
const learned = (model) => model.parameters().filter((x) => x.requiresGrad);

function disturb(model) {
  manualSeed(1);
  for (const x of learned(model)) x.assign(randn(x.shape).mul(0.1));
  return outputOf(model);
}

for (const name of ["bert", "bart", "bert-tagger", "distilbert", "gpt2", "llama", "marian", "t5-gated"]) {
  test(`${name} is saved with its checkpoint's own tensors, and with adapters both merged and apart`, async () => {
    const [loaded, out, original] = [
      await loadPretrained(fixture(name)),
      newFolder(),
      await openCheckpoint(fixture(name)),
    ];
    const before = outputOf(loaded.model);
    await savePretrained(out, loaded);
    for (const [key, x] of await loadSafetensors(join(out, "model.safetensors"))) {
      const own = original.names.find((each) =>
        `.${key}`.endsWith(`.${each.replace(/gamma$/, "weight").replace(/beta$/, "bias")}`),
      );
      assert.equal([x.shape, flat(x)], [original.read(own).shape, flat(original.read(own))], key);
    }
    assert.equal(outputOf(addLora(loaded.model, { rank: 2, alpha: 3 })), before);
    const after = disturb(loaded.model);
    assert.ok(after.some((x, i) => Math.abs(x - before[i]) > 1e-3));
    await savePretrained(out, loaded);
    for (const saved of [out, join(out, "adapter")]) assertSame((await loadPretrained(saved)).model, after);
    assertSame(mergeLora(loaded.model), after);
    await savePretrained(out, loaded);
    assert.not(existsSync(join(out, "adapter")));
  });
}

test("no adapter is saved against a checkpoint that the model has been trained away from", async () => {
  const [out, loaded] = [newFolder(), await loadPretrained(fixture("gpt2"))];
  disturb(loaded.model);
  const after = disturb(addLora(loaded.model));
  await savePretrained(out, loaded);
  assertSame((await loadPretrained(out)).model, after);
  assert.not(existsSync(join(out, "adapter")));
});

test("a saved config keeps its floats as floats, which transformers insists on, and names the type of the weights", async () => {
  for (const [name, pattern] of [
    ["t5", /"initializer_factor": 1\.0,/],
    ["llama", /"dtype": "float32".*"factor": 4\.0,/s],
  ]) {
    const out = newFolder();
    await savePretrained(out, await loadPretrained(fixture(name)));
    assert.match(readFileSync(join(out, "config.json"), "utf8"), pattern);
  }
});

test("only the adapters of the chosen layers get gradients, in any model, until they are merged", async () => {
  const { model } = await loadPretrained(fixture("llama"));
  addLora(model, { rank: 2, targets: ["layers.1.self_attn.k_proj", "layers.1.feedForward.outer"] });
  model.forward(ids).sum().backward();
  const shapes = model.parameters().flatMap(({ grad }) => (grad ? `${grad.shape}` : []));
  assert.equal(shapes, ["2,16", "16,2", "2,24", "16,2"]);
  assert.equal(learned(mergeLora(model)), model.parameters());
  const own = addLora(new Sequential(new Linear(3, 4), new Linear(4, 5)), { rank: 1, targets: ["layers.1"] });
  assert.equal(
    learned(own).map(({ shape }) => `${shape}`),
    ["1,4", "5,1"],
  );
});

test("an adapter that peft wrote gives peft's results", async () => {
  const folder = join(import.meta.dirname, "../fixtures/adapters");
  for (const name of readdirSync(folder).filter((each) => !each.includes("."))) {
    const [copy, config] = [newFolder(), jsonOf(folder, name, "adapter_config.json")];
    cpSync(join(folder, name), copy, { recursive: true });
    const configure = (changes) =>
      writeFileSync(
        join(copy, "adapter_config.json"),
        JSON.stringify({ ...config, base_model_name_or_path: fixture(name), ...changes }),
      );
    configure({});
    assertSame((await loadPretrained(copy)).model, jsonOf(copy, "expected.json"));
    configure({ use_dora: true });
    await assertRejects(loadPretrained(copy), /use_dora: heed does not implement it/);
    configure({ base_model_name_or_path: "./absent" });
    await assertRejects(loadPretrained(copy), /is an adapter, and needs its base: .\/absent/);
  }
});

test("what cannot be adapted or saved is named, and the model is left as it was", async () => {
  const loaded = await loadPretrained(fixture("gpt2"));
  const { model } = loaded;
  assertThrows(() => addLora(model, { targets: ["c_attn", "q_proj"] }), /no Linear named q_proj/);
  assertThrows(() => addLora(model, { targets: ["output"] }), /output shares its weight/);
  assertThrows(() => addLora(model, { rank: 0 }), /rank must be a whole number/);
  assert.equal(learned(model), model.parameters());
  const packed = await loadPretrained(fixture("gpt2"), { weights: "int8" });
  assertThrows(() => addLora(packed.model), /have been packed/);
  await assertRejects(savePretrained(newFolder(), packed), /packed/);
  assertThrows(() => addLora(addLora(model)), /adapters already/);
  model.setModule("output", new Linear(2, 2));
  await assertRejects(savePretrained(newFolder(), loaded), /not of its checkpoint/);
  await assertRejects(savePretrained(newFolder(), model), /expected the { model, tokenizer }/);
});

test("saving over a model removes all of its files, and none of the user's", async () => {
  const [out, loaded] = [copyOf("llama", { "labels.json": [] }), await loadPretrained(fixture("bert"))];
  const mine = ["adapter/notes.txt", "1_Pooling/notes.txt"];
  for (const name of mine) cpSync(join(out, "labels.json"), join(out, name));
  addLora(loaded.model);
  await savePretrained(out, loaded);
  assert.ok(existsSync(join(out, "adapter/adapter_config.json")));
  await savePretrained(out, await loadPretrained(fixture("bert-masked")));
  const left = readdirSync(out, { recursive: true }).map((name) => name.replace(sep, "/"));
  const own = ["config.json", "model.safetensors", "tokenizer_config.json", "vocab.txt"];
  const others = ["1_Pooling", "adapter", "expected.json", "expected.safetensors", "labels.json", ...mine];
  assert.equal(left.sort(), [...own, ...others].sort());
});

test("a link does not hide that a model is saved over its base, and saving follows none out of the folder", async () => {
  const [base, elsewhere, link] = [copyOf("gpt2"), newFolder(), join(newFolder(), "link")];
  writeFileSync(join(elsewhere, "labels.json"), "[]");
  symlinkSync(base, link, "junction");
  symlinkSync(elsewhere, join(base, "adapter"), "junction");
  const loaded = await loadPretrained(link);
  addLora(loaded.model);
  await savePretrained(base, loaded);
  assert.equal([existsSync(join(base, "adapter")), readdirSync(elsewhere)], [false, ["labels.json"]]);
});

test.run();
