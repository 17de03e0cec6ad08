import { deepEqual, equal, ok, throws } from "node:assert/strict";
import { join } from "node:path";
import fc from "fast-check";
import { test } from "uvu";
import { inKnownCase } from "../../src/text/casing.js";
import { SPECIAL_IDS, Tokenizer } from "../../src/text/index.js";
import { awkwardCorpus, awkwardLine, scratch } from "./helpers.js";

const RESERVED = 259;
const plain = Tokenizer.train(["the cat sat", "the hat"], { vocab: 1000 });
const awkward = Tokenizer.train(awkwardCorpus, { vocab: 2000 });

const pieces = (tokenizer: Tokenizer, text: string): string[] =>
  tokenizer.encode(text).map((id) => tokenizer.token(id));
const tokensOf = (tokenizer: Tokenizer): string[] =>
  Array.from({ length: tokenizer.size }, (_, id) => tokenizer.token(id));

/** BPE by its definition: count every pair afresh before each merge. Returns the tokens and the words' pieces. */
function slowBpe(words: string[], alphabet: string[], size: number): { tokens: string[]; pieces: string[] } {
  const tokens = [...alphabet];
  const spelled = words.map((word) => [...`▁${word}`]);
  while (tokens.length < size) {
    const pairs = spelled.flatMap((word) => word.slice(1).map((right, i) => [word[i], right]));
    if (pairs.length === 0) break;
    const count = ([left, right]: string[]): number => pairs.filter(([l, r]) => l === left && r === right).length;
    const byId = (a: string, b: string): number => tokens.indexOf(a) - tokens.indexOf(b);
    const [left, right] = pairs.toSorted((a, b) => count(b) - count(a) || byId(a[0], b[0]) || byId(a[1], b[1]))[0];
    tokens.push(left + right);
    for (const word of spelled) {
      for (let i = 0; i < word.length; i++)
        if (word[i] === left && word[i + 1] === right) word.splice(i, 2, left + right);
    }
  }
  return { tokens, pieces: spelled.flat() };
}

test("training and encoding agree with the definition of BPE", () => {
  const word = fc.string({ unit: fc.constantFrom("a", "b", "c"), minLength: 1, maxLength: 9 });
  fc.assert(
    fc.property(fc.array(word, { minLength: 1 }), fc.integer({ min: 4, max: 30 }), (words, size) => {
      const tokenizer = Tokenizer.train(words, { vocab: RESERVED + size });
      const tokens = tokensOf(tokenizer).slice(RESERVED);
      const alphabet = tokens.filter((token) => token.length === 1);
      deepEqual({ tokens, pieces: pieces(tokenizer, words.join(" ")) }, slowBpe(words, alphabet, size));
    }),
  );
});

test("any text survives encode and decode up to NFC, and gives no special id", () => {
  for (const tokenizer of [plain, awkward, Tokenizer.train([], { vocab: RESERVED + 1 })]) {
    fc.assert(
      fc.property(fc.oneof(awkwardLine, fc.string({ unit: "binary" })), (line) => {
        const ids = tokenizer.encode(line);
        equal(tokenizer.decode(ids), line.normalize("NFC"));
        ok(ids.every((id) => id > SPECIAL_IDS.eos));
      }),
      { numRuns: 500 },
    );
  }
});

