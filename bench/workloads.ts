// What is timed, as plain data: heed sets a workload up in runs.ts, and PyTorch gets the same object as JSON.
import { randn, scope } from "heed";
import { PRESETS, type Preset } from "heed/models";
import { LIMITS, type Limit, TARGETS, type Target } from "./targets.js";

/** The suites that run when none is named. */
const DEFAULT_SUITES = ["attention", "gemm", "softmax", "overhead", "step", "decode", "memory", "epoch"] as const;
export const SUITES = [...DEFAULT_SUITES, "odd", "lengths"] as const;
export type Suite = (typeof SUITES)[number];
export type BenchDevice = "cpu" | "cuda";
export type Precision = "float32" | "bfloat16";

/** The precision that each device is timed in, unless another is asked for. */
export const USUAL_DTYPE = { cpu: "float32", cuda: "bfloat16" } as const;

/** The settings of each kind of work. */
export interface Settings {
  attention: { shape: number[]; causal: boolean; backward: boolean };
  windowed: { shape: number[]; window: number; backward: boolean };
  capped: { shape: number[]; softcap: number; backward: boolean };
  additive: { shape: number[]; backward: boolean };
  packed: { lengths: number[]; heads: number; width: number; dropout: number; backward: boolean };
  gemm: { m: number; n: number; k: number; product: "y" | "dx" | "dw" };
  softmax: { shape: number[] };
  copy: { shape: number[] };
  overhead: { values: number[]; ops: number };
  step: { model: Preset; vocab: number; sentences: number; length: number; lr: number; labelSmoothing: number };
  decode: { model: Preset; vocab: number; sentences: number; length: number; beam: number };
  epoch: { corpus: string };
  preparation: { corpus: string };
}
export type Kind = keyof Settings;
/** The kinds that are one call, made again and again. */
export type TimedKind = Exclude<Kind, "epoch" | "preparation">;

/** How much one call does: its rate is `amount` units a second if it takes a second. */
export interface Work {
  amount: number;
  unit: "GFLOP/s" | "GB/s" | "ops/s" | "tokens/s";
  /** The arithmetic of its matrix products, where those are most of it. */
  gflop?: number;
}

type Entry<K extends Kind = Kind> = {
  [Each in K]: {
    kind: Each;
    name: string;
    settings: Settings[Each];
    work: Work;
    target?: Target;
    limit?: Limit;
    dtype?: Precision;
  };
}[K];
export type Workload<K extends Kind = Kind> = Entry<K> & { suite: Suite; device: BenchDevice; dtype: Precision };

const SHAPES = {
  cpu: {
    attention: ["64x8x32x64", "4x8x512x64", "1x8x2048x64"],
    gemm: ["1024x1024x1024", "2048x2048x512", "2048x512x2048", "2048x10000x128", "32x2048x512", "1x2048x512"],
    softmax: ["4096x512", "512x37000"],
    step: { tiny: "128x16", base: "32x32" },
    decode: ["1x32", "32x32"],
    packedSentences: 56,
    lengths: [16, 32, 64, 128, 256, 512, 1024, 2048, 4096],
  },
  cuda: {
    attention: ["768x8x32x64", "32x8x512x64", "4x32x4096x64", "4x16x4096x128", "1x16x16384x128"],
    gemm: ["4096x4096x4096", "8192x8192x8192", "25000x512x512", "25000x2048x512", "25000x512x2048", "25000x37000x512"],
    softmax: ["65536x1024", "8192x37000"],
    step: { tiny: "256x16", base: "768x32" },
    decode: ["1x32", "256x32"],
    packedSentences: 784,
    lengths: [16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768],
  },
};
const VOCAB = { tiny: 10_000, base: 37_000 };
/** The amount is known once the text is read. */
const OF_CORPUS: Work = { amount: 0, unit: "tokens/s" };

const sizesOf = (shape: string): number[] => shape.split("x").map(Number);
const passOf = (backward: boolean): string => (backward ? "fwd+bwd" : "fwd");
const arithmetic = (flop: number): Work => ({ amount: flop / 1e9, unit: "GFLOP/s", gflop: flop / 1e9 });

/** Forward is two products over the query-key pairs, and backward five more. */
function attentionWork(pairs: number, width: number, backward: boolean): Work {
  return arithmetic(2 * (backward ? 7 : 2) * pairs * width);
}

/** Forward, and forward with backward. A shape is batch × heads × length × width. */
function attention(label: string, causal: boolean): Entry<"attention">[] {
  const shape = sizesOf(label);
  const [batch, heads, length, width] = shape;
  return [false, true].map((backward) => ({
    kind: "attention",
    name: `attention ${label}${causal ? " causal" : ""} ${passOf(backward)}`,
    settings: { shape, causal, backward },
    work: attentionWork((batch * heads * length ** 2) / (causal ? 2 : 1), width, backward),
  }));
}

