import { test } from "uvu";
import * as assert from "uvu/assert";
import { capture, full, linear, randn, scope } from "../../src/index.js";
import { captureCases } from "../capture/capture-cases.js";
import { flat } from "../helpers.js";
import { decodingCases } from "../ops/decoding-cases.js";

const device = "cuda";
captureCases(test, device);
decodingCases(test, device);

test("the working memory of a graph's kernels is never given to a tensor", () => {
  // A long sum goes in two stages, with working memory between them.
  const step = capture((x) => linear(x, x).sum());
  const x = randn([300, 16], { device });
  const expected = [step(x), step(x)].map((y) => y.item());
  const bystanders = Array.from({ length: 60 }, (_, i) => full([Math.ceil(1.2 ** i)], 1, { device }));
  assert.equal([step(x).item(), step(x).item()], expected);
  assert.ok(bystanders.every((y) => scope(() => flat(y).every((value) => value === 1))));
});

test("a graph still runs after one of its kernels has been launched with less shared memory", () => {
  const [long, short] = [20_000, 13_000].map((width) => randn([1, width], { device }));
  const step = capture((x) => x.softmax());
  const expected = [1, 2].map(() => flat(step(long)))[0];
  short.softmax();
  assert.equal(flat(step(long)), expected);
});

test.run();
