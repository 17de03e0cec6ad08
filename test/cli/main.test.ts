import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { createWriteStream, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { Translator } from "../../src/tasks/translate.js";
import { scratch, writeScratch } from "../text/helpers.js";
import { FIXTURE, source, target } from "../train/helpers.js";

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
  const flags =
    "--d-model 8 --heads 2 --d-ff 12 --layers 1 --norm post --dropout 0.2 --vocab 290 --epochs 2 --warmup 9".split(" ");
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
  assertFails(heed(["train", "--source", source, "--out", out]), /--source and --target go together/);
  assertFails(heed([...TRAIN, "--lr", "0,003"]), /--lr.*not a number/);
  assertFails(
    heed([...TRAIN, "--label-smoothing", "2"]),
    /^heed: --label-smoothing: expected a number from 0 up to 1, got 2/,
  );
  assertFails(heed([...TRAIN, "--valid-source", source]), /--valid-source and --valid-target go together/);
  assertFails(heed(["translate", FIXTURE, "--beam", "0"]), /--beam.*1 or more/);
  assertFails(heed(["translate", FIXTURE, "--top-p", "90"]), /--top-p.*at most 1/);
  assertFails(heed(["translate", FIXTURE, "--beam", "2", "--top-k", "3"]), /--beam.*cannot be used with.*--top-k/);
  assertFails(heed(["translate", FIXTURE, "--beam", "2", "--n-best", "3"]), /--n-best 3 needs a --beam of at least 3/);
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

test("a file is translated before it has ended, and the lines before a bad one are printed", async () => {
  const path = join(scratch, "fifo");
  spawnSync("mkfifo", [path]);
  const child = spawn(process.execPath, [MAIN, "translate", FIXTURE, path]);
  const file = createWriteStream(path);
  let output = "";
  child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
  file.write("seven\n");
  await once(child.stdout, "data");
  file.end(`twelve\n${"漢".repeat(2000)}\nthirty\n`);
  assert.equal([await once(child, "close"), output], [[1, null], "sieben\nzwölf\n"]);
});

test("n-best rows hold the line's number, the score and the text", () => {
  const { stdout } = heed(["translate", FIXTURE, "--n-best", "2"], "seven\n\ntwelve\n");
  assert.match(stdout, /^1\t-0\.\d{4}\tsieben\n1\t-[\d.]+\t.*\n2\t0.0000\t\n3\t-[\d.]+\tzwölf\n3\t.*\n$/);
});

test("seeded samples are the library's, and line numbers run on from window to window", async () => {
  const flags = "--n-best 700 --temperature 1.5 --top-k 9 --top-p 0.95 --seed 3".split(" ");
  const lines = ["", "seven", "", "twelve"];
  const rows = heed(["translate", FIXTURE, ...flags], lines.join("\n"))
    .stdout.split("\n")
    .slice(0, -1);
  const lists = (await Translator.load(FIXTURE)).nBest(lines, 700, { temperature: 1.5, topK: 9, topP: 0.95, seed: 3 });
  assert.equal(
    rows.map((row) => row.replace(/\t.*?\t/, " ")).sort(),
    lists.flatMap((list, i) => list.map(({ text }) => `${i + 1} ${text}`)).sort(),
  );
});

test("flags that do not suit the model are refused before there is any input", () => {
  assertFails(heed(["translate", FIXTURE, "--rounds", "2"]), /^heed: only a nat model takes rounds/);
  assertFails(heed(["translate", FIXTURE, "--beam", "9999"]), /^heed: a beam holds at most 4096/);
});

test("a reader that stops listening is no failure", async () => {
  const child = spawn(process.execPath, [MAIN, "translate", FIXTURE, source]);
  child.stdout.destroy();
  assert.equal(await once(child, "close"), [0, null]);
});

test("output that does not fit is an error, from every command that has any", () => {
  // The limit is 1 KiB, so each command can write a few bytes more.
  const commands = [["translate", FIXTURE, source], ["score", target, target], ["info"], ["plot", "training", "-h"]];
  for (const args of commands) {
    const script = `ulimit -f 1; exec "$@" >> '${writeScratch("full", "x".repeat(1020))}'`;
    const result = spawnSync("bash", ["-c", script, "bash", process.execPath, MAIN, ...args], { encoding: "utf8" });
    assertFails(result, /^heed: cannot write to standard output: EFBIG/);
  }
});

test("score prints BLEU and chrF, and refuses files of unequal length", () => {
  const reference = writeScratch("reference", "a b c d e.\n");
  // The geometric mean of 4/5, 3/4, 2/3 and 1/2.
  assert.match(heed(["score", reference, "--tokenize", "none"], "a b c d x\n").stdout, /^BLEU = 66.87 /);
  assert.match(heed(["score", reference, writeScratch("spaced", "a b c d e .")]).stdout, /^BLEU = 100.00 /);
  const unspaced = heed(["score", writeScratch("ja", "猫が大好き😀です"), "--tokenize", "char"], "猫が好き😀です");
  assert.match(unspaced.stdout, /^BLEU = 61.30 .*\nchrF2 = 47.18\n$/);
  assertFails(heed(["score", target, "-"], "one\n"), /train.de has 6 lines but standard input has 1/);
});

test("plot passes on its flags, and names a head that the model lacks", () => {
  const picture = join(scratch, "picture.svg");
  const attention = (flags) => heed(["plot", "attention", FIXTURE, "seven", "--out", picture, ...flags.split(" ")]);
  assert.is(attention("--kind decoder --layer 1 --head 2 --target §").stdout, "");
  const svg = readFileSync(picture, "utf8");
  for (const text of [">Decoder self-attention<", ">layer 1, head 2<", ">&lt;0xA7&gt;<"])
    assert.ok(svg.includes(text), text);
  assertFails(attention("--head 9"), /head must be from 1 to \d, or all or mean, got 9/);
});

test("info reports the instruction set and threads in use", () => {
  const { stdout } = heed(["info"], "", { HEED_SIMD: "baseline", HEED_THREADS: "3" });
  assert.match(stdout, /^heed \d.*instruction set: baseline .*threads: 3\nGPUs: .*addon: built by /s);
  assertFails(heed(["info"], "", { HEED_THREADS: "many" }), /HEED_THREADS/);
});

test.run();