/** Causal attention to the last `window` keys. Only those count as work, on both sides. */
function windowed(label: string, window: number): Entry[] {
  const shape = sizesOf(label);
  const [batch, heads, length, width] = shape;
  return [false, true].map((backward) => ({
    kind: "windowed",
    name: `attention ${label} window ${window} ${passOf(backward)}`,
    settings: { shape, window, backward },
    work: attentionWork(batch * heads * window * (length - (window - 1) / 2), width, backward),
  }));
}

function capped(label: string, softcap: number): Entry[] {
  return attention(label, false).map(({ settings: { shape, backward }, work }) => ({
    kind: "capped",
    name: `attention ${label} softcap ${passOf(backward)}`,
    settings: { shape, softcap, backward },
    work,
  }));
}

/**
 * `AdditiveAttention` on the same queries and keys, with each head as a sentence. Its rate counts the dot product's
 * arithmetic, so that the two rates compare as their times do.
 */
function additive(label: string): Entry[] {
  return attention(label, false).map(({ settings: { shape, backward }, work: { amount, unit } }) => ({
    kind: "additive",
    name: `attention ${label} additive ${passOf(backward)}`,
    settings: { shape, backward },
    work: { amount, unit },
  }));
}

/** Every length from 5 to 60 equally often, out of order. Only the real tokens count as work, on both sides. */
function packed(sentences: number): Entry[] {
  const lengths = Array.from({ length: sentences }, (_, i) => 5 + ((23 * i) % 56));
  const [heads, width] = [8, 64];
  const pairs = heads * lengths.reduce((sum, length) => sum + length ** 2, 0);
  return [false, true].map((backward) => ({
    kind: "packed",
    name: `attention packed ${lengths.length}x${heads}x(5-60)x${width} dropout ${passOf(backward)}`,
    settings: { lengths, heads, width, dropout: 0.1, backward },
    work: attentionWork(pairs, width, backward),
  }));
}

/** The three products of a linear layer y = x[m, k] · w[n, k]ᵀ. A shape is m × n × k. */
function gemm(label: string): Entry<"gemm">[] {
  const [m, n, k] = sizesOf(label);
  return (["y", "dx", "dw"] as const).map((product) => ({
    kind: "gemm",
    name: `gemm ${label} ${product}`,
    settings: { m, n, k, product },
    work: arithmetic(2 * m * n * k),
  }));
}

/** Each element is read once and written once. */
function softmax(label: string, dtype: Precision): Entry<"softmax"> {
  const [rows, width] = sizesOf(label);
  return {
    kind: "softmax",
    name: `softmax ${label}`,
    settings: { shape: [rows, width] },
    work: { amount: (2 * rows * width * (dtype === "bfloat16" ? 2 : 4)) / 1e9, unit: "GB/s" },
  };
}

/** Both sides get the same values: those below 1 shrink through the subnormals, which some processors find slow. */
function overhead(ops: number): Entry {
  return {
    kind: "overhead",
    name: `overhead ${ops} ops fwd+bwd`,
    settings: { values: scope(() => Array.from(randn([8]).data())), ops },
    work: { amount: ops, unit: "ops/s" },
    dtype: "float32",
  };
}

/** A shape is sentences × tokens, on each side. A token meets each weight in three products: y, dx and dw. */
function step(name: string, model: Preset, vocab: number, label: string): Entry {
  const [sentences, length] = sizesOf(label);
  const { dModel, dFF, encoderLayers, decoderLayers } = model;
  const weights = dModel * (encoderLayers * (4 * dModel + 2 * dFF) + decoderLayers * (8 * dModel + 2 * dFF) + vocab);
  return {
    kind: "step",
    name: `step ${name} ${label}`,
    settings: { model, vocab, sentences, length, lr: 1e-4, labelSmoothing: 0.1 },
    work: { amount: sentences * length, unit: "tokens/s", gflop: (6 * weights * sentences * length) / 1e9 },
  };
}

function decode(name: string, model: Preset, vocab: number, label: string): Entry<"decode"> {
  const [sentences, length] = sizesOf(label);
  return {
    kind: "decode",
    name: `decode ${name} ${label}`,
    settings: { model, vocab, sentences, length, beam: 4 },
    work: { amount: sentences * length, unit: "tokens/s" },
  };
}

