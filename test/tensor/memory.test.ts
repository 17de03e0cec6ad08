import { test } from "uvu";
import * as assert from "uvu/assert";
import { memory, ones, randn, releaseMemory, resetPeakMemory, scope, zeros } from "../../src/index.js";
import { addon } from "../../src/native/addon.js";
import { assertThrows, leakedBy, runScript } from "../helpers.js";

const MiB = 2 ** 20;

test("memory() counts live, peak and cached bytes, and a freed block is used again", () => {
  const x = zeros([MiB]);
  assert.equal(memory(), { liveBytes: 4 * MiB, peakBytes: 4 * MiB, cachedBytes: 0 });
  x.dispose();
  assert.equal(memory(), { liveBytes: 0, peakBytes: 4 * MiB, cachedBytes: 4 * MiB });
  resetPeakMemory();
  assert.is(memory().peakBytes, 0);
  using _again = zeros([MiB]);
  assert.is(memory().cachedBytes, 0);
});

test("a passing peak goes back to the system once it has lain unused, or at once with releaseMemory", () => {
  releaseMemory();
  const before = process.memoryUsage.rss();
  const step = () => zeros([MiB]).dispose();
  scope(() => void Array.from({ length: 100 }, () => zeros([MiB / 4])));
  const ages = [0, 1, 2].map(() => {
    step();
    addon.ageMemory(0);
    return memory().cachedBytes / MiB;
  });
  assert.equal(ages, [100, 4, 4]);
  assert.ok(process.memoryUsage.rss() < before + 30 * MiB);
  releaseMemory("cpu");
  assert.is(memory().cachedBytes, 0);
});

test("blocks of sizes that keep changing share their memory, and none overlaps another", () => {
  releaseMemory();
  for (let rows = 128; rows > 0; rows -= 4) zeros([rows, 32_000]).dispose();
  assert.is(memory().cachedBytes, 16 * MiB);
  const held = new Map();
  for (let i = 1; i <= 300; i++) {
    const slot = (i * i) % 23;
    const old = held.get(slot);
    if (old) assert.ok(scope(() => old.x.eq(old.value).all().item()));
    old?.x.dispose();
    held.set(slot, { x: zeros([5000 + ((i * 7919) % 600_000)]).assign(i), value: i });
    if (i % 50 === 0) releaseMemory();
  }
  for (const { x } of held.values()) x.dispose();
  releaseMemory();
  assert.is(memory().cachedBytes, 0);
});

test("a loop of scopes is flat", () => {
  using weight = randn([32, 32], { requiresGrad: true });
  const step = () => scope(() => randn([16, 32]).linear(weight).gelu().softmax().mean().backward());
  step();
  step();
  const before = memory();
  for (let i = 0; i < 200; i++) step();
  assert.equal(memory(), before);
});

test("backward lets go of saved values as it passes them", () => {
  using x = ones([1024], { requiresGrad: true });
  const chain = () =>
    Array.from({ length: 50 })
      .reduce((y) => y.tanh(), x)
      .sum();
  resetPeakMemory();
  // Only the loss and the gradient of x remain, and there were never more than a few gradients at once.
  assert.is(
    leakedBy(() => scope(chain).backward()),
    4 + 4096,
  );
  assert.ok(memory().peakBytes < 55 * 4096);
});

test("an allocation that cannot be met is an error that can be caught", () => {
  assertThrows(() => zeros([2 ** 47]), /^out of memory on cpu: 562949953421312 bytes wanted/);
  assert.is(ones([3]).sum().item(), 3);
});

test("a synchronous loop that disposes nothing stays bounded, graphs included", () => {
  const { stdout, stderr } = runScript(`
    const x = heed.ones([2 ** 18], { requiresGrad: true });
    const survivor = x.mul(x).sum();
    for (let i = 0; i < 700; i++) x.mul(2).relu();
    survivor.backward();
    console.log(JSON.stringify([heed.memory().peakBytes, x.grad.mean().item()]));`);
  assert.is(stderr, "");
  const [peakBytes, gradient] = JSON.parse(stdout);
  assert.ok(peakBytes < 300 * MiB, `${peakBytes / MiB} of 1,400 MiB were live at once`);
  assert.is(gradient, 2);
});

test.run();
