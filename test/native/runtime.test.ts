import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { info, manualSeed, scope, setThreads } from "../../src/index.js";
import { TransformerModel } from "../../src/models/index.js";
import { cpuQuota } from "../../src/native/runtime.js";
import { assertThrows, runScript } from "../helpers.js";

test("HEED_SIMD and HEED_THREADS override what is detected, and a process with live tensors exits cleanly", () => {
  const { status, stdout, stderr } = runScript(
    `globalThis.live = heed.ones([300, 300], { requiresGrad: true }).exp().sum();
     console.log(heed.info().simd, String(heed.info().threads));`,
    { HEED_SIMD: "baseline", HEED_THREADS: "5" },
  );
  assert.equal([status, stdout, stderr], [0, "baseline 5\n", ""]);
});

test("a bad HEED_SIMD or HEED_THREADS says what would do", () => {
  assert.match(
    runScript("", { HEED_SIMD: "mmx" }).stderr,
    /HEED_SIMD is "mmx", but this machine can run only .*baseline/,
  );
  assert.match(
    runScript("", { HEED_THREADS: "many" }).stderr,
    /HEED_THREADS: expected a whole number from 1 to \d+, got many/,
  );
});

test("setThreads takes a whole number, 1 or more", () => {
  setThreads(3);
  for (const count of [0, -1, 1.5, NaN, 1e9, "2"])
    assertThrows(() => setThreads(count), /^setThreads: expected a whole number/);
  assert.is(info().threads, 3);
});

test("a container's or a service's quota is read from either version of cgroups, and rounded down", () => {
  const quotaOf = (files) => {
    const root = mkdtempSync(join(tmpdir(), "heed-cgroup-"));
    for (const [name, text] of Object.entries(files)) {
      mkdirSync(dirname(join(root, name)), { recursive: true });
      writeFileSync(join(root, name), `${text}\n`);
    }
    const quota = cpuQuota(root, join(root, "membership"));
    rmSync(root, { recursive: true });
    return quota;
  };
  const second = (text) => quotaOf({ "cpu.max": text });
  const first = (quota) => quotaOf({ "cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": 100000 });
  assert.equal(["250000 100000", "20000 100000", "max 100000"].map(second), [2, 1, Infinity]);
  assert.equal([first(400000), first(-1), quotaOf({})], [4, Infinity, Infinity]);
  const service = (own, slice) =>
    quotaOf({ membership: "0::/a.slice/b.service", "a.slice/b.service/cpu.max": own, "a.slice/cpu.max": slice });
  assert.equal([service("300000 100000", "max 100000"), service("300000 100000", "200000 100000")], [3, 2]);
  const old = { "cpu/b.service/cpu.cfs_quota_us": 500000, "cpu/b.service/cpu.cfs_period_us": 100000 };
  assert.is(quotaOf({ membership: "5:cpuset:/\n4:cpu,cpuacct:/b.service\n0::/", ...old }), 5);
});

test("the same seed gives the same bits, however the threads happen to be scheduled", () => {
  setThreads(4);
  const ids = Array.from({ length: 400 }, (_, i) => (i * i) % 97);
  const offsets = [0, 30, 150, 160, 400];
  const gradients = () => {
    manualSeed(9);
    const sizes = { vocab: 97, dModel: 64, heads: 2, dFF: 96, encoderLayers: 1, decoderLayers: 1 };
    const model = new TransformerModel({ ...sizes, attentionDropout: 0.1 });
    const batch = {
      source: ids,
      target: ids,
      labels: ids.toReversed(),
      sourceOffsets: offsets,
      targetOffsets: offsets,
    };
    scope(() => model.loss(batch).backward());
    return Buffer.concat(model.parameters().map((x) => Buffer.from(x.grad.data().buffer)));
  };
  const expected = gradients();
  for (let run = 0; run < 4; run++) assert.ok(gradients().equals(expected));
});

test.run();
