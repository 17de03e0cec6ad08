import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { train } from "../../src/tasks/translate.js";
import { scratch } from "../text/helpers.js";
import { source, target } from "./helpers.js";

async function run(name, options = {}) {
  const [out, profiles] = [join(scratch, name), []];
  const controller = new AbortController();
  const onEvent = (event) => {
    if (event.type === "profile") profiles.push(event.profile);
    if (event.type === "epoch" && options.stop) controller.abort();
  };
  const sizes = { dModel: 16, heads: 2, dFF: 16, layers: 1, epochs: 3 };
  const done = train({ source, target, out, ...sizes, profile: options.profile, signal: controller.signal, onEvent });
  await (options.stop ? done.catch(() => {}) : done);
  const calls = profiles.map(({ ops }) => ops.find(({ name }) => name === "linearCrossEntropy").calls);
  return { calls, weights: () => readFileSync(join(out, "model.safetensors")) };
}

test("a profiled run counts the ops of every step, and makes the same model", async () => {
  const [plain, profiled] = [await run("plain"), await run("profiled", { profile: true })];
  assert.equal([plain.calls, profiled.calls], [[], [3]]);
  assert.ok(plain.weights().equals(profiled.weights()));
});

test("a run that is stopped gives the profile of its steps so far", async () => {
  assert.equal((await run("stopped", { profile: true, stop: true })).calls, [1]);
});

test.run();
