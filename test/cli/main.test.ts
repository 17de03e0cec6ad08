import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { scratch, writeScratch } from "../text/helpers.js";
import { FIXTURE, source, target } from "../translate/helpers.js";

const MAIN = join(import.meta.dirname, "../../dist/cli/main.js");
const heed = (args, input = "", env = {}) =>
  spawnSync(process.execPath, [MAIN, ...args], { input, encoding: "utf8", env: { ...process.env, ...env } });
const out = join(scratch, "model");
const TRAIN = ["train", "--source", source, "--target", target, "--out", out];

/** A failure is one line on standard error, and nothing else. */
function assertFails({ status, stdout, stderr }, pattern) {
  assert.match(stderr, pattern);
  assert.equal([status, stdout, stderr.trimEnd().split("\n").length], [1, "", 1]);
}

test("train passes on its flags, reports on standard error alone, and does not overwrite unasked", () => {
  const flags = "--d-model 8 --heads 2 --d-ff 12 --layers 1 --norm post --dropout 0.2 --vocab 290 --epochs 2".split(
    " ",
  );
  const { status, stdout, stderr } = heed([...TRAIN, ...flags, "--valid-source", source, "--valid-target", target]);
  assert.equal([status, stdout], [0, ""]);
  assert.match(
    stderr,
    /^6 pairs, 290 tokens.*Warning: .*warm-up.*epoch 2: loss [\d.]+, validation loss.*Saved the model/s,
  );
  assert.not.match(stderr, "["); // a log gets neither the bar nor its escape codes
  const { options } = JSON.parse(readFileSync(join(out, "config.json"), "utf8"));
  const { dModel, heads, dFF, decoderLayers, normFirst, dropout } = options;
  assert.equal([dModel, heads, dFF, decoderLayers, normFirst, dropout], [8, 2, 12, 1, false, 0.2]);
  assertFails(heed(TRAIN), /already exists.*--overwrite/);
});

test("bad flags are named as they were typed", () => {
  assertFails(heed(["train", "--source", source]), /required option '--target/);
  assertFails(heed([...TRAIN, "--lr", "0,003"]), /--lr.*not a number/);
  assertFails(
    heed([...TRAIN, "--label-smoothing", "2"]),
    /^heed: --label-smoothing: expected a number from 0 up to 1, got 2/,
  );
  assertFails(heed([...TRAIN, "--valid-source", source]), /--valid-source and --valid-target go together/);
  assertFails(heed(["translate", FIXTURE, "--beam", "0"]), /--beam.*1 or more/);
});

test("translate gives a line for each line, from standard input or a file in another encoding", () => {
  const [text, expected] = ["\ufeffseven\r\n\r\ntwelve", "sieben\n\nzwölf\n"];
  const file = writeScratch("wide.txt", Buffer.from(text, "utf16le"));
  assert.is(heed(["translate", FIXTURE], text).stdout, expected);
  assert.is(heed(["translate", FIXTURE, file, "--encoding", "utf-16le", "--beam", "2"]).stdout, expected);
  assertFails(heed(["translate", FIXTURE, file]), /wide.txt: line 1 .*--encoding/);
  assertFails(heed(["translate", scratch]), /not a model directory: it has no config.json/);
});

test("translate answers each line as it arrives, and counts lines across them", async () => {
  const child = spawn(process.execPath, [MAIN, "translate", FIXTURE]);
  child.stdin.write("seven\n");
  const [answer] = await once(child.stdout, "data");
  child.stdin.end("漢".repeat(2000));
  const [[error], [status]] = await Promise.all([once(child.stderr, "data"), once(child, "close")]);
  assert.equal([String(answer), status], ["sieben\n", 1]);
  assert.match(String(error), /line 2 has 6001 tokens/);
});

test("a reader that stops listening is no failure", async () => {
  const child = spawn(process.execPath, [MAIN, "translate", FIXTURE, source]);
  child.stdout.destroy();
  assert.equal(await once(child, "close"), [0, null]);
});

test("score prints BLEU, and refuses files of unequal length", () => {
  const reference = writeScratch("reference", "a b c d e.\n");
  // The geometric mean of 4/5, 3/4, 2/3 and 1/2.
  assert.match(heed(["score", reference, "--tokenize", "none"], "a b c d x\n").stdout, /^BLEU = 66.87 /);
  assert.match(heed(["score", reference, writeScratch("spaced", "a b c d e .")]).stdout, /^BLEU = 100.00 /);
  assertFails(heed(["score", target, "-"], "one\n"), /train.de has 6 lines but standard input has 1/);
});

test("info reports the instruction set and threads in use", () => {
  const { stdout } = heed(["info"], "", { HEED_SIMD: "baseline", HEED_THREADS: "3" });
  assert.match(stdout, /^heed \d.*instruction set: baseline .*threads: 3\nGPUs: .*addon: built by /s);
  assertFails(heed(["info"], "", { HEED_THREADS: "many" }), /HEED_THREADS/);
});

test.run();
