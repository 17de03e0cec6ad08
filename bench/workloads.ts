// What is timed, as plain data: heed sets a workload up in runs.ts, and PyTorch gets the same object as JSON.
import { type DType, randn, scope } from "heed";
import { PRESETS, type Preset } from "heed/models";
import { TARGETS, type Target } from "./targets.js";

export const SUITES = ["attention", "gemm", "softmax", "overhead", "step", "decode"] as const;
export type Suite = (typeof SUITES)[number];
export type BenchDevice = "cpu" | "cuda";

/** The settings of each kind of work. */
export interface Settings {
  attention: { shape: number[]; causal: boolean; backward: boolean };
  packed: { lengths: number[]; heads: number; width: number; dropout: number; backward: boolean };
  gemm: { m: number; n: number; k: number; product: "y" | "dx" | "dw" };
  softmax: { shape: number[] };
  overhead: { values: number[]; ops: number };
  step: { model: Preset; vocab: number; sentences: number; length: number; lr: number; labelSmoothing: number };
  decode: { model: Preset; vocab: number; sentences: number; length: number; beam: number };
}
export type Kind = keyof Settings;

/** How much one call does: its rate is `amount` units a second if it takes a second. */
export interface Work {
  amount: number;
  unit: "GFLOP/s" | "GB/s" | "ops/s" | "tokens/s";
}

type Entry<K extends Kind = Kind> = {
  [Each in K]: { kind: Each; name: string; settings: Settings[Each]; work: Work; target?: Target; dtype?: DType };
}[K];
export type Workload<K extends Kind = Kind> = Entry<K> & { suite: Suite; device: BenchDevice; dtype: DType };

const SHAPES = {
  cpu: {
    attention: ["64x8x32x64", "4x8x512x64", "1x8x2048x64"],
    gemm: ["1024x1024x1024", "2048x2048x512", "2048x512x2048", "2048x10000x128", "32x2048x512", "1x2048x512"],
    softmax: ["4096x512", "512x37000"],
    step: { tiny: "128x16", base: "32x32" },
    decode: ["1x32", "32x32"],
    packedSentences: 56,
  },
  cuda: {
    attention: ["768x8x32x64", "32x8x512x64", "4x32x4096x64", "4x16x4096x128", "1x16x16384x128"],
    gemm: ["4096x4096x4096", "8192x8192x8192", "25000x512x512", "25000x2048x512", "25000x512x2048", "25000x37000x512"],
    softmax: ["65536x1024", "8192x37000"],
    step: { tiny: "256x16", base: "768x32" },
    decode: ["1x32", "256x32"],
    packedSentences: 784,
  },
};
const VOCAB = { tiny: 10_000, base: 37_000 };

const sizesOf = (shape: string): number[] => shape.split("x").map(Number);
const passOf = (backward: boolean): string => (backward ? "fwd+bwd" : "fwd");

/** Forward is two products over the query-key pairs, and backward five more. */
function attentionWork(pairs: number, width: number, backward: boolean): Work {
  return { amount: (2 * (backward ? 7 : 2) * pairs * width) / 1e9, unit: "GFLOP/s" };
}

/** Shapes are batch × heads × length × width. */
function attention(device: BenchDevice): Entry[] {
  return SHAPES[device].attention.flatMap((label) => {
    const shape = sizesOf(label);
    const [batch, heads, length, width] = shape;
    return [false, true].flatMap((causal) =>
      [false, true].map(
        (backward): Entry => ({
          kind: "attention",
          name: `attention ${label}${causal ? " causal" : ""} ${passOf(backward)}`,
          settings: { shape, causal, backward },
          work: attentionWork((batch * heads * length ** 2) / (causal ? 2 : 1), width, backward),
          target: TARGETS[device].attention(length, backward),
        }),
      ),
    );
  });
}

