// heed's side of each workload. peer_runs.py is PyTorch's.
import { attention, autocast, capture, noGrad, packedAttention, rand, randn, scope, type Tensor, tensor } from "heed";
import { beamSearch } from "heed/generate";
import { TransformerModel } from "heed/models";
import { AdditiveAttention } from "heed/nn";
import { disposeRecordings } from "../dist/train/step.js";
import { accumulatedStep, paperAdam } from "../dist/train/translation-step.js";
import type { BenchDevice, Settings, TimedKind, Workload } from "./workloads.js";

/** A workload that is set up. */
export interface Prepared {
  run(): unknown;
  /** What to dispose once it has been timed. */
  tensors(): Iterable<{ dispose(): void }>;
}

interface Place {
  device: BenchDevice;
  dtype: Workload["dtype"];
}

const SPECIAL_TOKENS = 4;

function randomIds(count: number, vocab: number): Int32Array {
  const draws = scope(() => rand([count]).data());
  return Int32Array.from(draws, (draw) => SPECIAL_TOKENS + draw * (vocab - SPECIAL_TOKENS));
}

function offsetsOf(lengths: number[]): number[] {
  const offsets = [0];
  for (const length of lengths) offsets.push(offsets[offsets.length - 1] + length);
  return offsets;
}

function attending(
  shape: number[],
  place: Place,
  backward: boolean,
  attend: (q: Tensor, k: Tensor, v: Tensor) => Tensor,
): Prepared {
  const [q, k, v] = [0, 1, 2].map(() => randn(shape, { ...place, requiresGrad: true }));
  if (!backward) return { run: () => noGrad(() => attend(q, k, v)), tensors: () => [q, k, v] };
  const dy = randn(shape, place);
  return {
    run() {
      attend(q, k, v).backward(dy);
      for (const x of [q, k, v]) x.grad = null;
    },
    tensors: () => [q, k, v, dy],
  };
}

const RUNS: { [K in TimedKind]: (settings: Settings[K], place: Place) => Prepared } = {
  attention({ shape, causal, backward }, place) {
    return attending(shape, place, backward, (q, k, v) => attention(q, k, v, { causal }));
  },

  windowed({ shape, window, backward }, place) {
    return attending(shape, place, backward, (q, k, v) => attention(q, k, v, { causal: true, window }));
  },

  capped({ shape, softcap, backward }, place) {
    return attending(shape, place, backward, (q, k, v) => attention(q, k, v, { softcap }));
  },

  additive({ shape: [batch, heads, length, width], backward }, place) {
    const layer = new AdditiveAttention({ dModel: width }).to(place.device).to(place.dtype);
    const { run, tensors } = attending([batch * heads, length, width], place, backward, (q, k) => layer.forward(q, k));
    return { run, tensors: () => [...tensors(), ...layer.parameters()] };
  },

  packed({ lengths, heads, width, dropout, backward }, place) {
    const offsets = offsetsOf(lengths);
    // On the device beforehand, as the peer's mask is.
    const queryOffsets = tensor(offsets, { dtype: "int32", device: place.device });
    const options = { queryOffsets, maxQueryLength: Math.max(...lengths), dropout };
    const shape = [offsets[lengths.length], heads, width];
    const { run, tensors } = attending(shape, place, backward, (q, k, v) => packedAttention(q, k, v, options));
    return { run, tensors: () => [...tensors(), queryOffsets] };
  },

  gemm({ m, n, k, product }, place) {
    const [x, w, dy] = [randn([m, k], place), randn([n, k], place), randn([m, n], place)];
    const products = { y: () => x.matmul(w.transpose()), dx: () => dy.matmul(w), dw: () => dy.transpose().matmul(x) };
    return { run: products[product], tensors: () => [x, w, dy] };
  },

  softmax({ shape }, place) {
    const x = randn(shape, place);
    return { run: () => x.softmax(), tensors: () => [x] };
  },

  copy({ shape }, place) {
    const x = randn(shape, place);
    return { run: () => x.clone(), tensors: () => [x] };
  },

  overhead({ values, ops }, place) {
    const x = tensor(values, { ...place, requiresGrad: true });
    return {
      run() {
        let y = x;
        for (let done = 0; done < ops; done += 2) y = y.mul(x).tanh();
        y.sum().backward();
      },
      tensors: () => [x],
    };
  },

  // Parameters are float32 on every device, and `dtype` is that of the activations.
  step({ model: preset, vocab, sentences, length, lr, labelSmoothing }, { device, dtype }) {
    const model = new TransformerModel({ ...preset, vocab }).to(device);
    const adam = paperAdam(model, lr);
    const [source, target, labels] = [0, 1, 2].map(() => randomIds(sentences * length, vocab));
    const offsets = offsetsOf(Array(sentences).fill(length));
    const batch = { source, target, labels, sourceOffsets: offsets, targetOffsets: offsets };
    return {
      run: () => autocast(dtype, () => accumulatedStep(model, adam, [batch], { labelSmoothing })),
      tensors: () => [
        { dispose: () => disposeRecordings(adam) },
        ...model.stateDict().values(),
        ...adam.stateDict().values(),
      ],
    };
  },

  decode({ model: preset, vocab, sentences, length, beam }, { device, dtype }) {
    const model = new TransformerModel({ ...preset, vocab }).to(device).to(dtype).eval();
    const sources = Array.from({ length: sentences }, () => randomIds(length, vocab));
    return {
      run: () => beamSearch(model, sources, { beam, eos: null, maxTokens: length }),
      tensors: () => model.stateDict().values(),
    };
  },
};

/** What the peer replays as a CUDA graph, and heed would not by itself. A step and a search make their own recordings. */
const REPLAYED: readonly TimedKind[] = [
  "attention",
  "windowed",
  "capped",
  "additive",
  "packed",
  "gemm",
  "softmax",
  "copy",
];

/** Sets a workload up, to be run op by op. Each call of the result's `run` frees what it makes. */
export function prepareEager<K extends TimedKind>({ kind, settings, device, dtype }: Workload<K>): Prepared {
  const { run, tensors } = RUNS[kind](settings, { device, dtype });
  return { run: () => scope(() => void run()), tensors };
}

/** Sets a workload up as it is timed: on a GPU, to be replayed wherever the peer's is. */
export function prepare(workload: Workload<TimedKind>): Prepared {
  const eager = prepareEager(workload);
  if (workload.device === "cpu" || !REPLAYED.includes(workload.kind)) return eager;
  const replay = capture(() => void eager.run());
  return { run: replay, tensors: () => [replay, ...eager.tensors()] };
}
