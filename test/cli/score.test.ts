import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { writeScratch } from "../text/helpers.js";

/** The exit status, then standard output, then standard error. */
function score(args, input) {
  const command = [join(import.meta.dirname, "../../dist/cli/main.js"), "score", ...args];
  const { status, stdout, stderr } = spawnSync(process.execPath, command, { input, encoding: "utf8" });
  return `${status} ${stdout}${stderr}`;
}

test("score says what it scored against what, and takes several references", () => {
  const [first, second] = [writeScratch("first", "今天天气很好。\n"), writeScratch("second", "天气不错啊\n")];
  assert.match(score([first, second], "今天天气很好。\n"), /\nscored \S*second against \S*first\n/);
  assert.match(
    score(["--reference", second, "--reference", first], "今天天气很好。\n"),
    /^0 BLEU = 100.00 .*\nchrF2 = 100.00\nscored standard input against \S*second and \S*first\n.*Chinese.*--tokenize zh/,
  );
});

test("UTF-8 against a Latin-1 reference is scored rightly or refused", () => {
  const text = "Die Tür ist grün.\n";
  const latin = writeScratch("latin", Buffer.from(text, "latin1"));
  assert.match(score([latin, "--encoding", "latin1"], text), /^1 heed: standard input: is UTF-8.*--reference-encoding/);
  assert.match(score([latin, "--reference-encoding", "latin1"], text), /^0 BLEU = 100.00 /);
});

test("markup and tables are refused", () => {
  assert.match(
    score([writeScratch("plain", "a\n")], '<tstset setid="a">\n'),
    /^1 heed: standard input: is SGML or XML/,
  );
  assert.match(score([writeScratch("table", "a\tb\nc\td\n")], "b\nd\n"), /^1 heed: \S*table: has 2 columns/);
});

test.run();
