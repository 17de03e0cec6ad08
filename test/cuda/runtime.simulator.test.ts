// What only a simulated machine can show: its trace of waits and instructions, and machines that cannot run CUDA.
import { readFileSync, truncateSync } from "node:fs";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { beamSearch } from "../../src/generate/index.js";
import { autocast, capture, linear, memory, ones, randn, scope, synchronize } from "../../src/index.js";
import { Adam } from "../../src/optim/index.js";
import { trainStep } from "../../src/tasks/translate.js";
import { empty } from "../../src/tensor/kernels.js";
import { accumulatedStep } from "../../src/train/translation-step.js";
import { assertClose, assertThrows, runScript } from "../helpers.js";
import { writeScratch } from "../text/helpers.js";
import { BATCH, smallModel } from "./helpers.js";
import { familyOf, kernelsOf } from "./launches.js";

const trace = writeScratch("trace", "");
process.env.HEED_SIMULATE_TRACE = trace;

/** The kinds of event that the simulator saw while `fn` ran. */
function eventsOf(fn) {
  synchronize();
  truncateSync(trace);
  fn();
  return [...new Set(readFileSync(trace, "utf8").split("\n").filter(Boolean))].sort();
}

/** How often it saw one kind, in the last call of `eventsOf`. */
const countOf = (event) =>
  readFileSync(trace, "utf8")
    .split("\n")
    .filter((line) => line === event).length;

test("a training step never waits for the GPU, and reading its loss does", () => {
  const model = smallModel("cuda");
  const adam = new Adam(model.parameters());
  const step = () => autocast("bfloat16", () => trainStep(model, adam, BATCH));
  assert.equal(
    eventsOf(() => [step(), step()]),
    ["graph", "instantiate"],
  );
  assert.equal(
    eventsOf(() => step().item()),
    ["graph", "mma", "wait", "wgmma"],
  );
});

test("batches of nearly one size share a graph, and learn as they do on the CPU", () => {
  const cut = (tokens, offsets) => {
    const ids = BATCH.source.slice(0, tokens);
    return { source: ids, target: ids, labels: ids, sourceOffsets: offsets, targetOffsets: offsets };
  };
  const steps = [[cut(72, [0, 30, 50, 72])], [cut(66, [0, 3, 30, 50, 66])], [cut(69, [0, 20, 40, 69])]];
  const pair = [cut(72, [0, 30, 50, 72]), cut(20, [0, 20])];
  const losses = (device) => {
    const model = smallModel(device).eval();
    const adam = new Adam(model.parameters(), { lr: 1e-2 });
    const options = { labelSmoothing: 0.1, clipNorm: 1 };
    return [...steps, pair, pair].map((batches) => accumulatedStep(model, adam, batches, options)).map((x) => x.item());
  };
  eventsOf(() => assertClose(losses("cuda"), losses("cpu"), { rtol: 1e-4 }));
  assert.equal(["instantiate", "graph"].map(countOf), [2, 3]);
});

test("beam search replays its step, also while its batch shrinks", () => {
  const model = smallModel("cuda").eval();
  const sources = [[4], [5, 6], [7, 8, 9], [4, 5, 6, 7]];
  eventsOf(() => beamSearch(model, sources, { beam: 2, eos: null, maxTokens: (ids) => (ids.length > 1 ? 6 : 3) }));
  assert.equal(["instantiate", "graph"].map(countOf), [1, 4]);
});

test("sizes that keep changing cause no wait either, and the cache is given back when memory runs out", () => {
  const like = { device: "cuda", dtype: "bool" };
  const queued = ones([1], { device: "cuda" });
  const churn = () => {
    for (let mebibytes = 8; mebibytes < 128; mebibytes *= 1.3)
      scope(() => void [queued.exp(), empty([Math.round(mebibytes) << 20], like)]);
  };
  assert.equal(eventsOf(churn), []);
  const cached = memory("cuda").cachedBytes;
  assert.ok(cached > 400 << 20);
  using _nearlyAll = empty([1792 << 20], like);
  assert.ok(memory("cuda").cachedBytes < cached / 10);
});

