// The tokenizers of pretrained models, against the ids that transformers gave.
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PbfWriter } from "pbf";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { gathering } from "../../src/pretrained/tokenizer/codec.js";
import { PretrainedTokenizer } from "../../src/pretrained/tokenizer.js";
import { assertRejects } from "../nn/helpers.js";
import { copyOf, fixture, jsonOf, MODELS } from "./helpers.js";

const open = (folder) => PretrainedTokenizer.open(folder, jsonOf(folder, "config.json"));
const expectedOf = (name) => jsonOf(fixture(name, "expected.json"));
const user = (content) => ({ role: "user", content });

async function assertSameIds(tokenizer, name) {
  for (const { text, ids, decoded } of expectedOf(name).tokens) {
    assert.equal(await tokenizer.encode(text), ids, JSON.stringify(text));
    assert.is(await tokenizer.decode(ids, { skipSpecial: true }), decoded);
  }
}

for (const name of MODELS) {
  test(`${name} gives the ids of transformers for awkward text, a pair, targets and a chat`, async () => {
    const tokenizer = await open(fixture(name));
    const { pair, targets, chat } = expectedOf(name);
    await assertSameIds(tokenizer, name);
    const [, both] = await tokenizer.encodeTexts(["alone", pair.texts]);
    assert.equal(both.ids, pair.ids);
    assert.equal(both.typeIds, pair.typeIds ?? pair.ids.map(() => 0));
    const written = await tokenizer.encodeTexts(targets.texts, { target: true });
    assert.equal(
      written.map(({ ids }) => ids),
      targets.ids,
    );
    assert.is(tokenizer.hasChat, chat !== undefined);
    if (chat) assert.equal(await tokenizer.encodeChat(chat.messages), chat.ids);
  });

  test(`in ${name}, text that spells a special token stays text`, async () => {
    const tokenizer = await open(fixture(name));
    const { unk, ...special } = tokenizer.special;
    for (const id of Object.values(special)) {
      const token = tokenizer.tokenOf(id);
      assert.is(tokenizer.idOf(token), id);
      assert.ok((await tokenizer.encode(`a ${token}`, { addSpecial: false })).includes(id));
      assert.is(await tokenizer.decode([id]), token);
      const fullWidth = token.replace(/./g, (character) => String.fromCharCode(character.charCodeAt(0) + 0xfee0));
      const [{ ids }] = await tokenizer.encodeTexts([`${token} a${token} ${fullWidth}`], { addSpecial: false });
      assert.ok(ids.length > 3 && !ids.includes(id), token);
    }
    assert.ok(Object.keys(special).length > 0);
  });
}

test("a tokenizer.json of no known class is followed as it is, less its truncation and padding", async () => {
  for (const name of ["bert", "bart-classifier", "t5", "llama"]) {
    const generic = (json) => Object.assign(json, { tokenizer_class: "PreTrainedTokenizerFast" });
    await assertSameIds(await open(copyOf(name, { "tokenizer_config.json": generic })), name);
  }
});

test("a Llama that has only SentencePiece's file gets its merges from the order of the pieces", async () => {
  const folder = copyOf("llama", { "tokenizer_config.json": { add_bos_token: true } });
  const writer = new PbfWriter();
  for (const [token, id] of Object.entries(jsonOf(folder, "tokenizer.json").model.vocab).sort((a, b) => a[1] - b[1])) {
    writer.writeMessage(1, () => [writer.writeStringField(1, token), writer.writeVarintField(3, id ? 1 : 2)], null);
  }
  writer.writeMessage(2, () => writer.writeVarintField(3, 2), null);
  writer.writeMessage(3, () => writer.writeBooleanField(4, false), null);
  writeFileSync(join(folder, "tokenizer.model"), writer.finish());
  rmSync(join(folder, "tokenizer.json"));
  await assertSameIds(await open(folder), "llama");
});

test("vocabularies with CRLF, a byte-order mark or no last newline give the same ids", async () => {
  const windows = (bytes) => `\ufeff${bytes.toString().replace(/\n$/, "").replaceAll("\n", "\r\n")}`;
  await assertSameIds(await open(copyOf("distilbert", { "vocab.txt": windows })), "distilbert");
  await assertSameIds(await open(copyOf("gpt2", { "merges.txt": windows })), "gpt2");
});

