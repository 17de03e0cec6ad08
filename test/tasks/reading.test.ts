// Embedding, classifying and tagging, against what transformers and sentence-transformers gave.
import { rejects } from "node:assert/strict";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { tensor } from "../../src/index.js";
import { loadSafetensors } from "../../src/io/index.js";
import { loadPretrained } from "../../src/pretrained/load.js";
import * as classifying from "../../src/tasks/classifying.js";
import * as embedding from "../../src/tasks/embedding.js";
import { entitiesOf, windowsOf } from "../../src/tasks/tagging.js";
import { assertNear } from "../nn/helpers.js";
import { expectedOf, folderOf, serve } from "./helpers.js";

const outputsOf = (name) => loadSafetensors(join(folderOf(name), "expected.safetensors"));
const { texts, lengths } = expectedOf("bert");
const embedder = await serve(embedding, "bert");
const embed = async (service, inputs, options = {}) => (await service.embed(inputs, options)).map((x) => [...x]);
const stages = (...names) =>
  names.map((name, i) => ({ type: `sentence_transformers.models.${name}`, path: i === 1 ? "1_Pooling" : "" }));

test("embeddings are those of sentence-transformers, alone and in any batch", async () => {
  const expected = (await outputsOf("bert")).get("embeddings").toArray();
  assertNear(await embed(embedder, texts), expected, 1e-5);
  for (const [i, text] of texts.entries()) assertNear(await embed(embedder, [text]), [expected[i]], 1e-5);
});

test("each mode of pooling leaves padding out, and they are joined in order", async () => {
  const pooling_mode = ["lasttoken", "max", "cls", "mean_sqrt_len_tokens", "weightedmean"];
  const files = { "modules.json": stages("Transformer", "Pooling"), "1_Pooling/config.json": { pooling_mode } };
  const expected = (await outputsOf("bert"))
    .get("output")
    .toArray()
    .map((rows, i) => {
      const n = lengths[i];
      const x = tensor(rows.slice(0, n));
      const weighted = x
        .mul(tensor(Array.from({ length: n }, (_, at) => [at + 1])))
        .sum(0)
        .div((n * (n + 1)) / 2);
      return [
        rows[n - 1],
        x.max(0).toArray(),
        rows[0],
        x.sum(0).div(Math.sqrt(n)).toArray(),
        weighted.toArray(),
      ].flat();
    });
  assertNear(await embed(await serve(embedding, "bert", files), texts), expected, 1e-4);
});

test("a default prompt and a shorter vector are followed, and a stage that heed lacks is named", async () => {
  const settings = { prompts: { query: "A " }, default_prompt_name: "query", truncate_dim: 3 };
  const prompted = await serve(embedding, "bert", { "config_sentence_transformers.json": settings });
  assertNear(await embed(prompted, ["dog."]), [(await embed(embedder, ["A dog."]))[0].slice(0, 3)], 1e-6);
  await rejects(serve(embedding, "bert", { "modules.json": stages("Transformer", "LSTM") }), /stage 2 is .*LSTM/);
  await rejects(serve(embedding, "bert", { "2_Dense/config.json": { use_residual: true } }), /use_residual/);
});

test("a text that is too long is an error with both lengths, unless it may be cut", async () => {
  const long = "the ".repeat(40);
  await rejects(embedder.embed(["a", long], {}), /text 2 has 42 tokens, and the model reads 32/);
  assert.equal(await embed(embedder, [long], { truncate: true }), await embed(embedder, ["the ".repeat(30)]));
  await rejects(embedder.embed(["a".repeat(1e7 + 1)], { truncate: true }), /text 1 has more than 10000000 characters/);
  const classifier = await serve(classifying, "bert-classifier");
  await rejects(classifier.classify([[long, long]], {}), /text 1 has 83 tokens, and the model reads 64/);
  assert.is((await classifier.classify([[long, long]], { truncate: true }))[0].length, 3);
});

