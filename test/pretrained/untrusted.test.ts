// A model directory may come from anyone.
import { execFileSync } from "node:child_process";
import fs, { cpSync, mkdirSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { loadSafetensors, saveSafetensors } from "../../src/io/index.js";
import { loadModel } from "../../src/pretrained/directory.js";
import { Translator } from "../../src/tasks/translate.js";
import { loadCheckpoint } from "../../src/train/checkpoint.js";
import { startMetrics } from "../../src/train/metrics.js";
import { assertRejects } from "../nn/helpers.js";
import { scratch, writeScratch } from "../text/helpers.js";

const STORED = join(import.meta.dirname, "../fixtures/run-1/checkpoints/step-000003");
const MODEL = ["config.json", "model.safetensors", "tokenizer.json"];
const copy = join(scratch, "model");
const inCopy = (name) => join(copy, name);

function editJson(name, changes) {
  writeFileSync(inCopy(name), JSON.stringify({ ...JSON.parse(readFileSync(join(STORED, name), "utf8")), ...changes }));
}

test.before.each(() => {
  rmSync(copy, { recursive: true, force: true });
  cpSync(STORED, copy, { recursive: true });
});

test("loading opens the three files and no other, whatever the config names", async () => {
  writeFileSync(inCopy("index.js"), "throw new Error('this ran')");
  editJson("config.json", { main: "index.js", weights: "../other.safetensors", auto_map: { AutoModel: "index.js" } });
  const opened = new Set();
  const spied = [fs, fs.promises].flatMap((owner) =>
    ["open", "openSync", "readFile", "readFileSync"]
      .filter((name) => owner[name])
      .map((name) => [owner, name, owner[name]]),
  );
  for (const [owner, name, real] of spied) owner[name] = (path, ...rest) => opened.add(path) && real(path, ...rest);
  syncBuiltinESMExports();
  await Translator.load(copy).finally(() => {
    for (const [owner, name, real] of spied) owner[name] = real;
    syncBuiltinESMExports();
  });
  assert.equal([...opened].sort(), MODEL.map(inCopy));
});

for (const name of [...MODEL, "checkpoint.json", "checkpoint.safetensors"]) {
  test(`${name} may not be a link out of its directory, or a pipe`, async () => {
    // The neighbour's name begins with the directory's.
    mkdirSync(`${copy}-beside`, { recursive: true });
    renameSync(inCopy(name), join(`${copy}-beside`, name));
    symlinkSync(join("../model-beside", name), inCopy(name));
    await assertRejects(
      loadCheckpoint(copy, loadModel),
      `${inCopy(name)}: it is a link that leads out of its directory`,
    );
    rmSync(inCopy(name));
    execFileSync("mkfifo", [inCopy(name)]);
    await assertRejects(loadCheckpoint(copy, loadModel), `${inCopy(name)}: it is not an ordinary file`);
  });
}

test("the directory itself may be a link, and a file may link to another inside it", async () => {
  renameSync(inCopy("model.safetensors"), inCopy("second.safetensors"));
  symlinkSync("second.safetensors", inCopy("model.safetensors"));
  symlinkSync(copy, join(scratch, "latest"));
  assert.is((await Translator.load(join(scratch, "latest"))).tokenizer.size, 290);
});

test("a checkpoint whose parts disagree is refused at once, and not as its run ends", async () => {
  const { history } = JSON.parse(readFileSync(inCopy("checkpoint.json"), "utf8"));
  for (const [changes, pattern] of [
    [{ step: 4 }, "one is at step 4, and the other at 3"],
    [{ averaged: 0 }, "too many tensors named average.*"],
    [{ history: [...history, ...history] }, "the history skips an epoch"],
  ]) {
    editJson("checkpoint.json", changes);
    await assertRejects(loadCheckpoint(copy, loadModel), pattern);
  }
  editJson("checkpoint.json", {});
  const state = await loadSafetensors(inCopy("checkpoint.safetensors"));
  state.delete("best.embedding.weight");
  await saveSafetensors(inCopy("checkpoint.safetensors"), state);
  await assertRejects(loadCheckpoint(copy, loadModel), "best.embedding.weight is absent, not float32 [290, 4]");
});

test("resuming drops lines of metrics that are damaged, and leaves a newer format alone", async () => {
  const path = writeScratch("metrics.jsonl", '{"formatVersion":1}\n{"step":1}\n{"step":null}\n\0\0\n{"step":2}\n');
  await startMetrics(path, 2);
  assert.is(readFileSync(path, "utf8"), '{"type":"start","formatVersion":1}\n{"step":1}\n{"step":2}\n');
  writeFileSync(path, '{"formatVersion":2}\n');
  await assertRejects(startMetrics(path, 2), /metrics.jsonl: it has format 2.*upgrade heed/);
  assert.is(readFileSync(path, "utf8"), '{"formatVersion":2}\n');
});

test.run();