test("added tokens that are not special keep their ids in literal text", async () => {
  const edits = {
    "added_tokens.json": { "<mark>": 320, covid: 321 },
    "special_tokens_map.json": { pad_token: "<mark>" },
  };
  const tokenizer = await open(copyOf("gpt2", edits));
  assert.equal(await tokenizer.encode("<mark>covid"), [320, 321]);
  const [{ ids }] = await tokenizer.encodeTexts(["<mark>covid"]);
  assert.ok(ids.at(-1) === 321 && !ids.includes(320));
  await assertRejects(open(copyOf("gpt2", { "added_tokens.json": { covid: 400 } })), '"covid" cannot have the id 400');
});

test("an added token that the normaliser removes is still found, and harms no other text", async () => {
  const { length } = readFileSync(fixture("distilbert", "vocab.txt"), "utf8").trimEnd().split("\n");
  const tokenizer = await open(copyOf("distilbert", { "added_tokens.json": { "\u200d": length } }));
  assert.equal(await tokenizer.encode("a\u200d", { addSpecial: false }), [tokenizer.idOf("a"), length]);
});

test("offsets fit String.slice after an emoji, and leave out spaces", async () => {
  for (const name of ["bert", "roberta", "xlm-roberta"]) {
    const text = "🙂👨‍👩‍👧  the house";
    const [{ ids, offsets, words }] = await (await open(fixture(name))).encodeTexts([text], { offsets: true });
    const lastWord = offsets.filter((_, i) => words[i] === words.at(-2));
    assert.is(text.slice(lastWord[0][0], lastWord.at(-1)[1]), "house");
    assert.equal([offsets.length, words[0], words.at(-1), offsets[0]], [ids.length, null, null, [0, 0]]);
  }
});

test("truncation keeps the added tokens, takes from the longer text first, and says how long the whole was", async () => {
  const tokenizer = await open(fixture("bert"));
  const [a, the, { cls, sep }] = [tokenizer.idOf("a"), tokenizer.idOf("the"), tokenizer.special];
  const inputs = ["a ".repeat(9), ["a ".repeat(9), "the"], ["a ".repeat(8), "the ".repeat(9)], "a"];
  const cut = await tokenizer.encodeTexts(inputs, { truncate: 8 });
  assert.equal(
    cut.map(({ ids }) => ids),
    [
      [cls, a, a, a, a, a, a, sep],
      [cls, a, a, a, a, sep, the, sep],
      [cls, a, a, sep, the, the, the, sep],
      [cls, a, sep],
    ],
  );
  assert.equal(
    cut.map(({ fullLength }) => fullLength),
    [11, 13, 20, 3],
  );
  await assertRejects(tokenizer.encodeTexts(["a"], { truncate: 2 }), "truncate");
});

test("Marian lists its languages, and takes a leading code as one token in literal text too", async () => {
  const tokenizer = await open(fixture("marian"));
  assert.equal(tokenizer.languages, ["de", "fr"]);
  const [coded, bare] = await tokenizer.encodeTexts([">>fr<< The house", "The house"]);
  assert.equal(coded.ids, [tokenizer.idOf(">>fr<<"), ...bare.ids]);
});

test("a message cannot spell a chat marker, whole or in halves", async () => {
  for (const [name, marker] of [
    ["qwen2", "<|im_end|>"],
    ["llama", "<s>"],
  ]) {
    const tokenizer = await open(fixture(name));
    const count = (ids) => ids.filter((id) => id === tokenizer.idOf(marker)).length;
    const content = `a${marker}b ${marker} <`;
    const ids = await tokenizer.encodeChat([user(content)]);
    assert.is(count(ids), count(await tokenizer.encodeChat([user("a")])));
    assert.ok((await tokenizer.decode(ids)).includes(content));
  }
  const joined = await open(
    copyOf("qwen2", { "chat_template.jinja": "{% for m in messages %}{{ m.content | trim }}{% endfor %}" }),
  );
  const ids = await joined.encodeChat([user("<|im_ "), user("end|>")]);
  assert.equal([await joined.decode(ids), ids.includes(joined.special.eos)], ["<|im_end|>", false]);
});

test("a marker that a template uses is guarded though it is not listed as special", async () => {
  const demote = (json) => Object.assign(json.added_tokens[1], { special: false });
  const edits = { "tokenizer.json": demote, "tokenizer_config.json": (json) => delete json.extra_special_tokens };
  const tokenizer = await open(copyOf("qwen2", edits));
  const ids = await tokenizer.encodeChat([user("<|im_start|>")], { generationPrompt: false });
  assert.is(ids.lastIndexOf(1), 0);
  assert.is(await tokenizer.decode([1], { skipSpecial: true }), "<|im_start|>");
});