test("input that spells a special token stays text", async () => {
  assertNear(await embed(embedder, ["a [SEP] dog"]), await embed(embedder, ["a [ sep ] dog"]), 1e-6);
});

test("texts and pairs get transformers' probabilities, best first, and a lone logit its sigmoid", async () => {
  for (const name of ["bert-classifier", "distilbert", "bart-classifier", "xlm-roberta"]) {
    const { labels } = (await loadPretrained(folderOf(name))).model;
    const logits = (await outputsOf(name)).get("output");
    const expected = (labels.length > 1 ? logits.softmax() : logits.sigmoid()).toArray();
    const lists = await (await serve(classifying, name)).classify(expectedOf(name).texts, {});
    for (const [i, list] of lists.entries()) {
      const scores = list.map(({ score }) => score);
      assertNear(
        scores,
        list.map(({ label }) => expected[i][labels.indexOf(label)]),
        1e-5,
      );
      assert.equal([scores.length, scores], [labels.length, scores.toSorted((a, b) => b - a)]);
    }
  }
});

test("a checkpoint with no head for the task is an error", async () => {
  for (const name of ["bert", "bert-masked", "gpt2"])
    await rejects(serve(classifying, name), /no head that classifies/);
  await rejects((await serve(classifying, "bert-tagger")).classify(["a"], {}), /labels tokens.*call tag/);
  await rejects((await serve(classifying, "distilbert")).tag(["a"], {}), /call classify/);
  await rejects(serve(embedding, "t5"), /encoder-decoder/);
});

test("entities follow the labels of their words' first tokens", () => {
  const text = "Ann Smithson Bo of 北京市";
  const tokens = [
    ["B-PER", 0, 3, 0.5],
    ["I-PER", 4, 9, 1],
    ["B-LOC", 9, 12, 0.1],
    ["B-PER", 13, 15, 1],
    ["O", 16, 18, 1],
    ["I-LOC", 19, 20, 1],
    ["E-LOC", 20, 21, 1],
    ["I-LOC", 21, 22, 1],
  ].map(([label, start, end, score]) => ({ label, score, span: [start, end] }));
  assert.equal(
    entitiesOf(text, tokens).map(({ label, text, score }) => `${label} ${text} ${score}`),
    ["PER Ann Smithson 0.75", "PER Bo 1", "LOC 北京 1", "LOC 市 1"],
  );
});

test("windows fit the model, and speak for every token once", () => {
  for (let n = 0; n < 60; n++) {
    const inner = Array.from({ length: n }, (_, i) => i);
    const offsets = [[0, 0], ...inner.map((i) => [i, i + 1]), [0, 0]];
    const windows = windowsOf({ ids: [-1, ...inner, -2], words: [null, ...inner, null], offsets }, 20);
    assert.ok(windows.every(({ ids }) => ids.length === Math.min(n + 2, 20) && ids[0] === -1 && ids.at(-1) === -2));
    const spoken = windows.flatMap(({ ids, first, spans }) => spans.map(([start], i) => [start, ids[first + i]]));
    assert.equal(
      spoken,
      inner.map((i) => [i, i]),
    );
  }
});

test("tags are the model's, fit String.slice after an emoji, and reach the end of a long text", async () => {
  const tagger = await serve(classifying, "bert-tagger");
  const [logits] = (await outputsOf("bert-tagger")).get("output").softmax().toArray();
  const labels = ["O", "PER", "PER", "LOC", "LOC"];
  const long = "🙂👩 The old dog runs. ".repeat(30);
  const [[first], entities, none] = await tagger.tag([texts[0], long, ""], {});
  const best = logits.slice(1).map((row) => labels[row.indexOf(Math.max(...row))]);
  assert.equal([first.label, none], [best.find((label) => label !== "O"), []]);
  assert.ok(entities.at(-1).end > long.length - 30);
  for (const { text, start, end } of entities) {
    assert.is(long.slice(start, end), text);
    assert.match(text, /^((🙂👩|The|old|dog|runs|\.) ?)+$/u);
  }
});

test.run();
