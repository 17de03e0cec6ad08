import { rejects } from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { Batcher } from "../../src/tasks/batcher.js";

/** An input is a size. Its item takes `steps(size)` steps, and a size of 13 fails its batch. */
function setUp(steps = () => 1) {
  const batcher = new Batcher(false);
  const log = { batches: [], steps: 0, freed: 0, prepared: 0 };
  function* run(jobs) {
    log.batches.push(jobs.map(({ item }) => item.size));
    try {
      for (let step = 1; jobs.some((job) => job.wanted()); step++) {
        log.steps++;
        for (const job of jobs) {
          if (job.item.size === 13) throw new Error("unlucky");
          if (step === steps(job.item.size)) job.finish();
        }
        yield;
      }
    } finally {
      log.freed++;
    }
  }
  async function prepare(window) {
    log.prepared += window.length;
    if (window.includes(0)) throw new Error("empty");
    return window.map((size) => ({ size }));
  }
  const call = async (sizes, { key = "", signal, most } = {}) =>
    (await batcher.run({ key, run, most }, sizes, prepare, signal)).map(({ size }) => size);
  return { call, log };
}

test("calls with the same key share a batch, sorted by size, and each gets its own items in order", async () => {
  const { call, log } = setUp();
  const results = await Promise.all([call([2, 9]), call([5], { key: "other" }), call([7, 1]), call([])]);
  assert.equal(results, [[2, 9], [5], [7, 1], []]);
  assert.equal(log.batches, [[9, 7, 2, 1], [5]]);
});

test("a long call is cut into even batches, and its first is run before its last is prepared", async () => {
  const { call, log } = setUp();
  const sizes = Array(10_240).fill(10);
  const done = call(sizes);
  while (log.batches.length === 0) await setImmediate();
  assert.ok(log.prepared < sizes.length / 2);
  assert.equal(await done, sizes);
  assert.equal([...new Set(log.batches.map(({ length }) => length))].sort(), [341, 342]);
  await call([1, 1, 1], { most: 2 });
  assert.equal(log.batches.slice(-2), [[1, 1], [1]]);
});

test("a short call waits neither for a search under way nor for its neighbour in a batch", async () => {
  const { call } = setUp((size) => (size === 5 ? Infinity : 3));
  const controller = new AbortController();
  const endless = [call([5], controller), call(Array(2000).fill(5), controller)];
  assert.equal(await call([4]), [4]);
  assert.equal(await call([3]), [3]);
  controller.abort();
  await Promise.all(endless.map((each) => rejects(each, { name: "AbortError" })));
});

test("callers who come back one by one gather into full batches", async () => {
  const { call, log } = setUp((size) => size);
  const sizes = Array.from({ length: 640 }, (_, i) => 14 + ((i * 7) % 20)).values();
  const caller = async () => {
    for (const size of sizes) await call([size]);
  };
  await Promise.all(Array.from({ length: 64 }, caller));
  assert.ok(log.batches.length <= 640 / 24, `${log.batches.length} batches`);
});

test("an abort stops the steps, the batches and the preparing, and frees the batch", async () => {
  const { call, log } = setUp(() => Infinity);
  const controller = new AbortController();
  const done = call(Array(100_000).fill(10), controller);
  while (log.steps < 3) await setImmediate();
  controller.abort();
  const before = { ...log };
  await rejects(done, { name: "AbortError" });
  for (let turn = 0; turn < 50; turn++) await setImmediate();
  assert.equal([log.steps, log.prepared, log.batches.length, log.freed], [before.steps, before.prepared, 1, 1]);
});

test("an input that fails to be prepared, or fails its batch, fails only its own call", async () => {
  const { call } = setUp();
  const results = await Promise.allSettled([call([1, 2]), call([3, 13]), call([0]), call([4])]);
  assert.equal(
    results.map(({ value, reason }) => value ?? reason.message),
    [[1, 2], "unlucky", "empty", [4]],
  );
});

test("many waiting calls fill their batches", async () => {
  const { call, log } = setUp();
  await Promise.all(Array.from({ length: 20_480 }, () => call([16])));
  assert.is(log.batches.length, (20_480 * 16) / 4096);
});

test.run();
