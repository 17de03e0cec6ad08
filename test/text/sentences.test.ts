import { test } from "uvu";
import * as assert from "uvu/assert";
import { hasWords, isBlank, joinSentences, splitSentences, surveyLines } from "../../src/text/sentences.js";

test("a line is cut where its sentences end, and nowhere else", () => {
  for (const marked of [
    "The sun rises. |Birds sing. |We get up.",
    "the sun rises . |birds sing ! |we get up",
    "the sun rises. |birds sing.",
    "The sun rises. |birds sing! |iPhones ring. |https://example.com",
    'He said "Go." |She went! |Did she? |(Yes.) |2 came back.',
    '"Stop!" he said. |"Why?", she asked.',
    "Prof. Ray met Dr. J. R. Smith and Mrs. Lee at No. 5, e.g. The Hut.",
    "prof. ray met mr. j. smith",
    "Obst, z. B. Äpfel, gibt es am 3. Oktober bzw. im 19. Jahrhundert. |Das ist z.B. Unsinn.",
    "I am 25. |She is 30. |Nobody knows.",
    "The U.S. Army left the U.K. |It was 3.5 km etc. |They said no. |Bob agreed.",
    "1. Open example.com/a.B?c=1 now... and wait.",
    "太阳升起。|鸟儿唱歌！|「走吧。」|好",
    "Il dit : « Viens ! » |Elle vient. |¿Qué? |नमस्ते। |ठीक है।",
  ]) {
    const sentences = marked.split("|").map((sentence) => sentence.trim());
    const line = marked.replaceAll("|", "");
    assert.equal(splitSentences(line), sentences);
    assert.is(sentences.reduce(joinSentences), line);
  }
});

test("long lines of sentences, initials and marks are cut in linear time", () => {
  assert.is(splitSentences("Birds sing. ".repeat(50_000)).length, 50_000);
  for (const unit of ["A. ", ".", ".)", " "]) assert.is(splitSentences(unit.repeat(100_000)).length, 1);
});

test("marks, numbers and addresses are no words, and invisible characters are blank", () => {
  const wordless = [
    "-----",
    "* * *",
    "12:30",
    "😀",
    "https://example.com/a?b=c",
    "<www.example.com>",
    "me@example.com",
  ];
  assert.equal(wordless.filter(hasWords), []);
  assert.ok(["a", "漢", "see https://example.com", "@home", "Note: 1"].every(hasWords));
  assert.equal(["", "\u200b", " \ufeff\u00ad\u2060\t", "\u200b-"].map(isBlank), [true, true, true, false]);
});

test("a corpus counts as paragraphs or symbols only if they are more than strays", () => {
  const plain = Array(200).fill("A dog runs.");
  const survey = (...lines) => Object.values(surveyLines(lines));
  assert.equal(survey(...plain, "It runs. It sits.", "---", "", ""), [false, false]);
  assert.equal(survey("A dog runs.", "It runs. It sits."), [true, false]);
  assert.equal(survey("A dog runs.", "1 + 2"), [false, true]);
  assert.equal(survey(), [false, false]);
});

test.run();
