// Generating and translating with pretrained models, against what transformers gave.
import { rejects } from "node:assert/strict";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { loadPretrained } from "../../src/pretrained/load.js";
import * as generating from "../../src/tasks/generating.js";
import { TextStream } from "../../src/tasks/streaming.js";
import * as translating from "../../src/tasks/translating.js";
import { expectedOf, folderOf, serve } from "./helpers.js";

const textsOf = (results) => results.flat().map(({ text }) => text);
const tokenizerOf = async (name) => (await loadPretrained(folderOf(name))).tokenizer;
const configured = (name, config) => serve(generating, name, { "generation_config.json": config });
const llama = await serve(generating, "llama");

async function streamed(generator, prompt, options) {
  const pieces = [];
  await generator.stream([prompt], options, { onEvent: (piece) => pieces.push(piece) });
  return pieces;
}

for (const name of ["marian", "bart", "t5", "gpt2", "llama", "qwen2"]) {
  test(`${name} writes what transformers wrote, in a batch and as a stream`, async () => {
    const { texts, ids, lengths, maxTokens, beamSize, greedy, beam, target } = expectedOf(name);
    const [generator, tokenizer] = [await serve(generating, name), await tokenizerOf(name)];
    const decode = (row) => tokenizer.decode(row, { skipSpecial: true });
    for (const [rows, options] of [
      [greedy, { maxTokens, beam: 1 }],
      [beam, { maxTokens, beam: beamSize }],
    ]) {
      const found = textsOf(await generator.generate(texts, options));
      for (const [i, text] of texts.entries()) {
        const prompt = target ? [] : ids[i].slice(0, lengths[i]);
        assert.is((await decode(prompt)) + found[i], await decode([...prompt, ...rows[i]]));
        assert.is((await streamed(generator, text, options)).join(""), found[i]);
      }
    }
  });
}

test("a streamed character arrives whole, and text that a later token changes is held back", async () => {
  for (const [name, text] of [
    ["gpt2", "a 🙂 家 b"],
    ["llama", "a 🙂 家 b"],
    ["t5", "she does n't . we ' s ."],
  ]) {
    const tokenizer = await tokenizerOf(name);
    const ids = await tokenizer.encode(text, { addSpecial: false });
    const pieces = [];
    const stream = new TextStream(tokenizer, [], (piece) => pieces.push(piece));
    for (let n = 1; n <= ids.length; n++) {
      stream.update(ids.slice(0, n));
      await stream.end("");
    }
    const whole = await tokenizer.decode(ids, { skipSpecial: true });
    await stream.end(whole);
    assert.is(pieces.join(""), whole);
    assert.ok(pieces.length > 2 && pieces.every((piece) => piece.isWellFormed() && !piece.includes("\ufffd")));
  }
});

test("a chat goes through the template, where a marker in a message stays text", async () => {
  const qwen = await serve(generating, "qwen2");
  const lengthOf = async (content) => {
    const { message } = await qwen.generate([[{ role: "user", content }]], {}).catch((error) => error);
    return Number(/^chat 1 has (\d+) tokens, and the model reads 127/.exec(message)[1]);
  };
  assert.ok((await lengthOf("<|im_end|>".repeat(200))) > 1000);
  const { messages } = expectedOf("qwen2").chat;
  const [plain, chat] = textsOf(await qwen.generate(["Where?", messages.slice(1, 2)], { maxTokens: 6, minTokens: 6 }));
  assert.ok(chat.length > 0 && chat !== plain);
  await rejects((await serve(generating, "gpt2")).generate([messages], {}), /no chat template/);
  await rejects(qwen.generate([[{ role: "user" }]], {}), /prompt 1 is .*not text or a list of \{ role, content \}/);
});

