import { test } from "uvu";
import * as assert from "uvu/assert";
import { getRngState, manualSeed, rand, randn, setRngState, setThreads } from "../../src/index.js";
import { assertClose, assertThrows, flat } from "../helpers.js";

/** Philox4x32-10, as Salmon et al. (2011) define it. */
function philox(counter, key) {
  let [[a, b, c, d], [key0, key1]] = [counter.map(BigInt), key.map(BigInt)];
  for (let round = 0; round < 10; round++, key0 += 0x9e3779b9n, key1 += 0xbb67ae85n) {
    const [first, second] = [a * 0xd2511f53n, c * 0xcd9e8d57n];
    [a, b, c, d] = [(second >> 32n) ^ b ^ key0, second, (first >> 32n) ^ d ^ key1, first].map((x) =>
      BigInt.asUintN(32, x),
    );
  }
  return [a, b, c, d].map(Number);
}

test("rand gives the top 24 bits of Philox4x32-10, whose known answers are published", () => {
  assert.equal(philox([0, 0, 0, 0], [0, 0]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
  for (const [low, high, calls] of [
    [0, 0, 0],
    [0xa4093822, 0x1f31d0, 12345],
  ]) {
    setRngState({ seed: high * 2 ** 32 + low, calls });
    const words = Array.from({ length: 37 }, (_, i) => philox([i, 0, calls, 0], [low, high]).slice(0, 2)).flat();
    assert.equal(
      flat(rand([74])),
      words.map((word) => (word >>> 8) / 2 ** 24),
    );
  }
});

test("rand is uniform in [0, 1), in bfloat16 too, and randn is standard normal", () => {
  manualSeed(1);
  const moments = (x) => [x, x.mul(x), x.mul(x).mul(x).mul(x)].map((power) => power.mean().item());
  assertClose(moments(rand([1e5])), [1 / 2, 1 / 3, 1 / 5], { atol: 0.005 });
  assertClose(moments(randn([1e5])), [0, 1, 3], { atol: 0.015, rtol: 0.03 });
  assert.ok(rand([1e4], { dtype: "bfloat16" }).max().item() < 1);
});

test("a seed decides every draw, whatever the number of threads, and each call is fresh", () => {
  const draws = (seed, threads) => {
    manualSeed(seed);
    setThreads(threads);
    return [randn([9001]), randn([9001])].map((x) => x.data().join());
  };
  const [first, again, other] = [draws(3, 1), draws(3, 3), draws(4, 1)];
  assert.ok(first[0] === again[0] && first[1] === again[1]);
  assert.is(new Set([...first, ...other]).size, 4);
});

test("a saved state survives JSON and replays what followed it", () => {
  rand([1]);
  const state = getRngState();
  const expected = flat(rand([5]));
  setRngState(JSON.parse(JSON.stringify(state)));
  assert.equal(flat(rand([5])), expected);
});

test("bad seeds, states and types are refused", () => {
  for (const seed of [-1, 0.5, 2 ** 53, "1", undefined])
    assertThrows(() => manualSeed(seed), /^manualSeed: the seed must be/);
  for (const state of [undefined, { seed: 1 }]) assertThrows(() => setRngState(state), /^setRngState: /);
  assertThrows(() => rand([1], { dtype: "int32" }), /^rand: expected a floating type/);
});

test("the largest seed can be used", () => {
  manualSeed(2 ** 53 - 1);
  assert.is(rand([1]).item(), (philox([0, 0, 0, 0], [2 ** 32 - 1, 2 ** 21 - 1])[0] >>> 8) / 2 ** 24);
});

test.run();
