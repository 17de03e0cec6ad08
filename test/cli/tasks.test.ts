// The commands that run pretrained models.
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { loadSafetensors } from "../../src/io/index.js";
import * as generating from "../../src/tasks/generating.js";
import { assertNear } from "../nn/helpers.js";
import { expectedOf, folderOf, serve } from "../tasks/helpers.js";
import { scratch } from "../text/helpers.js";

const MAIN = join(import.meta.dirname, "../../dist/cli/main.js");
const heed = (command, name, flags, input) =>
  spawnSync(process.execPath, [MAIN, command, folderOf(name), ...flags], { input, encoding: "utf8" });

test("embed prints or saves a vector for each line, and names a line that is too long after those before it", async () => {
  const input = `${expectedOf("bert").texts.join("\r\n")}\r\n${"the ".repeat(40)}`;
  const expected = (await loadSafetensors(join(folderOf("bert"), "expected.safetensors"))).get("embeddings").toArray();
  const { stdout, stderr, status } = heed("embed", "bert", [], input);
  assertNear(
    stdout
      .trimEnd()
      .split("\n")
      .map((row) => JSON.parse(row)),
    expected,
    1e-5,
  );
  assert.equal(
    [status, stderr],
    [1, "heed: line 4 has 42 tokens, and the model reads 32: shorten it, or set --truncate\n"],
  );
  const out = join(scratch, "vectors.safetensors");
  heed("embed", "bert", ["--truncate", "--out", out], input);
  const saved = (await loadSafetensors(out)).get("embeddings");
  assert.equal(saved.shape, [4, 8]);
  assertNear(saved.toArray().slice(0, 3), expected, 1e-5);
});

test("classify prints a label and a score, keeps blank lines, and reads a spreadsheet's pair as a plain one", () => {
  const input = 'He said "no"\tWo\n\n"He\u00a0said ""no"""\tWo \nWo\n';
  const { stdout, stderr } = heed("classify", "bart-classifier", ["--pairs"], input);
  assert.match(stdout, /^((?:bad|fair|good)\t0\.\d{4})\d*\n\n\1\d*\n$/);
  assert.match(stderr, "line 4 has 0 tabs");
});

test("generate holds a chat, passes on its flags, and warns of the limit", async () => {
  const flags = "--chat --system Hi --max-tokens 4 --min-tokens 4 --no-repeat-ngram 1".split(" ");
  const { stdout, stderr } = heed("generate", "qwen2", flags, "A dog\n\nWo\n");
  const generator = await serve(generating, "qwen2");
  const chat = [{ role: "system", content: "Hi" }];
  let expected = "";
  for (const content of ["A dog", "Wo"]) {
    chat.push({ role: "user", content });
    const [{ text }] = await generator.generate([chat], { maxTokens: 4, minTokens: 4, noRepeatNgram: 1 });
    chat.push({ role: "assistant", content: text });
    expected += `${text}\n`;
  }
  assert.equal([stdout, stderr.match(/cut at its limit/g).length], [expected, 2]);
});

test("translate takes a language, and names the line that reached its limit", () => {
  const { stdout, stderr } = heed("translate", "t5", ["--to", "de", "--max-tokens", "1"], "-----\nA dog.\n");
  assert.match(stdout, /^-----\n.*\n$/);
  assert.match(stderr, /^Warning: the translation of line 2 was cut at its limit, which --max-tokens sets\n$/);
});

test.run();
