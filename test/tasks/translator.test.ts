import { test } from "uvu";
import * as assert from "uvu/assert";
import { getRngState, manualSeed, oneHot, zeros } from "../../src/index.js";
import { Translator } from "../../src/tasks/translate.js";
import { assertNear, leaked } from "../nn/helpers.js";
import { FIXTURE } from "../train/helpers.js";

const translator = await Translator.load(FIXTURE);
const LINES = ["forty-two", "seven", "ninety-nine", "thirty", "twelve"];
const EXPECTED = ["zweiundvierzig", "sieben", "neunundneunzig", "dreißig", "zwölf"];

test("a model of format 1 keeps giving the same translations", () => {
  assert.equal(translator.translate(LINES), EXPECTED);
  assert.equal(translator.translate(LINES, { beam: 1 }), EXPECTED);
});

test("blank lines keep their numbers, and space around a line changes nothing", () => {
  assert.equal(translator.translate(["", "  seven\t", " \t", "thirty ", ""]), ["", "sieben", "", "dreißig", ""]);
  assert.equal(translator.translate([]), []);
});

test("tabs, no-break spaces and runs of spaces read as one space", () => {
  const [plain, ...spaced] = translator.translate([" ", "\t", "\u00a0", "   "].map((space) => `forty${space}two`));
  assert.equal(spaced, [plain, plain, plain]);
});

test("lines come back in order when they fill several batches", () => {
  const many = (lines) => Array(8).fill(lines).flat();
  assert.equal(translator.translate(many(LINES), { beam: 100 }), many(EXPECTED));
});

test("unseen characters and a source longer than any in training translate alike alone and in a batch", () => {
  const lines = ["漢 😀 </s> __proto__", "seven ".repeat(70), "seven"];
  assert.equal(
    translator.translate(lines),
    lines.flatMap((line) => translator.translate([line])),
  );
});

test("a line break that the model spells does not become one", async () => {
  const spelling = await Translator.load(FIXTURE);
  const script = [...spelling.tokenizer.encode("a\nb\rc"), 2];
  spelling.model.step = () => oneHot(zeros([1], { dtype: "int32" }).add(script.shift()), spelling.tokenizer.size).log();
  assert.equal(spelling.translate(["seven"], { beam: 1 }), ["a b c"]);
});

/** The score of a translation, by teacher forcing. */
function scoreOf(line, ids, alpha) {
  const [source, labels] = [
    [...translator.tokenizer.encode(line), 2],
    [...ids, 2],
  ];
  const batch = {
    source,
    sourceOffsets: [0, source.length],
    target: [1, ...ids],
    targetOffsets: [0, labels.length],
    labels,
  };
  return -translator.model.loss(batch, { reduction: "sum" }).item() / ((5 + labels.length) / 6) ** alpha;
}

test("an n-best list starts with the translation, has no text twice, and falls in score", () => {
  const [blank, ...lists] = translator.nBest(["", ...LINES], 7);
  assert.equal(blank, [{ text: "", score: 0 }]);
  assert.equal(
    lists.map(([best]) => best.text),
    EXPECTED,
  );
  for (const list of lists) {
    assert.ok(list.length > 1 && list.length <= 7);
    assert.is(new Set(list.map(({ text }) => text)).size, list.length);
    assert.equal(
      list,
      list.toSorted((a, b) => b.score - a.score),
    );
  }
});

test("searched and sampled scores are the model's log-probability over the length penalty", () => {
  const expected = LINES.map((line, i) => scoreOf(line, translator.tokenizer.encode(EXPECTED[i]), 2));
  for (const options of [{}, { topK: 1 }, { topP: 0.01, temperature: 3 }]) {
    const lists = translator.nBest(LINES, 2, { ...options, lengthPenalty: 2 });
    assertNear(
      lists.map(([best]) => best.score),
      expected,
      1e-5,
    );
  }
});

test("a seed decides the samples, and leaves the generator as it was", () => {
  const before = getRngState();
  const drawn = (seed) => translator.translate(Array(9).fill("seven"), { temperature: 2, seed });
  assert.equal(drawn(1), drawn(1));
  assert.not.equal(drawn(1), drawn(2));
  assert.ok(new Set(drawn(1)).size > 1);
  assert.equal(getRngState(), before);
});

test("samples do not depend on how the lines are split into calls", () => {
  manualSeed(4);
  assert.equal(
    LINES.flatMap((line) => translator.translate([line], { temperature: 2 })),
    translator.translate(LINES, { temperature: 2, seed: 4 }),
  );
});

test("loading draws no random numbers, and translating leaves no memory live", async () => {
  const before = getRngState();
  await Translator.load(FIXTURE);
  assert.equal(getRngState(), before);
  translator.translate(LINES);
  assert.is(
    leaked(() => [translator.translate(LINES), translator.nBest(LINES, 2, { topK: 3 })]),
    0,
  );
});

test("bad input is named", () => {
  assert.throws(() => translator.translate("seven"), /expected an array of lines/);
  assert.throws(() => translator.translate(["seven", 7]), /line 2 is 7, not text/);
  assert.throws(() => translator.translate(["seven", "漢".repeat(2000)]), /line 2 has 6001 tokens/);
  assert.throws(() => translator.translate(["seven"], { beam: 0 }), /beam must be a whole number/);
  assert.throws(() => translator.translate(["seven"], { beam: 2, topK: 2 }), /beam does not go with/);
  assert.throws(() => translator.translate(["seven"], { topP: 2 }), /translate: topP must be/);
  assert.throws(() => translator.nBest(["seven"], 3, { beam: 2 }), /nBest: beam must be a whole number, 3 or more/);
  assert.throws(() => translator.translate(["seven"], { beam: 1e9 }), /translate: a beam holds at most 4096/);
  assert.throws(() => translator.nBest(["seven"], 1e9), /at most 1000/);
});

test.run();
