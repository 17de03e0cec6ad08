// What was measured, and the ratios, shares and limits that follow from it.
import { z } from "zod";
import { Figures, Results as KernelResults, latest, readRuns } from "../results.js";
import { PRECISIONS, type Precision } from "./workloads.js";

const Entry = Figures.extend({
  runtime: z.string(),
  precision: z.enum(PRECISIONS),
  /** "busy" is heed with other calls under way, and "other" a runtime against which there is no target. */
  role: z.enum(["heed", "busy", "peer", "other"]),
  /** The operations of a batch, or the bytes that a sequence reads. */
  demand: z.number(),
  accuracy: z.object({ measure: z.enum(["Cosine", "BLEU", "Perplexity"]), value: z.number() }).optional(),
  residentBytes: z.number().optional(),
});
export type Entry = z.infer<typeof Entry>;

const Row = z.object({
  name: z.string(),
  suite: z.string(),
  kind: z.enum(["batch", "sequence", "start", "behind"]),
  texts: z.number(),
  targets: z.tuple([z.number(), z.number()]).optional(),
  entries: z.array(Entry),
});
export type Row = z.infer<typeof Row>;

const Results = KernelResults.pick({
  processor: true,
  simd: true,
  threads: true,
  node: true,
  rounds: true,
  limits: true,
  failures: true,
}).extend({
  versions: z.record(z.string(), z.string()),
  /** The best at any time in the run, in G operations or GB a second. */
  peaks: z.object({ float32: z.number(), int8: z.number(), read: z.number() }),
  rows: z.array(Row),
});
export type Results = z.infer<typeof Results>;

/** heed beside the peer, in one precision. */
export interface Comparison {
  name: string;
  heed: Entry;
  peer: Entry;
  ratio: number;
  target: number;
}

export const entryOf = ({ entries }: Row, role: Entry["role"], precision: Precision): Entry | undefined =>
  entries.find((entry) => entry.role === role && entry.precision === precision);

/** The share of what bounds a row at which an entry ran. */
export function shareOf({ kind }: Row, { demand, ms, precision }: Entry, peaks: Results["peaks"]): number | undefined {
  if (kind !== "batch" && kind !== "sequence") return undefined;
  return demand / ms / 1e6 / peaks[kind === "batch" ? precision : "read"];
}

export function comparisonsOf({ rows, simd }: Results): Comparison[] {
  return rows.flatMap((row) =>
    PRECISIONS.flatMap((precision, i) => {
      const [heed, peer] = [entryOf(row, "heed", precision), entryOf(row, "peer", precision)];
      if (!heed || !peer || !row.targets) return [];
      // AVX2 multiplies int8 only about twice as fast as float32.
      const target = precision === "int8" && simd === "avx2" ? 1.2 : row.targets[i];
      return [{ name: `${row.name}, ${precision}`, heed, peer, ratio: peer.ms / heed.ms, target }];
    }),
  );
}

/** The limits on heed's waits that a row shows. */
export function limitsOf(row: Row): Results["limits"] {
  return PRECISIONS.flatMap((precision): Results["limits"] => {
    const [heed, busy] = [entryOf(row, "heed", precision), entryOf(row, "busy", precision)];
    const name = `${row.name}, ${precision}`;
    if (heed && row.kind === "start" && row.suite === "embed") return [{ name, value: heed.ms, most: 500, unit: "ms" }];
    if (!heed || !busy) return [];
    if (row.kind === "behind")
      return [{ name: `${name}, ${busy.way}`, value: busy.ms, most: Math.max(5 * heed.ms, 100), unit: "ms" }];
    return [{ name: `${name}, time of ${busy.way} ÷ one's`, value: busy.ms / heed.ms, most: 1 / 0.8, unit: "×" }];
  });
}

/** Whether heed's int8 is close enough to its float32, where a row has both. */
export function keepsAccuracy(row: Row): boolean | undefined {
  const [exact, int8] = PRECISIONS.map((precision) => entryOf(row, "heed", precision)?.accuracy);
  if (!exact || !int8) return undefined;
  const { measure, value } = int8;
  return { Cosine: value >= 0.998, BLEU: value >= exact.value - 0.3, Perplexity: value <= 1.01 * exact.value }[measure];
}

/** Joins saved runs of one setup. Where two have the same row, the later one counts. */
export function loadResults(paths: string[], suites: string[]): Results {
  const runs = readRuns(paths, Results, ["processor", "simd", "threads"]);
  const wanted = ({ name }: { name: string }): boolean => suites.includes(name.split(" ")[0]);
  const peak = (what: keyof Results["peaks"]): number => Math.max(...runs.map(({ peaks }) => peaks[what]));
  const mended = (name: string, i: number): boolean =>
    runs.slice(i + 1).some(({ rows }) => rows.some((row) => row.name === name));
  return {
    ...runs[0],
    rounds: Math.min(...runs.map((run) => run.rounds)),
    versions: Object.assign({}, ...runs.map((run) => run.versions)),
    peaks: { float32: peak("float32"), int8: peak("int8"), read: peak("read") },
    rows: latest(runs.flatMap((run) => run.rows)).filter(wanted),
    limits: latest(runs.flatMap((run) => run.limits)).filter(wanted),
    failures: runs.flatMap((run, i) => run.failures.filter(({ name }) => !mended(name, i))).filter(wanted),
  };
}
