import { deepEqual, rejects } from "node:assert/strict";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { test } from "uvu";
import { collect, readLines, streamFile, streamLines } from "../../src/text/lines.js";
import { scratch, writeScratch } from "./helpers.js";

function read(content: string | Uint8Array, encoding?: string): Promise<string[]> {
  return readLines(writeScratch("input.txt", content), { encoding });
}

test("CRLF, a byte-order mark, no final newline and decomposed accents read as a clean file", async () => {
  for (const text of ["café\n\nb\n", "café\r\n\r\nb\r\n", "\ufeffcafé\n\nb\n", "café\n\nb", "cafe\u0301\n\nb\n"]) {
    deepEqual(await read(text), ["café", "", "b"]);
  }
});

test("an empty file has no lines, and blank lines at the end are kept", async () => {
  deepEqual(await read(""), []);
  deepEqual(await read("\ufeff"), []);
  deepEqual(await read("a\n\n\n"), ["a", "", ""]);
});

test("only LF ends a line", async () => {
  const line = "a\rb\vc\fd\u0085e\u2028f\u2029g\x1ch";
  deepEqual(await read(`${line}\n`), [line]);
});

test("in a file with no LF, CR ends a line, however long the file is", async () => {
  for (const text of ["a\r\rb\r", "a\r\rb", "\ufeffa\r\rb"]) deepEqual(await read(text), ["a", "", "b"]);
  deepEqual([await read("a\r"), await read("\r"), await read("a\r\r")], [["a"], [""], ["a", ""]]);
  const lines = Array.from({ length: 11_000 }, (_, i) => String(i).padEnd(1000, "x"));
  deepEqual(await read(lines.join("\r")), lines);
});

test("UTF-8 is refused under another encoding, unless it reads the same", async () => {
  await rejects(read("ok\nKäse\n", "latin1"), /input.txt: is UTF-8, and would be garbled as windows-1252/);
  await rejects(read("\ufeffok\n", "latin1"), /is UTF-8/);
  await rejects(read("odd\n", "utf-16le"), /is UTF-8/);
  deepEqual(await read("ok\n", "latin1"), ["ok"]);
  deepEqual(await read(Buffer.from("Fuß»\nKäse\n", "latin1"), "latin1"), ["Fuß»", "Käse"]);
  deepEqual(await read(Buffer.from("ok\n", "utf16le"), "utf-16le"), ["ok"]);
});

test("a corpus that is SGML, XML, RTF or a workbook is refused, but text with tags in it is read", async () => {
  const corpus = (text) => collect(streamFile(writeScratch("corpus", text)));
  for (const start of ['<refset setid="x">', '\ufeff<?xml version="1.0"?>', '\n <seg id="1">a</seg>']) {
    await rejects(corpus(`${start}\n`), /corpus: is SGML or XML, whose tags would count as words/);
  }
  await rejects(corpus("{\\rtf1\\ansi a}"), /corpus: is RTF/);
  await rejects(corpus("PK\x03\x04\0"), /corpus: is a zip file/);
  deepEqual(await corpus("<b>a</b>\n<?xml ?>"), ["<b>a</b>", "<?xml ?>"]);
  deepEqual(await read("<?xml ?>"), ["<?xml ?>"]);
});

test("a spreadsheet's one column is unquoted, if the file's name says that it is one", async () => {
  const text = '"a, ""b"""\n"c" d\n';
  deepEqual(await collect(streamFile(writeScratch("one.csv", text))), ['a, "b"', '"c" d']);
  deepEqual(await collect(streamFile(writeScratch("one.txt", text))), ['"a, ""b"""', '"c" d']);
});

test("a literal reading guesses nothing and refuses nothing new", async () => {
  const literal = (text, encoding?) => collect(streamFile(writeScratch("old.csv", text), { literal: true, encoding }));
  deepEqual(await literal("a\rb"), ["a\rb"]);
  deepEqual(await literal('<?xml ?>\n"ä"\n', "latin1"), ["<?xml ?>", '"Ã¤"']);
});

test("a chunk may end anywhere, inside a character or a CRLF too", async () => {
  // In UTF-16, U+010A holds the byte of an LF.
  const text = "\ufeffe\u0301😀\r\n\ufeff\u010a\nend";
  for (const encoding of ["utf-8", "utf-16le"] as const) {
    async function* byteByByte(): AsyncGenerator<Uint8Array> {
      for (const byte of Buffer.from(text, encoding)) yield Uint8Array.of(byte);
    }
    const lines: string[] = [];
    for await (const group of streamLines(byteByByte(), "input", { encoding })) lines.push(...group);
    deepEqual(lines, ["é😀", "\ufeff\u010a", "end"]);
  }
});

test("complete lines are yielded before the next chunk is asked for", async () => {
  const events: unknown[] = [];
  async function* typing(): AsyncGenerator<Uint8Array> {
    for (const text of ["a\nb\nc", "c", "\n"]) {
      events.push(text);
      yield Buffer.from(text);
    }
  }
  for await (const lines of streamLines(typing(), "input")) events.push(lines);
  deepEqual(events, ["a\nb\nc", ["a", "b"], "c", "\n", ["cc"]]);
});

test("windows-1252 has the euro sign and curly quotes where Latin-1 has control codes", async () => {
  deepEqual(await read(Uint8Array.of(0x93, 0x80, 0xe4, 0x9f, 0x94), "windows-1252"), ["“€äŸ”"]);
});

test("bytes that are not UTF-8 are refused with the file, the line and the remedy", async () => {
  await rejects(read(Buffer.from("ok\nKäse\n", "latin1")), /input\.txt: line 2 is not valid UTF-8; --encoding/);
  await rejects(read(Buffer.from("a€").subarray(0, -1)), /input\.txt: line 1 is not valid UTF-8/);
});

test("UTF-16 read as UTF-8 is caught by its NUL characters", async () => {
  await rejects(read(Buffer.from("plain\n", "utf16le")), /input\.txt: line 1 holds a NUL.*UTF-16 or a binary file/);
});

test("a missing file, a directory and an unknown encoding are named", async () => {
  await rejects(readLines(join(scratch, "absent")), /absent: no such file/);
  await rejects(readLines(scratch), /heed-text-\w+: is a directory/);
  await rejects(readLines(join(scratch, "absent"), { encoding: "utf-9" }), /absent: unknown encoding "utf-9"/);
});

test("a .gz file is unpacked, and one that is cut off, misnamed or missing is named", async () => {
  const packed = Buffer.concat([gzipSync("\ufeffKä"), gzipSync("se\r\nb")]);
  deepEqual(await readLines(writeScratch("a.GZ", packed)), ["Käse", "b"]);
  await rejects(readLines(writeScratch("a.gz", packed.subarray(0, -3))), /a\.gz: is cut off/);
  await rejects(readLines(writeScratch("a.gz", "plain text\n")), /a\.gz: is damaged, or is not gzipped/);
  await rejects(read(packed), /input\.txt: is gzipped; .* ends in \.gz/);
  await rejects(readLines(join(scratch, "absent.gz")), /absent\.gz: no such file/);
});

test("a column's cell of several lines is one line, so that results stay beside their rows", async () => {
  const column = (text) => collect(streamFile(writeScratch("one.csv", text)));
  deepEqual(await column('a\r\n"b ""c""\n\nd"\r\n\r\n""\r\n5" nail\r\n'), ["a", 'b "c" d', "", "", '5" nail']);
  await rejects(column('a\n"b\nc\n'), /line 2 has a quotation mark that is not closed/);
  await rejects(column('"b\nc "d" e\n'), /line 1 has a quotation mark that is not closed/);
});

test.run();
