// The simulator is only worth trusting if it fails kernels that are wrong. The kernels are in faulty.cu.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";

const faulty = join(import.meta.dirname, "../../build/simulator/faulty");

for (const [kernel, fault, complaint] of [
  ["barrier", "a missing barrier", /wrong result/],
  ["copy-wait", "a missing wait for cp.async", /wrong result/],
  ["tma-wait", "a missing wait for TMA", /wrong result/],
  ["product-wait", "a missing wait for wgmma", /wrong result/],
  ["fresh-memory", "a read of fresh memory", /wrong result/],
  ["global-bounds", "a write past a buffer", /write out of bounds, beside a block of 512 bytes/],
  ["shared-bounds", "a write outside shared memory", /write out of bounds in shared memory/],
  ["deadlock", "a barrier that some threads skip", /deadlock/],
  ["threads", "a block that is too large", /block beyond the hardware's limits/],
  ["grid", "a grid that is too large", /grid beyond the hardware's limits/],
  ["shared-size", "shared memory that was not asked for", /more shared memory/],
]) {
  test(`it catches ${fault}, and passes the same kernel without it`, () => {
    for (const seed of ["1", "2", "3"]) {
      const run = (...args) =>
        execFileSync(faulty, args, { env: { ...process.env, HEED_SIMULATE_SEED: seed }, encoding: "utf8" });
      assert.is(run(kernel), "ok\n");
      assert.match(run(kernel, "broken"), complaint);
    }
  });
}

test.run();
