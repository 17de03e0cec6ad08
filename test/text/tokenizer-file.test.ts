import { deepEqual, equal, rejects } from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Tokenizer as HuggingFaceTokenizer } from "@huggingface/tokenizers";
import fc from "fast-check";
import { test } from "uvu";
import { Tokenizer } from "../../src/text/tokenizer.js";
import { awkwardCorpus, awkwardLine, scratch, writeScratch } from "./helpers.js";

/** A file as models already on disk have it, written out here so that a change to the format cannot go unnoticed. */
function storedFile() {
  const bytes = Array.from({ length: 256 }, (_, byte) => `<0x${Buffer.of(byte).toString("hex").toUpperCase()}>`);
  const tokens = ["<pad>", "<s>", "</s>", ...bytes, "▁", "a", "b", "ab", "▁ab"];
  const replace = (text: string, content: string): object => ({ type: "Replace", pattern: { String: text }, content });
  return {
    version: "1.0",
    truncation: null,
    padding: null,
    added_tokens: [] as object[],
    normalizer: {
      type: "Sequence",
      normalizers: [{ type: "NFC" }, replace("▁", "\u2000"), replace(" ", "▁"), { type: "Prepend", prepend: "▁" }],
    },
    pre_tokenizer: { type: "Split", pattern: { Regex: "▁[^▁]*" }, behavior: "Isolated", invert: false },
    post_processor: null,
    decoder: {
      type: "Sequence",
      decoders: [
        replace("▁", " "),
        { type: "ByteFallback" },
        { type: "Fuse" },
        replace("\u2000", "▁"),
        { type: "Strip", content: " ", start: 1, stop: 0 },
      ],
    },
    model: {
      type: "BPE",
      dropout: null,
      unk_token: null,
      continuing_subword_prefix: null,
      end_of_word_suffix: null,
      fuse_unk: false,
      byte_fallback: true,
      ignore_merges: false,
      vocab: Object.fromEntries(tokens.map((token, id) => [token, id])),
      merges: [
        ["a", "b"],
        ["▁", "ab"],
      ],
    },
  };
}

const path = join(scratch, "tokenizer.json");

test("the stored format is read and written unchanged", async () => {
  const tokenizer = await Tokenizer.load(writeScratch("stored.json", JSON.stringify(storedFile())));
  deepEqual(tokenizer.encode("ab bab!"), [263, 259, 261, 262, 3 + 0x21]);
  await tokenizer.save(path);
  deepEqual(JSON.parse(readFileSync(path, "utf8")), storedFile());
});

test("heed and Hugging Face read a saved file and give the same ids", async () => {
  for (const corpus of [awkwardCorpus, ["a plain corpus"]]) {
    const trained = Tokenizer.train(corpus, { vocab: 2000 });
    await trained.save(path);
    const loaded = await Tokenizer.load(path);
    const peer = new HuggingFaceTokenizer(JSON.parse(readFileSync(path, "utf8")), {});
    equal(loaded.size, trained.size);
    fc.assert(
      fc.property(awkwardLine, (line) => {
        const ids = trained.encode(line);
        deepEqual(loaded.encode(line), ids);
        deepEqual(peer.encode(line).ids, ids);
        // Hugging Face's JavaScript decoder drops a U+FEFF that opens a run of bytes.
        if (line === "" || line.includes("\ufeff")) return;
        equal(peer.decode(ids, { clean_up_tokenization_spaces: false }), line.normalize("NFC"));
      }),
      { numRuns: 1000 },
    );
  }
});

const FAULTS: [string, (file: ReturnType<typeof storedFile>) => unknown, string][] = [
  ["added tokens", (file) => file.added_tokens.push({ id: 1, content: "<s>" }), "added_tokens: heed implements only"],
  ["another normalizer", (file) => file.normalizer.normalizers.shift(), "normalizer: heed implements only"],
  ["BPE dropout", (file) => Object.assign(file.model, { dropout: 0.1 }), "model.dropout: heed implements only null"],
  ["an unknown setting", (file) => Object.assign(file.model, { novel: true }), "novel"],
  ["no vocabulary", (file) => Object.assign(file.model, { vocab: null }), "model.vocab: expected an object"],
  ["a repeated id", (file) => Object.assign(file.model.vocab, { b: 260 }), "no token has id 261"],
  ["moved special ids", (file) => Object.assign(file.model.vocab, { "<s>": 2, "</s>": 1 }), 'token 1 must be "<s>"'],
  ["a lost merge", (file) => file.model.merges.pop(), "1 merges for 2 tokens"],
  ["merges out of order", (file) => file.model.merges.reverse(), "merge 0.* must make token 262"],
  ["a merge of unknown tokens", (file) => file.model.merges.splice(1, 1, ["▁a", "b"]), "merge 1.* two earlier tokens"],
  ["no word start", ({ model }) => Object.assign(model.vocab, { "▁": undefined, c: 259 }), 'the token "▁" is missing'],
  [
    "a merge of a byte token",
    ({ model }) => Object.assign(model.vocab, { "a<0x41>": 264 }) && model.merges.push(["a", "<0x41>"]),
    "merge 2.* special or byte token",
  ],
];

for (const [fault, damage, message] of FAULTS) {
  test(`a file with ${fault} is refused by name`, async () => {
    const file = storedFile();
    damage(file);
    await rejects(Tokenizer.load(writeScratch("bad.json", JSON.stringify(file))), new RegExp(`bad.json: .*${message}`));
  });
}

test("a cut-off file, a missing file and a place that cannot be written are named", async () => {
  await rejects(Tokenizer.load(writeScratch("cut.json", '{"version": "1.')), /cut\.json: .*not valid JSON/);
  await rejects(Tokenizer.load(join(scratch, "absent.json")), /absent\.json: no such file/);
  await rejects(Tokenizer.train([], { vocab: 300 }).save(join(scratch, "absent", "t.json")), /t\.json: no such file/);
});

test.run();
