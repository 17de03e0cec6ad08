import { test } from "uvu";
import * as assert from "uvu/assert";
import { getRngState, oneHot, zeros } from "../../src/index.js";
import { Translator } from "../../src/translate/index.js";
import { leaked } from "../nn/helpers.js";
import { FIXTURE } from "./helpers.js";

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

test("loading draws no random numbers, and translating leaves no memory live", async () => {
  const before = getRngState();
  await Translator.load(FIXTURE);
  assert.equal(getRngState(), before);
  translator.translate(LINES);
  assert.is(
    leaked(() => translator.translate(LINES)),
    0,
  );
});

test("bad input is named", () => {
  assert.throws(() => translator.translate("seven"), /expected an array of lines/);
  assert.throws(() => translator.translate(["seven", 7]), /line 2 is 7, not text/);
  assert.throws(() => translator.translate(["seven", "漢".repeat(2000)]), /line 2 has 6001 tokens/);
  assert.throws(() => translator.translate(["seven"], { beam: 0 }), /beam must be a whole number/);
});

test.run();