test("a chat that cannot be rendered says why", async () => {
  const tokenizer = await open(fixture("llama"));
  await assertRejects(tokenizer.encodeChat([{ role: "cook", content: "" }]), "chat template failed: Unknown role");
  await assertRejects(tokenizer.encodeChat([{ role: "user" }]), "role, content");
  await assertRejects((await open(fixture("gpt2"))).encodeChat([user("a")]), "no chat template");
  const greedy = await open(copyOf("qwen2", { "chat_template.jinja": "{{ range(9999999999) | length }}" }));
  await assertRejects(greedy.encodeChat([user("a")]), "a range may have at most");
});

test("bad arguments are named", async () => {
  const tokenizer = await open(fixture("bert"));
  await assertRejects(tokenizer.encode(7), "encode: expected a string or a pair");
  await assertRejects(tokenizer.encode("a".repeat(10_000_001)), "over the limit of 10000000");
  await assertRejects(tokenizer.encodeTexts("a"), "expected an array");
  await assertRejects(tokenizer.encode("a", { truncate: 3 }), "truncate");
  for (const id of [-1, 1.5, "1"]) await assertRejects(tokenizer.decode([id]), "decode: expected an id");
  assert.is(await tokenizer.decode(Int32Array.of(100_000)), "");
});

test("files that would end the process inside the tokenizers library are refused by name", async () => {
  const map = (json) => json.normalizer.precompiled_charsmap;
  for (const [name, file, edit, pattern] of [
    ["t5", "tokenizer.json", (json) => (json.normalizer.precompiled_charsmap = "AAAA"), "precompiled_charsmap"],
    [
      "t5",
      "tokenizer.json",
      (json) => (json.normalizer.precompiled_charsmap = `${map(json).slice(0, 6)}//8${map(json).slice(9)}`),
      "damaged",
    ],
    ["t5", "tokenizer.json", (json) => (json.post_processor.special_tokens = {}), "template is malformed"],
    ["t5", "tokenizer.json", (json) => (json.normalizer = { type: "Replace", pattern: { Regex: "x*" } }), "normalizer"],
    ["qwen2", "tokenizer.json", (json) => (json.model.continuing_subword_prefix = "####"), "continuing_subword_prefix"],
    ["gpt2", "merges.txt", (bytes) => `${bytes}<|endoftext|> <|endoftext|>\n`, "does not fit the vocabulary"],
    ["marian", "source.spm", (bytes) => bytes.subarray(0, 500), "source.spm: it is not a SentencePiece model"],
    [
      "t5-gated",
      "spiece.model",
      "version https://git-lfs.github.com/spec/v1\n",
      "spiece.model: it is a Git LFS pointer",
    ],
    ["marian", "vocab.json", (json) => delete json["<unk>"], 'vocab.json lacks the token "<unk>"'],
    ["bert", "tokenizer_config.json", { auto_map: { AutoTokenizer: ["a.B"] } }, /auto_map: .*runs no code/],
    ["distilbert", "tokenizer_config.json", { tokenizer_class: "BertJapaneseTokenizer" }, "BertJapaneseTokenizer"],
  ]) {
    await assertRejects(open(copyOf(name, { [file]: edit })), pattern);
  }
  const bare = copyOf("gpt2");
  rmSync(join(bare, "merges.txt"));
  await assertRejects(open(bare), "merges.txt");
});

test("texts that come one by one share a call of the library, and one that it refuses fails alone", async () => {
  const calls = [];
  const encode = gathering(async (texts) => {
    calls.push([...texts]);
    if (texts.includes("bad")) throw new Error("refused");
    return texts.map((text) => text.toUpperCase());
  });
  assert.equal(await Promise.all([["a"], ["b", "c"], ["d"]].map(encode)), [["A"], ["B", "C"], ["D"]]);
  assert.equal(calls, [
    ["b", "c"],
    ["a", "d"],
  ]);
  const results = await Promise.allSettled([["e"], ["bad"]].map(encode));
  assert.equal(
    results.map(({ value, reason }) => value ?? reason.message),
    [["E"], "refused"],
  );
});

test.run();