test("a tokenizer learned from any text gives that text back, and the same ids once saved and loaded", async () => {
  const lines = fc.array(fc.oneof(awkwardLine, fc.string({ unit: "binary" }), fc.string({ unit: "grapheme" })));
  const path = join(scratch, "tokenizer.json");
  const property = fc.asyncProperty(lines, fc.integer({ min: 1, max: 150 }), async (corpus, size) => {
    const trained = Tokenizer.train(corpus, { vocab: RESERVED + size });
    await trained.save(path);
    const loaded = await Tokenizer.load(path);
    for (const line of [...corpus, corpus.join("")]) {
      deepEqual(loaded.encode(line), trained.encode(line));
      equal(loaded.decode(trained.encode(line)), line.normalize("NFC"));
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test("spaces become word starts, and unseen characters become bytes", () => {
  deepEqual(pieces(plain, " the  ä"), ["▁", "▁the", "▁", "▁", "<0xC3>", "<0xA4>"]);
  deepEqual(plain.encode(""), []);
});

test("no learned token is spelled like a special or byte token", () => {
  const tokens = tokensOf(awkward);
  equal(new Set(tokens).size, tokens.length);
  ok(!tokens.includes("<0xff>"));
  ok(tokens.includes("__proto__"));
});

test("punctuation is learned apart from words, but for their hyphens and apostrophes", () => {
  const line = "(A bike), a bike... it's a t-shirt. 猫。";
  const found = pieces(Tokenizer.train([line], { vocab: 1000 }), line);
  equal(found.join(" "), "▁( A ▁bike ), ▁a ▁bike ... ▁it's ▁a ▁t-shirt . ▁猫 。");
});

test("a line is read in the case that was learned only if it is plainly in another", () => {
  const read = (learned: string[], line: string): string => {
    const tokenizer = Tokenizer.train(learned, { vocab: 1000 });
    return inKnownCase(tokenizer, line);
  };
  const cased = ["A man is riding a bike in the USA.", "Bo and the baker sit in Paris."];
  equal(read(cased, "A MAN IS RIDING A BIKE."), "A man is riding a bike.");
  equal(read(cased, "A Man Is Riding In Paris."), "A man is riding in Paris.");
  equal(read(cased, "A BIKE IN THE USA"), "A bike in the USA");
  const named = "A man is riding a bike in Paris and the baker is Bo Baker.";
  for (const line of [named, "Bo Baker"]) equal(read(cased, line), line);
  equal(read(["a man is riding a bike"], "A man is riding a bike"), "a man is riding a bike");
  equal(read(["A MAN IS RIDING", "a man is riding"], "A MAN IS RIDING"), "A MAN IS RIDING");
});

test("the order of the lines does not change the vocabulary", () => {
  deepEqual(tokensOf(Tokenizer.train(awkwardCorpus.toReversed().values(), { vocab: 2000 })), tokensOf(awkward));
});

test("when the characters do not all fit, the rare ones fall back to bytes", () => {
  const tokenizer = Tokenizer.train(["xbbbaaaa"], { vocab: RESERVED + 3 });
  equal(tokenizer.size, RESERVED + 3);
  deepEqual(pieces(tokenizer, "abx"), ["▁", "a", "b", "<0x78>"]);
});

test("a very long word gives tokens of bounded length", () => {
  const line = "ab".repeat(100_000);
  const tokenizer = Tokenizer.train([line], { vocab: 1000 });
  equal(Math.max(...tokensOf(tokenizer).map((token) => token.length)), 64);
  equal(tokenizer.decode(tokenizer.encode(line)), line);
});

test("changing the ids that encode returned does not affect the next call", () => {
  plain.encode("the").fill(0);
  deepEqual(pieces(plain, "the"), ["▁the"]);
});

test("decode drops special ids and marks a broken character", () => {
  const { pad, bos, eos } = SPECIAL_IDS;
  equal(plain.decode(Int32Array.of(bos, ...plain.encode("the cat"), eos, pad)), "the cat");
  equal(plain.decode(plain.encode("at€").slice(0, -1)), "at\ufffd");
});

test("half a surrogate pair is read as U+FFFD", () => {
  const tokenizer = Tokenizer.train(["a\ud83d"], { vocab: 1000 });
  deepEqual(pieces(tokenizer, "a\ud83d"), ["▁a\ufffd"]);
});

test("maxCharacters counts distinct words, and no line is read after it is reached", () => {
  const size = (lines, maxCharacters) => Tokenizer.train(lines, { vocab: 999, maxCharacters }).size;
  const lines = ["ab ab", "ab", "cd", "xyz"];
  deepEqual([size(lines, 4), size(lines, 7)], [size(["ab cd"], undefined), size(lines, undefined)]);
});

test("bad arguments are named", () => {
  for (const id of [-1, 1.5, plain.size]) throws(() => plain.decode([id]), new RegExp(`token id ${id} is not in`));
  throws(() => Tokenizer.train(["a"], { vocab: 259 }), /vocab must be a whole number, 260 or more, got 259/);
  throws(() => Tokenizer.train("corpus.txt", { vocab: 300 }), /a list of lines, not one string/);
  throws(() => Tokenizer.train([["a"]] as never, { vocab: 300 }), /a line must be a string/);
  throws(() => plain.encode(["a"] as never), /expected a string/);
});

test.run();