/** Every length from 5 to 60 equally often, out of order. Only the real tokens count as work, on both sides. */
function packed(device: BenchDevice): Entry[] {
  const lengths = Array.from({ length: SHAPES[device].packedSentences }, (_, i) => 5 + ((23 * i) % 56));
  const [heads, width] = [8, 64];
  const pairs = heads * lengths.reduce((sum, length) => sum + length ** 2, 0);
  return [false, true].map((backward) => ({
    kind: "packed",
    name: `attention packed ${lengths.length}x${heads}x(5-60)x${width} dropout ${passOf(backward)}`,
    settings: { lengths, heads, width, dropout: 0.1, backward },
    work: attentionWork(pairs, width, backward),
  }));
}

/** The three products of a linear layer y = x[m, k] · w[n, k]ᵀ. Shapes are m × n × k. */
function gemm(device: BenchDevice): Entry[] {
  return SHAPES[device].gemm.flatMap((label) => {
    const [m, n, k] = sizesOf(label);
    return (["y", "dx", "dw"] as const).map((product) => ({
      kind: "gemm",
      name: `gemm ${label} ${product}`,
      settings: { m, n, k, product },
      work: { amount: (2 * m * n * k) / 1e9, unit: "GFLOP/s" },
      target: TARGETS[device].gemm(m),
    }));
  });
}

/** Each element is read once and written once. */
function softmax(device: BenchDevice): Entry[] {
  return SHAPES[device].softmax.map((label) => {
    const [rows, width] = sizesOf(label);
    return {
      kind: "softmax",
      name: `softmax ${label}`,
      settings: { shape: [rows, width] },
      work: { amount: (2 * rows * width * (device === "cuda" ? 2 : 4)) / 1e9, unit: "GB/s" },
      target: TARGETS[device].softmax,
    };
  });
}

/** Both sides get the same values: those below 1 shrink through the subnormals, which some processors find slow. */
function overhead(device: BenchDevice): Entry[] {
  const ops = 1000;
  return [
    {
      kind: "overhead",
      name: `overhead ${ops} ops fwd+bwd`,
      settings: { values: scope(() => Array.from(randn([8]).data())), ops },
      work: { amount: ops, unit: "ops/s" },
      target: TARGETS[device].overhead,
      dtype: "float32",
    },
  ];
}

/** Shapes are sentences × tokens, on each side. */
function step(device: BenchDevice): Entry[] {
  return (["tiny", "base"] as const).map((preset) => {
    const label = SHAPES[device].step[preset];
    const [sentences, length] = sizesOf(label);
    return {
      kind: "step",
      name: `step ${preset} ${label}`,
      settings: { model: PRESETS[preset], vocab: VOCAB[preset], sentences, length, lr: 1e-4, labelSmoothing: 0.1 },
      work: { amount: sentences * length, unit: "tokens/s" },
      target: TARGETS[device].step[preset],
    };
  });
}

function decode(device: BenchDevice): Entry[] {
  return SHAPES[device].decode.map((label) => {
    const [sentences, length] = sizesOf(label);
    return {
      kind: "decode",
      name: `decode base ${label}`,
      settings: { model: PRESETS.base, vocab: VOCAB.base, sentences, length, beam: 4 },
      work: { amount: sentences * length, unit: "tokens/s" },
      target: TARGETS[device].decode(sentences),
    };
  });
}

/** Every workload of a device, in the order of `SUITES`. */
export function workloadsOf(device: BenchDevice): Workload[] {
  const dtype = device === "cuda" ? "bfloat16" : "float32";
  return [attention, packed, gemm, softmax, overhead, step, decode]
    .flatMap((entries) => entries(device))
    .map((entry) => ({ dtype, ...entry, device, suite: entry.kind === "packed" ? "attention" : entry.kind }));
}

/** The workloads that are in one of `suites`, if any is named, and have `filter` in their names. */
export function select(workloads: Workload[], suites: string[], filter = ""): Workload[] {
  const unknown = suites.find((name) => !SUITES.includes(name as Suite));
  if (unknown !== undefined) throw new Error(`unknown suite "${unknown}": expected ${SUITES.join(", ")}`);
  const chosen = workloads.filter(
    ({ suite, name }) => (!suites.length || suites.includes(suite)) && name.includes(filter),
  );
  if (chosen.length === 0)
    throw new Error(`no workload${suites.length ? ` of ${suites.join(", ")}` : ""} matches "${filter}"`);
  return chosen;
}