/** Sizes that no kernel was tuned for, and models of other widths, with two layers in each stack. */
function odd(dtype: Precision): Entry[] {
  const model = (dModel: number, heads: number, dFF: number): [string, Preset] => [
    `width ${dModel}`,
    { ...PRESETS.tiny, dModel, heads, dFF, encoderLayers: 2, decoderLayers: 2 },
  ];
  return [
    ...["4099x64x64", "777x200x93", "1501x1283x321", "1023x769x1025", "7x1024x1024"].flatMap(gemm),
    ...attention("53x6x19x48", false),
    ...attention("5x3x197x80", true),
    ...attention("1x5x1001x128", false),
    ...["30001x77", "129x5003"].map((label) => softmax(label, dtype)),
    step(...model(64, 2, 256), 3001, "61x19"),
    step(...model(200, 5, 600), 5003, "23x27"),
    step(...model(1024, 16, 2048), 1999, "7x21"),
    decode(...model(320, 5, 1280), 7001, "5x19"),
  ];
}

/** Attention at each length, on as many tokens as the longest has. */
function sweep(lengths: number[]): Entry[] {
  const tokens = Math.max(...lengths);
  return lengths.flatMap((length) => attention(`${tokens / length}x8x${length}x64`, false));
}

/** Work that is run for its memory, and for how it grows. */
function memory(device: BenchDevice, corpus?: string): Entry[] {
  const [, long] = attention("1x8x16384x64", false);
  const entries: Entry[] = [{ ...long, dtype: "float32", limit: LIMITS.attention }];
  if (device === "cuda") {
    const base = step("base", PRESETS.base, VOCAB.base, SHAPES.cuda.step.base);
    entries.push({ ...base, limit: LIMITS.step });
  } else if (corpus) {
    const name = "preparing ten times the text";
    entries.push({ kind: "preparation", name, settings: { corpus }, work: OF_CORPUS, limit: LIMITS.preparation });
  }
  return entries;
}

/** Every workload of a device, in the order of `SUITES`. */
export function workloadsOf(device: BenchDevice, dtype: Precision = USUAL_DTYPE[device], corpus?: string): Workload[] {
  const [shapes, targets, usual] = [SHAPES[device], TARGETS[device][dtype], dtype === USUAL_DTYPE[device]];
  const aim = <E extends Entry>(entries: E[], targetOf: (entry: E) => Target | undefined): Entry[] =>
    entries.map((entry) => ({ ...entry, target: targetOf(entry) }));
  const softmaxes = shapes.softmax.map((label) => softmax(label, dtype));
  const copy: Entry = { ...softmaxes[1], kind: "copy", name: `a plain copy of ${shapes.softmax[1]}` };
  const epoch: Entry[] = corpus ? [{ kind: "epoch", name: "epoch tiny", settings: { corpus }, work: OF_CORPUS }] : [];
  const suites: Record<Suite, Entry[]> = {
    attention: [
      ...aim(
        shapes.attention.flatMap((label) => [...attention(label, false), ...attention(label, true)]),
        ({ settings }) => targets?.attention(settings.shape[2], settings.backward),
      ),
      ...aim(windowed(shapes.attention[2], 64), () => targets?.window),
      ...capped(shapes.attention[1], 50),
      ...additive(shapes.attention[0]),
      ...packed(shapes.packedSentences),
    ],
    gemm: aim(shapes.gemm.flatMap(gemm), ({ settings }) => targets?.gemm?.(settings.m)),
    softmax: [...aim(softmaxes, () => targets?.softmax), ...(targets?.softmax?.orOfCopy ? [copy] : [])],
    overhead: aim(usual ? [overhead(1000)] : [], () => targets?.overhead),
    step: (["tiny", "base"] as const).flatMap((name) =>
      aim([step(name, PRESETS[name], VOCAB[name], shapes.step[name])], () => targets?.step[name]),
    ),
    decode: aim(
      shapes.decode.map((label) => decode("base", PRESETS.base, VOCAB.base, label)),
      ({ settings }) => targets?.decode?.(settings.sentences),
    ),
    memory: usual ? memory(device, corpus) : [],
    epoch: aim(device === "cpu" ? epoch : [], () => targets?.epoch),
    odd: aim(odd(dtype), () => targets?.odd),
    lengths: sweep(shapes.lengths),
  };
  return SUITES.flatMap((suite) =>
    suites[suite].map(({ name, ...entry }) => {
      const fullName = name.startsWith(suite) ? name : `${suite} ${name}`;
      return { dtype, ...entry, name: fullName, device, suite };
    }),
  );
}

/** The workloads that are in one of `suites`, or in a default suite if none is named, and have `filter` in their names. */
export function select(workloads: Workload[], suites: string[], filter = ""): Workload[] {
  const unknown = suites.find((name) => !SUITES.includes(name as Suite));
  if (unknown !== undefined) throw new Error(`unknown suite "${unknown}": expected ${SUITES.join(", ")}`);
  const wanted: readonly string[] = suites.length > 0 ? suites : DEFAULT_SUITES;
  const chosen = workloads.filter(({ suite, name }) => wanted.includes(suite) && name.includes(filter));
  if (chosen.length === 0)
    throw new Error(`no workload${suites.length ? ` of ${suites.join(", ")}` : ""} matches "${filter}"`);
  return chosen;
}
