// A worker runs the compiled JavaScript, so these tests use the package as it is built.
import { rejects } from "node:assert/strict";
import { AsyncTranslator, Classifier, Embedder, TextGenerator } from "heed/tasks";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { startHub } from "../pretrained/hub-server.js";
import { scratch } from "../text/helpers.js";
import { folderOf } from "./helpers.js";

const open = (task, name) => task.load(folderOf(name), { threads: 1 });

test("each task answers from its thread, and a bad text fails only its own call", async () => {
  const tasks = await Promise.all([
    open(Embedder, "bert"),
    open(Classifier, "distilbert"),
    open(AsyncTranslator, "t5"),
  ]);
  const [embedder, classifier, translator] = tasks;
  const [[vector], [labels], lines] = await Promise.all([
    embedder.embed(["A dog."]),
    classifier.classify([["A dog.", "A fox."]]),
    translator.translate(["", "-----"], { to: "de" }),
    rejects(embedder.embed(["the ".repeat(99)]), { name: "RangeError", message: /text 1 has 101 tokens/ }),
    rejects(embedder.embed(["A dog."], { normalize: true }), /unknown option "normalize"/),
    rejects(classifier.classify([["A dog."]]), /not text or a pair of texts/),
  ]);
  assert.equal(
    [vector.constructor, vector.buffer.byteLength, labels.length, lines],
    [Float32Array, 32, 2, ["", "-----"]],
  );
  await Promise.all(tasks.map((task) => task.close()));
});

test("a stream gives the text in pieces, and can be left or aborted", async () => {
  const generator = await open(TextGenerator, "qwen2");
  const cut = [];
  const options = { maxTokens: 40, minTokens: 40, onLimit: (index) => cut.push(index) };
  const pieces = [];
  for await (const piece of generator.stream("A dog", options)) pieces.push(piece);
  assert.equal([[pieces.join("")], cut], [await generator.generate(["A dog"], options), [0, 0]]);
  assert.ok(pieces.length > 1);

  for await (const _ of generator.stream("A dog", options)) break;
  const controller = new AbortController();
  await rejects(async () => {
    for await (const _ of generator.stream("A dog", { ...options, signal: controller.signal })) controller.abort();
  }, /aborted/);
  await rejects(generator.stream(7).next(), /prompt 1 is 7/);
  await generator.close();
  assert.is(cut.length, 2);
});

test("a revision is downloaded with its progress told, and a callback that throws stops the loading", async () => {
  const hub = await startHub();
  hub.publish("a/bert", folderOf("bert"), "v1");
  for (const name of Object.keys(process.env)) if (name.startsWith("HF_")) delete process.env[name];
  Object.assign(process.env, { HF_ENDPOINT: hub.url, HF_HUB_CACHE: scratch });
  try {
    const load = (onProgress) => Embedder.load("a/bert", { revision: "v1", threads: 1, onProgress });
    await rejects(
      load(() => assert.unreachable("no more")),
      /no more/,
    );
    let last = {};
    const embedder = await load((progress) => (last = progress));
    assert.ok(last.total > 0 && last.done === last.total);
    assert.is((await embedder.embed(["A dog."]))[0].length, 8);
    await embedder.close();
  } finally {
    hub.close();
  }
});

test.run();
