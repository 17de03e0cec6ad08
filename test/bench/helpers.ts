import { memory, synchronize } from "heed";
import * as assert from "uvu/assert";
import { prepare } from "../../bench/runs.js";
import { workloadsOf } from "../../bench/workloads.js";

const model = { dModel: 16, heads: 2, dFF: 32, encoderLayers: 1, decoderLayers: 1, dropout: 0.1, normFirst: false };
const SMALL = {
  attention: { shape: [1, 2, 5, 8] },
  windowed: { shape: [1, 2, 5, 8], window: 2 },
  capped: { shape: [1, 2, 5, 8] },
  additive: { shape: [1, 2, 5, 8] },
  packed: { lengths: [3, 6], heads: 2, width: 8 },
  gemm: { m: 3, n: 8, k: 16 },
  softmax: { shape: [3, 9] },
  copy: { shape: [3, 9] },
  overhead: { ops: 4 },
  step: { model, vocab: 24, sentences: 2, length: 3 },
  decode: { model, vocab: 24, sentences: 2, length: 3 },
};

/** Each different thing that a device's workloads do, at a size that takes no time. */
export function smallWorkloads(device) {
  const small = workloadsOf(device).map((w) => ({ ...w, settings: { ...w.settings, ...SMALL[w.kind] } }));
  const keyOf = ({ kind, settings, limit }) => JSON.stringify([kind, settings, limit]);
  return small.filter((w, i) => i === small.findIndex((other) => keyOf(other) === keyOf(w)));
}

/** Every workload must run again and again, and from its second call on keep no more memory. */
export function checkWorkloads(device) {
  for (const workload of smallWorkloads(device)) {
    const { run, tensors } = prepare(workload);
    const [, second, third] = [1, 2, 3].map(() => {
      run();
      synchronize();
      return memory(device).liveBytes;
    });
    assert.ok(third <= second, `a call of ${workload.name} leaves ${third - second} bytes`);
    for (const x of tensors()) x.dispose();
  }
}
