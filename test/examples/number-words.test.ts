import { test } from "uvu";
import * as assert from "uvu/assert";
import { english, german, shuffledNumbers } from "../../examples/number-words.js";

const SPELLINGS = [
  [1, "one", "eins"],
  [11, "eleven", "elf"],
  [16, "sixteen", "sechzehn"],
  [17, "seventeen", "siebzehn"],
  [21, "twenty-one", "einundzwanzig"],
  [30, "thirty", "dreißig"],
  [67, "sixty-seven", "siebenundsechzig"],
  [100, "one hundred", "einhundert"],
  [101, "one hundred one", "einhunderteins"],
  [342, "three hundred forty-two", "dreihundertzweiundvierzig"],
  [1001, "one thousand one", "eintausendeins"],
  [12_070, "twelve thousand seventy", "zwölftausendsiebzig"],
  [101_000, "one hundred one thousand", "einhunderteintausend"],
  [500_815, "five hundred thousand eight hundred fifteen", "fünfhunderttausendachthundertfünfzehn"],
  [
    999_981,
    "nine hundred ninety-nine thousand nine hundred eighty-one",
    "neunhundertneunundneunzigtausendneunhunderteinundachtzig",
  ],
];

test("numbers are spelled as English and German write them", () => {
  assert.equal(
    SPELLINGS.map(([n]) => [n, english(n), german(n)]),
    SPELLINGS,
  );
});

test("the shuffled numbers are in range and spelled apart, so a held-out one is never seen", () => {
  const numbers = shuffledNumbers(20_000);
  assert.ok(numbers.every((n) => Number.isInteger(n) && n >= 1 && n <= 999_999));
  assert.equal(
    [english, german].map((spell) => new Set(numbers.map(spell)).size),
    [20_000, 20_000],
  );
  assert.equal(shuffledNumbers(50), shuffledNumbers(50));
});

test.run();
