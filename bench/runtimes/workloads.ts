// What each runtime is asked to do, on the user's own text, and how much faster heed aims to be.
import type { PretrainedTokenizer } from "heed/pretrained";

export const PRECISIONS = ["float32", "int8"] as const;
export type Precision = (typeof PRECISIONS)[number];

/** Each suite's model, and the runtimes that run it: heed, the peer of its targets, and any others. */
export const SUITES = {
  embed: { model: "sentence-transformers/all-MiniLM-L6-v2", runtimes: ["heed", "onnxruntime", "transformers.js"] },
  translate: { model: "google-t5/t5-small", runtimes: ["heed", "ctranslate2"] },
  generate: { model: "HuggingFaceTB/SmolLM2-135M-Instruct", runtimes: ["heed", "llama.cpp"] },
} as const;
export type Suite = keyof typeof SUITES;
export type Runtime = (typeof SUITES)[Suite]["runtimes"][number];

/** The most texts of each kind, and the tokens to write. `usual` is sized to take some minutes on two cores. */
export const SIZES = {
  quick: { embedded: 64, passages: 2, single: 4, translated: 4, searches: 1, written: 4, scored: 1 },
  usual: { embedded: 1000, passages: 48, single: 100, translated: 128, searches: 8, written: 64, scored: 2 },
  large: { embedded: 10_000, passages: 256, single: 500, translated: 3000, searches: 50, written: 256, scored: 16 },
};
export type Size = keyof typeof SIZES;

/** What a side is sent. */
export interface Job {
  texts: string[];
  /** A call for each text, in place of one for all. */
  inTurn?: boolean;
  to?: string;
  beam?: number;
  /** Exactly how many to write. */
  tokens?: number;
  /** Those of a long call that may be under way. */
  long?: string[];
}

/** How a side goes about a job. `apart` gives each thread batches of its own, and `flash` is llama.cpp's attention. */
export type Way = { batch?: number; apart?: boolean; flash?: boolean; callers?: number; behind?: boolean };

export interface Workload {
  name: string;
  /** A batch is bound by products, and a sequence by reading weights. The other two are waits. */
  kind: "batch" | "sequence" | "start" | "behind";
  job: Job;
  /** The peer tries each of these, and keeps the fastest. */
  ways?: Way[];
  /** How many callers with a text each also share heed's work, beside the one call. */
  callers?: number;
  /** The peer's time over heed's, in float32 and in int8. */
  targets?: [number, number];
  references?: string[];
  /** The texts whose perplexity is given. */
  scored?: string[];
}

/** The lines of the user's files. */
export interface Texts {
  sentences: string[];
  references?: string[];
  prose: string[];
}

/** Up to `count` runs of whole words from `lines`, each with as many as fit in `tokens`. */
export async function passagesOf(
  tokenizer: PretrainedTokenizer,
  lines: string[],
  tokens: number,
  count: number,
): Promise<string[]> {
  const [words, passages]: string[][] = [lines.join(" ").match(/\S+/g) ?? [], []];
  const fits = async (n: number): Promise<boolean> =>
    (await tokenizer.encodeTexts([words.slice(0, n).join(" ")]))[0].ids.length <= tokens;
  while (passages.length < count && !(await fits(tokens + 1))) {
    let [low, high] = [0, tokens + 1];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      [low, high] = (await fits(middle)) ? [middle, high] : [low, middle];
    }
    if (low > 0) passages.push(words.splice(0, low).join(" "));
    else words.shift();
  }
  if (passages.length === 0) throw new Error(`the text is too short for a passage of ${tokens} tokens`);
  return passages;
}

const batches = (together: number[], apart: number[]): Way[] => [
  ...together.map((batch) => ({ batch })),
  ...apart.map((batch) => ({ batch, apart: true })),
];

/** One text may be quicker on one thread: with oneDNN, CTranslate2's int8 takes twice as long on two. */
const ALONE: Way[] = [{}, { apart: true }];

/** A suite's workloads, named without the suite. */
export async function workloadsOf(
  suite: Suite,
  tokenizer: PretrainedTokenizer,
  texts: Texts,
  size: Size,
): Promise<Workload[]> {
  const [most, { sentences, references, prose }] = [SIZES[size], texts];
  const first = (count: number): string[] => sentences.slice(0, count);
  const waits = (settings: Omit<Job, "texts">, count: number): Workload[] => {
    const long = Array.from({ length: count }, (_, i) => sentences[i % sentences.length]);
    return [
      { name: "a short call", kind: "behind", job: { ...settings, texts: first(3), long } },
      { name: "a new process", kind: "start", job: { ...settings, texts: first(1) } },
    ];
  };
  if (suite === "embed") {
    const passages = await passagesOf(tokenizer, prose, 200, most.passages);
    return [
      {
        name: "sentences",
        kind: "batch",
        job: { texts: first(most.embedded) },
        ways: batches([16, 32, 64], [8, 16, 32]),
        callers: 64,
        targets: [1.15, 1.5],
      },
      {
        name: "passages of 200",
        kind: "batch",
        job: { texts: passages },
        ways: batches([1, 4, 8], [1, 4]),
        targets: [1.15, 1.7],
      },
      {
        name: "one sentence",
        kind: "sequence",
        job: { texts: first(most.single), inTurn: true },
        ways: ALONE,
        targets: [1.3, 1.2],
      },
      ...waits({}, 100_000),
    ];
  }
  if (suite === "translate") {
    const search = { to: "de", beam: 4 };
    return [
      {
        name: "a test set",
        kind: "batch",
        job: { ...search, texts: first(most.translated) },
        ways: batches([32, 64], [16, 32]),
        callers: 64,
        targets: [1.5, 1.5],
        references: references?.slice(0, most.translated),
      },
      {
        name: "one sentence",
        kind: "sequence",
        job: { ...search, texts: first(most.searches), inTurn: true },
        ways: ALONE,
        targets: [1.5, 1.5],
      },
      ...waits(search, 10_000),
    ];
  }
  const [scored, ways] = [await passagesOf(tokenizer, prose, 512, most.scored), [{ flash: true }, { flash: false }]];
  return [
    { name: "a prompt of 512", kind: "batch", job: { texts: [scored[0]], tokens: 1 }, ways, targets: [3, 4], scored },
    { name: "writing", kind: "sequence", job: { texts: first(1), tokens: most.written }, ways, targets: [1.1, 1.4] },
    ...waits({ tokens: 16 }, 10_000),
  ];
}
