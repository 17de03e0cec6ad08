// Work at its real size, on an H100 that skips its kernels: what would be launched, and the memory that it would take.
import { test } from "uvu";
import * as assert from "uvu/assert";
import { LIMITS } from "../../bench/targets.js";
import { autocast, memory, resetPeakMemory, scope } from "../../src/index.js";
import { PRESETS, TransformerModel } from "../../src/models/index.js";
import { empty, gemm, transposed } from "../../src/tensor/kernels.js";
import { disposeRecordings } from "../../src/train/step.js";
import { accumulatedStep, paperAdam } from "../../src/train/translation-step.js";
import { launchesOf } from "./launches.js";

process.env.HEED_SIMULATE = "idle_h100";

const device = "cuda";

/** The launches of a replayed step on sentences of one length, and the most memory that any step took. */
function stepOf(preset, vocab, sentences, length) {
  const model = new TransformerModel({ ...PRESETS[preset], vocab }).to(device);
  const adam = paperAdam(model, 1e-4);
  const ids = new Int32Array(sentences * length);
  const offsets = Array.from({ length: sentences + 1 }, (_, i) => i * length);
  const batch = { source: ids, target: ids, labels: ids, sourceOffsets: offsets, targetOffsets: offsets };
  const step = () =>
    autocast("bfloat16", () => accumulatedStep(model, adam, [batch], { labelSmoothing: 0.1 })).dispose();
  resetPeakMemory();
  step();
  step();
  const launches = launchesOf(step);
  const { peakBytes } = memory(device);
  disposeRecordings(adam);
  return { launches, peakBytes, leftBytes: memory(device).liveBytes };
}

test("the base step at 24,576 tokens a side fits its limits of memory and launches, and all of its products and norms take the fast kernels", () => {
  const { launches, peakBytes, leftBytes } = stepOf("base", 37_000, 768, 32);
  assert.ok(peakBytes / 2 ** 20 <= LIMITS.step.most, `${peakBytes / 2 ** 20} MiB`);
  assert.ok(leftBytes < peakBytes / 4, "its recording was not freed");
  assert.ok(launches.length <= 420, `${launches.length} launches`);
  const named = (pattern) => launches.filter(({ kernel }) => pattern.test(kernel));
  // Three products for each of 66 linear layers and 3 chunks of logits; 30 norms each way.
  assert.equal(
    [/gemm/, /^hopper_gemm<.*256>/, /norm/, /^packed_norm.*BFloat16/, /^adam/].map((pattern) => named(pattern).length),
    [207, 207, 60, 60, 1],
  );
  assert.ok(
    named(/gemm/).every(({ blocks }) => blocks >= 120),
    "a product leaves processors idle",
  );
});

test("a vocabulary of an odd size leaves only its last few columns to another kernel than Hopper's", () => {
  const { launches } = stepOf("tiny", 9715, 256, 16);
  const others = launches.map(({ kernel }) => kernel).filter((name) => /^(few_rows_)?gemm/.test(name));
  assert.equal(others, Array(2).fill("few_rows_gemm<BFloat16>")); // one for each chunk of logits
});

test("narrow and small products spread over the GPU", () => {
  const matrix = (rows, columns, dtype = "bfloat16") => empty([rows, columns], { device, dtype });
  const first = (c, a, b) => {
    const [{ kernel, blocks }] = launchesOf(() => gemm(c, a, b, { accumulate: true }));
    return [kernel, blocks];
  };
  const y = (m, n, k) => first(matrix(m, n), matrix(m, k), transposed(matrix(n, k)));
  const dw = (m, n, k) => first(matrix(n, k, "float32"), transposed(matrix(m, n)), matrix(m, k));
  scope(() => {
    assert.equal(y(4, 512, 512), ["few_rows_gemm<BFloat16>", 32]);
    assert.equal(y(4096, 256, 128), ["hopper_gemm<K, K, 64>", 128]);
    assert.equal(y(4096, 384, 128), ["hopper_gemm<K, K, 128>", 96]);
    assert.equal(dw(4096, 128, 128), ["hopper_gemm<MN, MN, 64>", 64]);
  });
});

test.run();
