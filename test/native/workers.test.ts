import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { ones, setThreads } from "../../src/index.js";

/** A worker that multiplies matrices full of `value`, posts the distinct results, and then runs `afterwards`. */
function start(value, afterwards = "") {
  const source = `
    const { parentPort } = require("node:worker_threads");
    import("tsx/esm/api").then(async ({ register }) => {
      register();
      const heed = await import("${new URL("../../src/index.ts", import.meta.url)}");
      heed.setThreads(2);
      const x = (globalThis.live = heed.full([128, 128], ${value}));
      const step = () => heed.scope(() => x.matmul(x).mean().item());
      parentPort.postMessage([...new Set(Array.from({ length: 200 }, step))]);
      ${afterwards}
    });`;
  return new Worker(source, { eval: true, execArgv: [] });
}

test("several workers compute at once, and may end or be terminated with live tensors", async () => {
  setThreads(2);
  const x = ones([128, 128]);
  const [ending, endless] = [start(2), start(3, "for (;;) step();")];
  const [first, second, [code]] = await Promise.all([
    once(ending, "message"),
    once(endless, "message"),
    once(ending, "exit"),
  ]);
  assert.equal([first[0], second[0], code], [[4 * 128], [9 * 128], 0]);
  assert.is(x.matmul(x).mean().item(), 128);
  await endless.terminate();
  assert.is(x.matmul(x).mean().item(), 128);
});

test("a process whose only user of heed is a worker exits cleanly after it", () => {
  const inside = `import("tsx/esm/api").then(async ({ register }) => {
    register();
    const heed = await import("${new URL("../../src/index.ts", import.meta.url)}");
    console.log(heed.ones([256, 256]).matmul(heed.ones([256, 256])).max().item());
  });`;
  const main = `new (require("node:worker_threads").Worker)(${JSON.stringify(inside)}, { eval: true });`;
  const { status, stdout } = spawnSync(process.execPath, ["--eval", main], { encoding: "utf8" });
  assert.equal([status, stdout], [0, "256\n"]);
});

test.run();