test("a graph takes its memory from the cache, if there is no other", () => {
  const [x, step] = [ones([2], { device: "cuda" }), capture((y) => y.add(1))];
  step(x);
  empty([1792 << 20], { device: "cuda", dtype: "bool" }).dispose();
  assertClose(step(x), [2, 2]);
  assert.ok(memory("cuda").cachedBytes < 1 << 20);
});

test("HEED_CUDA_GENERAL=1 leaves products and attention to the general kernels", () => {
  const work = `heed.autocast("bfloat16", () => {
    const on = { device: "cuda" };
    for (const length of [8, 136]) heed.attention(...Array(3).fill(heed.ones([1, 1, length, 64], on)));
    heed.ones([104, 64], on).linear(heed.ones([64, 64], on)).data();
  });`;
  const special = (general) => {
    const launched = kernelsOf(() => runScript(work, { HEED_CUDA_GENERAL: general }));
    return launched.map(familyOf).filter((name) => /(gemm|attention)$/.test(name));
  };
  assert.equal(special("0"), ["short_attention", "long_attention", "hopper_gemm"]);
  assert.equal(special("1"), ["attention", "attention", "gemm"]);
});

test("Hopper's kernel takes y, dx and dw, and leaves small odd shapes to sm_80's and float32 to neither", () => {
  const instructions = (dtype, rows, width) =>
    eventsOf(() =>
      scope(() => {
        const [x, weight] = [rows, 64].map((size) => randn([size, width], { device: "cuda", requiresGrad: true }));
        const h = x.to(dtype);
        const y = autocast(dtype, () => linear(h, weight).add(linear(h, weight))); // the second dx is added to the first
        y.backward(y.detach());
        synchronize();
      }),
    );
  assert.equal(instructions("bfloat16", 64, 64), ["wait", "wgmma"]);
  assert.equal(instructions("bfloat16", 63, 63), ["mma", "wait"]);
  assert.equal(instructions("float32", 64, 64), ["wait"]);
});

test("a weight gradient's long sum is split between blocks, and added to what was there", () => {
  const [x, weight] = [1000, 64].map((size) => ones([size, 64], { device: "cuda" }));
  weight.requiresGrad = true;
  for (const _pass of [1, 2]) autocast("bfloat16", () => linear(x, weight).mul(1).sum()).backward();
  assertClose(weight.grad, Array(64 * 64).fill(2000), { atol: 0, rtol: 0 });
});

test("two GPUs work side by side, and do not mix", () => {
  const [first, second] = ["cuda:0", "cuda:1"].map((device) => ones([2], { device }));
  assertClose(second.add(1).to("cuda").add(first), [3, 3]);
  assertThrows(() => first.add(second), /devices cuda and cuda:1 differ/);
});

for (const [machine, advice] of Object.entries({
  no_gpu: /sees no GPU\. Check nvidia-smi/,
  no_driver: /no NVIDIA driver was found\. Install one/,
  old_driver: /driver is too old for CUDA 13\. Upgrade it/,
  sm_75: /is sm_75, which is too old\. Use a card of sm_80 or newer/,
})) {
  test(`with ${machine}, asking for cuda says so and what to do, and the CPU still works`, () => {
    const script = `console.log(heed.ones([2]).sum().item()); heed.ones([2]).to("cuda");`;
    const { stdout, stderr } = runScript(script, { HEED_SIMULATE: machine });
    assert.is(stdout, "2\n");
    assert.match(stderr, advice);
  });
}

test("a process that ends with live tensors and queued work exits cleanly", () => {
  const { status, stderr } = runScript(`globalThis.x = heed.ones([2], { device: "cuda" }).exp();`);
  assert.equal([status, stderr], [0, ""]);
});

test.run();