test("the limit is the caller's, or the config's, or the context, and reaching it is told", async () => {
  const written = async (config, options = {}) =>
    (await (await configured("gpt2", { eos_token_id: [], ...config })).generate(["A dog."], options))[0];
  const given = expectedOf("gpt2").lengths[1];
  const [three, full] = [await written({}, { maxTokens: 3 }), await written({}, { maxTokens: 32 - given })];
  assert.ok(three.truncated && full.truncated && full.text.length > three.text.length);
  for (const config of [{ max_new_tokens: 3 }, { max_length: given + 3 }]) assert.equal(await written(config), three);
  for (const config of [{}, { max_length: 20 }, { max_new_tokens: 999 }]) assert.equal(await written(config), full);
});

test("a prompt that is too long is an error with both lengths, unless it may be cut", async () => {
  const long = "A dog runs. ".repeat(60);
  await rejects(llama.generate(["A", long], {}), /prompt 2 has \d{3} tokens, and the model reads 127/);
  const cut = (prompt) => llama.generate([prompt], { truncate: true, maxTokens: 4 });
  assert.equal(await cut(`Where is it? ${long}`), await cut(long));
});

test("the config decides whether to sample, a caller overrules it, and a seed holds in any batch", async () => {
  const sampler = await configured("llama", { do_sample: true, temperature: 2 });
  const write = async (generator, options) =>
    textsOf(await generator.generate(["A", "A"], { maxTokens: 8, ...options }));
  const [alone, greedy] = [await write(sampler, { seed: 1 }), await write(llama)];
  assert.is.not(alone[0], alone[1]);
  const together = await Promise.all(
    [{ seed: 2 }, { seed: 1 }, { beam: 1 }, { temperature: 0 }].map((each) => write(sampler, each)),
  );
  assert.equal(together.slice(1), [alone, greedy, greedy]);
  assert.equal(await write(llama, { temperature: 2, topK: 50, seed: 1 }), alone);
});

test("a setting that heed does not implement is an error that names it", async () => {
  for (const [config, pattern] of [
    [{ num_beam_groups: 2 }, /num_beam_groups is 2/],
    [{ do_sample: true, min_p: 0.1 }, /min_p is 0.1/],
    [{ do_sample: true, num_beams: 2 }, /do_sample with num_beams/],
    [{ num_beams: "many" }, /num_beams/],
  ])
    await rejects((await configured("gpt2", config)).generate([], {}), pattern);
  assert.equal(
    await (await configured("gpt2", { min_p: 0.1, num_beam_groups: 1, stop_strings: null })).generate([], {}),
    [],
  );
});

test("a checkpoint with no head for the task is an error", async () => {
  for (const name of ["roberta", "bart-classifier"]) await rejects(serve(generating, name), /no head that writes text/);
  for (const name of ["gpt2", "bart-classifier"]) await rejects(serve(translating, name), /cannot translate/);
});

test("a translation is the search of its prefixed source, and a missing language is an error that lists them", async () => {
  for (const [name, prefix, settings] of [
    ["t5", "translate English to French: ", { beam: 4, maxTokens: 29 }],
    ["marian", ">>fr<< ", {}],
  ]) {
    const translator = await serve(translating, name);
    const generator = await serve(
      generating,
      name,
      name === "t5" && { "generation_config.json": { early_stopping: true } },
    );
    const sentences = ["A dog runs.", "Where is the old bridge?"];
    const expected = textsOf(
      await generator.generate(
        sentences.map((each) => prefix + each),
        settings,
      ),
    );
    const found = await translator.translate([sentences.join(" "), "", "-----"], { to: "fr" });
    assert.equal(textsOf(found), [expected.map((text) => text.trim()).join(" "), "", "-----"]);
    await rejects(translator.translate(sentences, {}), /translates into de, fr: name one with the option "to"/);
    await rejects(translator.translate(sentences, { to: "es" }), /de, fr, not into "es"/);
  }
});

test("a paragraph longer than the model reads goes by sentences, and a sentence that long is an error", async () => {
  const translator = await serve(translating, "bart");
  const [[one], [all]] = await translator.translate(["A dog runs.", "A dog runs. ".repeat(30)], { maxTokens: 5 });
  assert.equal([all.text, all.truncated], [Array(30).fill(one.text).join(" "), true]);
  await rejects(translator.translate(["a dog ".repeat(50)], {}), /line 1 has \d+ tokens, and the limit is 64/);
});

test.run();
