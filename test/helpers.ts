// What the engine's tests share.
import { spawnSync } from "node:child_process";
import * as assert from "uvu/assert";
import { tensor, unfused } from "../src/index.js";
import { addon } from "../src/native/addon.js";
import * as functions from "../src/ops/functions.js";
import { releaseSpares } from "../src/tensor/storage.js";

/** The ops whose first argument is a tensor, by name. */
export const ops = { ...functions };

/** The values of a tensor, a number or nested arrays, as one flat array. */
export function flat(x) {
  if (typeof x?.data === "function") return Array.from(x.data()); // of the sources, or of the built package
  return ArrayBuffer.isView(x) ? Array.from(x) : [x].flat(Infinity);
}

/** Each value must be within atol + rtol · |expected|. NaN matches only NaN, and an infinity only itself. */
export function assertClose(actual, expected, { atol = 1e-6, rtol = 1e-6, what = "values" } = {}) {
  const [found, wanted] = [flat(actual), flat(expected)];
  assert.is(found.length, wanted.length, `${what}: ${found.length} elements, expected ${wanted.length}`);
  const matches = (x, y) => (Number.isFinite(y) ? Math.abs(x - y) <= atol + rtol * Math.abs(y) : Object.is(x, y));
  const bad = wanted.findIndex((y, i) => !matches(found[i], y));
  assert.is(bad, -1, `${what}: element ${bad} is ${found[bad]}, expected ${wanted[bad]}`);
}

/** `fn` must throw an error whose message matches. */
export function assertThrows(fn, pattern) {
  try {
    fn();
  } catch (error) {
    return assert.ok(pattern.test(error.message), `"${error.message}" does not match ${pattern}`);
  }
  assert.unreachable(`nothing was thrown for ${pattern}`);
}

/** A float64 leaf that wants a gradient. */
export function leaf(data, options = {}) {
  return tensor(data, { dtype: "float64", requiresGrad: true, ...options });
}

export function ints(data) {
  return tensor(data, { dtype: "int32" });
}

/** Runs `fn` on the fused ops, and again on their twins. */
export function bothWays(fn) {
  fn();
  unfused(fn);
}

/** The bytes that `fn` allocates and does not release. Unlike `memory()`, this does not depend on the collector. */
export function leakedBy(fn) {
  const { allocate, release } = addon;
  const live = new Map();
  releaseSpares();
  addon.allocate = (owner, bytes, device) => {
    const handle = allocate(owner, bytes, device);
    live.set(handle, bytes);
    return handle;
  };
  addon.release = (handle) => {
    live.delete(handle);
    release(handle);
  };
  try {
    fn();
    releaseSpares();
  } finally {
    Object.assign(addon, { allocate, release });
  }
  return [...live.values()].reduce((a, b) => a + b, 0);
}

/** Fills every new block with NaN, so that a kernel fails if it reads old contents or leaves an element unwritten. */
export function poisonNewMemory() {
  const { allocate } = addon;
  const poison = new Uint8Array(1 << 22).fill(0xff);
  addon.allocate = (owner, bytes, device) => {
    const handle = allocate(owner, bytes, device);
    addon.upload(handle, 0, poison.subarray(0, bytes));
    return handle;
  };
}

/** Numbers in [0, 1) from Marsaglia's xorshift, so that test data does not depend on the generator under test. */
export function generator(seed = 1) {
  let state = Math.imul(seed, 0x9e3779b9);
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 8) / 2 ** 24;
  };
}

/** Runs an ES module in a process of its own, with the library in scope as `heed`. */
export function runScript(source, env = {}) {
  const code = `import * as heed from "${new URL("../src/index.ts", import.meta.url)}";\n${source}`;
  const args = ["--import", "tsx", "--input-type=module", "--eval", code];
  return spawnSync(process.execPath, args, { env: { ...process.env, ...env }, encoding: "utf8" });
}
