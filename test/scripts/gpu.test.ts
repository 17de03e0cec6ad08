// The bundle's clock and report. .ci/check-bundle rehearses the stages themselves.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { mock } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { Session } from "../../scripts/gpu/session.js";
import { stagesOf } from "../../scripts/gpu/stages.js";
import { scratch } from "../text/helpers.js";

const read = (name) => readFileSync(join(scratch, name), "utf8");
const statuses = () => JSON.parse(read("report.json")).stages.map(({ status }) => status);
const shell = (name, seconds, line) => ({
  name,
  seconds,
  work: async ({ run }) => void (await run(name, ["sh", "-c", line])),
});

async function take(stages, stop = new AbortController()) {
  const print = mock.method(console, "log", () => {});
  return new Session(scratch, scratch, {}, stop.signal).take(stages).finally(() => print.mock.restore());
}

test("a hang or a crash costs its own stage alone, and the report is current while a stage runs", async () => {
  const during = [];
  const outcomes = await take([
    shell("hang", 0.05, "sleep 600"),
    shell("crash", 60, "echo last words; kill -SEGV $$"),
    { name: "look", seconds: 60, work: async () => void during.push(...statuses()) },
    { name: "lack", seconds: 60, work: async () => "a tool is missing" },
  ]);
  assert.equal(during, ["timed out", "failed", "running", "waiting"]);
  assert.equal(statuses(), ["timed out", "failed", "passed", "incomplete"]);
  assert.match(outcomes[1].detail, /crash ended with SIGSEGV\s+last words/);
  assert.match(read("log.txt"), "[crash] last words");
});

test("a stage has the time that earlier ones left, and what it leaves running does not hold up the next", async () => {
  await take([shell("quick", 60, "sleep 600 &"), shell("slow", 0.001, "sleep 0.05")]);
  assert.equal(statuses(), ["passed", "passed"]);
});

test("a signal stops the stage that is running, and starts no other", async () => {
  const stop = new AbortController();
  const taken = take([shell("first", 60, "sleep 600"), shell("second", 60, "true")], stop);
  await sleep(1);
  stop.abort();
  await taken;
  assert.equal(statuses(), ["stopped", "waiting"]);
});

test("the usual stages fit in nine minutes, and others are asked for by name", () => {
  const seconds = (...asked) => stagesOf(asked, {}, scratch).map((stage) => stage.seconds);
  // Half a minute is left for unpacking, and for finding the GPU.
  assert.ok(seconds().reduce((sum, each) => sum + each) <= 9 * 60 - 30);
  assert.equal(seconds("bench=500 gemm --rounds 3"), [500]);
  for (const wrong of ["benchmark", "bench=0", "constructor"]) assert.throws(() => seconds(wrong), /unknown stage/);
});

test.run();
