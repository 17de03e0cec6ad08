// The expected lines and scores are those of sacreBLEU 2.6.0.

import { deepEqual, equal, ok, throws } from "node:assert/strict";
import { test } from "uvu";
import { type BleuOptions, bleu, formatBleu } from "../../src/text/bleu.js";
import { chrf } from "../../src/text/chrf.js";
import { SCORE_TOKENIZERS } from "../../src/text/score-tokenizers.js";

const hypotheses = [
  "The ferry leaves at 7.45, not at 8-9 o'clock.",
  "She paid $1,200 for the blue kayak (used).",
  "Rain again &amp; again...",
];
const references = [
  "The ferry departs at 7.45, not at 8-9 o'clock.",
  "She paid $1,200 for a used blue kayak.",
  "Rain, again & again...",
];

const line = (hypothesis: string, reference: string): string =>
  formatBleu(bleu([hypothesis], [reference], { tokenize: "none" }));

test("each tokenization gives sacreBLEU's score, and 13a is the default", () => {
  const cases: [BleuOptions, number][] = [
    [{}, 65.28341177228498],
    [{ tokenize: "char" }, 75.83346084113404],
    [{ tokenize: "none" }, 46.713797772820016],
  ];
  for (const [options, score] of cases) ok(Math.abs(bleu(hypotheses, references, options).score - score) < 1e-9);
  equal(
    formatBleu(bleu(hypotheses, references)),
    "BLEU = 65.28 87.5/69.0/57.7/52.2 (BP = 1.000 ratio = 1.032 hyp_len = 32 ref_len = 31)",
  );
});

test("13a keeps numbers and hyphenated words whole, and undoes entities", () => {
  deepEqual(
    SCORE_TOKENIZERS["13a"]("A well-fed 3-year-old's <skipped>1,5 kg, &quot;2.&amp;lt;"),
    `A well-fed 3 - year-old's 1,5 kg , " 2 . <`.split(" "),
  );
});

test("orders with no match are smoothed, a short output is penalised, and ties round to even", () => {
  equal(
    line("owls hunt mice at dusk", "owls sleep through the long day"),
    "BLEU = 8.75 20.0/12.5/8.3/6.2 (BP = 0.819 ratio = 0.833 hyp_len = 5 ref_len = 6)",
  );
});

test("a repeated word matches only as often as the reference has it", () => {
  equal(
    line("the the the the", "the cat saw the dog"),
    "BLEU = 14.79 50.0/16.7/12.5/12.5 (BP = 0.779 ratio = 0.800 hyp_len = 4 ref_len = 5)",
  );
});

test("whitespace is Python's", () => {
  equal(
    line("a\x85b\x1cc\xa0d\ufeffe f", "a b c d e f"),
    "BLEU = 34.98 80.0/50.0/33.3/25.0 (BP = 0.819 ratio = 0.833 hyp_len = 5 ref_len = 6)",
  );
});

test("empty, short and unrelated lines score zero", () => {
  equal(line("", ""), "BLEU = 0.00 0.0/0.0/0.0/0.0 (BP = 1.000 ratio = 0.000 hyp_len = 0 ref_len = 0)");
  equal(line("", "a"), "BLEU = 0.00 0.0/0.0/0.0/0.0 (BP = 0.000 ratio = 0.000 hyp_len = 0 ref_len = 1)");
  equal(line("a b", "a b"), "BLEU = 0.00 100.0/100.0/0.0/0.0 (BP = 1.000 ratio = 1.000 hyp_len = 2 ref_len = 2)");
  equal(line("a b c d e", "x y z w"), "BLEU = 0.00 0.0/0.0/0.0/0.0 (BP = 1.000 ratio = 1.250 hyp_len = 5 ref_len = 4)");
});

test("zh takes each Chinese character and mark, and is the default for a Chinese reference", () => {
  const result = bleu(
    ["今天天气很好，“GPT-4”说了3.5次。", "𠀀𠀁 ok."],
    ["今天的天气很好，“GPT-4”说了3.5次。", "𠀀𠀁 ok!"],
  );
  equal(formatBleu(result), "BLEU = 81.13 94.4/87.5/78.6/83.3 (BP = 0.946 ratio = 0.947 hyp_len = 18 ref_len = 19)");
});

test("a sentence scores 100 against itself in any script", () => {
  for (const [line, tokenize] of [
    ["今天天气很好。", "zh"],
    ["我用iPhone和MacBook工作", "zh"],
    ["今日はいい天気です。", "char"],
    ["วันนี้อากาศดี", "char"],
    ["오늘 날씨가 정말 좋다.", "13a"],
    ["The word 天气 means weather.", "13a"],
  ]) {
    const result = bleu([line], [line]);
    equal(`${result.score.toFixed(2)} ${result.tokenize}`, `100.00 ${tokenize}`);
  }
});

test("several references give sacreBLEU's BLEU and chrF", () => {
  const lines = ["the the cat sat on a mat", "it is very cold today"];
  const references = [
    ["the cat sat on the mat", "today it is very cold out there"],
    ["a cat was sitting on a mat there", "it is cold today"],
  ];
  equal(
    formatBleu(bleu(lines, references)),
    "BLEU = 65.80 100.0/90.0/62.5/33.3 (BP = 1.000 ratio = 1.200 hyp_len = 12 ref_len = 10)",
  );
  equal(chrf(lines, references).score.toFixed(2), "69.48");
  throws(() => bleu(lines, [references[0], ["a"]]), /hypotheses \(2\) and references \(1\) differ/);
});

test("bad arguments are named", () => {
  throws(() => bleu(["a"], ["a", "b"]), /hypotheses \(1\) and references \(2\) differ/);
  throws(() => bleu([], []), /no lines to score/);
  throws(() => bleu(["a"], [[1]] as never), /references must be an array of strings/);
  throws(() => bleu(["a"], ["a"], { tokenize: "intl" as never }), /one of 13a, zh, char, none, not "intl"/);
});

test.run();
