import { deepEqual, rejects } from "node:assert/strict";
import { test } from "uvu";
import { forEachPair } from "../../src/text/pairs.js";
import { writeScratch } from "./helpers.js";

async function table(text, options = {}) {
  const [pairs, lines] = [[], []];
  const { header } = await forEachPair(writeScratch("pairs.tsv", text), options, (first, second, line) => {
    pairs.push([first, second]);
    lines.push(line);
  });
  return { pairs, lines, header };
}

const read = async (...args) => (await table(...args)).pairs;
const filled = async (...args) => (await read(...args)).filter((pair) => pair.every(Boolean));

const PAIRS = [
  ['He said "no"', 'Il a dit "non"'],
  ["Yes, sir; no", "Oui, monsieur"],
  ['"Run!"', "Cours"],
  ["A dog", "Un chien"],
];

/** As a spreadsheet saves rows. */
function saved(rows, separator, needs = (cell) => /["\n]/.test(cell) || cell.includes(separator), end = "\r\n") {
  const quoted = (cell) => (needs(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  return rows.map((row) => row.map(quoted).join(separator)).join(end);
}

for (const separator of ["\t", ",", ";"]) {
  test(`a spreadsheet's table with ${JSON.stringify(separator)} gives its cells, however it quotes and ends its rows`, async () => {
    const rows = [["English", "French"], ...PAIRS];
    const broken = rows.with(4, ["A\ndog", "Un\n\nchien"]);
    for (const text of [
      saved(rows, separator),
      saved(rows, separator, () => true),
      saved(rows, separator, undefined, "\r"),
      saved(broken, separator),
      saved(broken, separator, undefined, "\r"),
      `\ufeffsep=${separator}\n${saved(rows, separator)}\n`,
      saved(
        [["My phrases", ""], ["", ""], ...rows, ...rows.slice(0, 1)].map((row) => [...row, ""]),
        separator,
      ),
    ]) {
      deepEqual([await filled(text), (await table(text)).header], [PAIRS, rows[0]], text);
    }
    deepEqual(await read(saved(PAIRS, separator)), PAIRS);
  });
}

test("in a plain corpus, stray marks and whole lines of dialogue stay text", async () => {
  for (const rows of [
    PAIRS,
    [
      ['"Hello."', '"Salut."'],
      ["A dog", "Un chien"],
    ],
    [
      ['"Yes, sir."', '"Oui, monsieur."'],
      ["No, sir", "Non, monsieur"],
    ],
    [
      ['"Hello', "Salut"],
      ['and goodbye"', "et au revoir"],
    ],
  ]) {
    deepEqual(await read(saved(rows, "\t", () => false)), rows);
  }
  deepEqual(await read('a 5" nail,un clou\n"Go" now,Va\n'), [
    ['a 5" nail', "un clou"],
    ['"Go" now', "Va"],
  ]);
});

test("tabs with quotes round all text, or round each comma, or doubled in one cell, are a spreadsheet's", async () => {
  const rows = [
    ["Yes, sir", "Oui, monsieur"],
    ["A dog", "Un chien"],
  ];
  for (const needs of [() => true, (cell) => cell.includes(",")]) deepEqual(await read(saved(rows, "\t", needs)), rows);
  deepEqual(await read('"a\tb\n"c ""d"""\te'), [
    ['"a', "b"],
    ['c "d"', "e"],
  ]);
});

test("a header is known by its words, and a first pair that is like one is kept", async () => {
  const headerOf = async (line, options?) => (await table(`${line}\nA dog\tUn chien`, options)).header;
  for (const line of [
    ...["en\tde", "EN\tfr-CA", "eng_Latn\tdeu_Latn", "Englisch\tDeutsch", "English\t中文", "src\ttgt"],
    ...["source_text\ttargetText", "English words/sentences\tFrench (Canada)", "Column1\tColumn2"],
  ]) {
    deepEqual(await headerOf(line), line.split("\t"));
  }
  for (const line of ["English\tEnglisch", "no\tno", "It\tEs", "cat\tkat", "a\tb", "1\t2", "I speak English\tFrench"]) {
    deepEqual(await headerOf(line), undefined, line);
  }
  deepEqual(
    [await headerOf("en\tde", { header: false }), await headerOf("p\tq", { header: true })],
    [undefined, ["p", "q"]],
  );
});

test("columns are chosen by number, by name, or by a header that says which is which", async () => {
  const tatoeba = "Go.\tVa !\tCC-BY 2.0\nHi.\tSalut.\tCC-BY 2.0\n";
  await rejects(read(tatoeba), /line 1 has 3 columns \("Go.", "Va !", "CC-BY 2.0"\); choose two, as in --columns 1,2/);
  deepEqual(await read(tatoeba, { columns: [2, 1] }), [
    ["Va !", "Go."],
    ["Salut.", "Hi."],
  ]);
  deepEqual(await read("id,Mine,Yours\n7,a,b", { columns: ["yours", 2] }), [["b", "a"]]);
  deepEqual(await read(",target_text,source_text\n0,b,a"), [["a", "b"]]);
  deepEqual(await read("label;id;text\nbad;1;Dull, slow", { labelled: true }), [["Dull, slow", "bad"]]);
  await rejects(read(tatoeba, { columns: [1, 4] }), /line 1 has only 3 columns, so no column 4/);
  await rejects(read(tatoeba, { columns: ["en", "fr"] }), /--columns names "en", but line 1 has "Go."/);
  for (const columns of [[1], [0, 1], [2, 2], "12"]) await rejects(read(tatoeba, { columns }), /--columns takes two/);
});

test("a row keeps its line's number, and a comma or a mark that would shift cells is refused by it", async () => {
  deepEqual((await table('en,fr\n"a\nb",c\nd,e')).lines, [2, 4]);
  await rejects(read("a,b\nc,d\nYes, sir,Oui\n", { columns: [1, 2] }), /line 3 has 3 columns, but line 1 has 2; quote/);
  await rejects(read('a,b\nc,d\n"e,f\ng,h\n'), /line 3 has a quotation mark that is not closed/);
  await rejects(read('a,b\nc,d\n"e,f\ng,h\n"i" j,k\n'), /line 3 has a quotation mark that is not closed/);
});

test("a table longer than the part that is judged is read whole, and an abort stops the reading", async () => {
  const rows = Array.from({ length: 1100 }, (_, i) => [`${i} ${"x".repeat(1000)}`, `"${"y".repeat(1000)}"`]);
  deepEqual(await read(saved(rows, "\t", () => false)), rows);
  deepEqual(await read(saved(rows, ",")), rows);
  await rejects(read("a\tb", { signal: AbortSignal.abort(new Error("stop")) }), /^Error: stop/);
});

test("a literal reading keeps a header and every mark", async () => {
  const text = saved([["English", "French"], ...PAIRS], "\t", undefined, "\n");
  deepEqual(
    await read(text, { literal: true }),
    text.split("\n").map((line) => line.split("\t")),
  );
  deepEqual(await read("target\tsource\ra", { literal: true }), [["target", "source\ra"]]);
});

test("quotation marks are text, empty columns at the end are ignored, and blank sides are kept", async () => {
  deepEqual(await read('"a\tb"\r\nc\td\t\t \n\n\te\nf\t'), [
    ['"a', 'b"'],
    ["c", "d"],
    ["", ""],
    ["", "e"],
    ["f", ""],
  ]);
});

test("a line with one column or three is refused by its number", async () => {
  await rejects(read("a\tb\na,b\n"), /pairs.tsv: line 2 has no tab/);
  await rejects(read("a\tb\n\n1\ta\tb\n"), /pairs.tsv: line 3 has 3 columns/);
});

test("JSON Lines is not taken for CSV, but cells may hold JSON", async () => {
  await rejects(read('\n{"en": "A dog", "fr": "Un chien"}\n{"en": "A cat", "fr": "Un chat"}\n'), /is JSON Lines/);
  deepEqual(await read('{"a": 1}\t{"b": 2}\n'), [['{"a": 1}', '{"b": 2}']]);
});

test.run();
