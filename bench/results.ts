// From times to rates, ratios and verdicts, and to JSON and back.
import { readFileSync } from "node:fs";
import { z } from "zod";
import { PeerDescription } from "./peer.js";
import { FLOOR, type Target } from "./targets.js";
import { type Workload, workloadsOf } from "./workloads.js";

export const Figures = z.object({
  /** The best round. */
  ms: z.number().positive(),
  /** The worst round over the best, less 1. */
  spread: z.number(),
  /** Of the best round, in the row's unit. */
  rate: z.number(),
  roundsMs: z.array(z.number()),
  /** Of heed's tensors, inputs included. */
  peakBytes: z.number().optional(),
  python: z.string().optional(),
  /** Where PyTorch has several ways to do the work, that of the best round. */
  way: z.string().optional(),
});
export type Figures = z.infer<typeof Figures>;

const Row = z.object({
  suite: z.string(),
  name: z.string(),
  unit: z.string(),
  gflop: z.number().optional(),
  heed: Figures,
  /** heed under `unfused`. */
  twin: Figures.optional(),
  /** heed in float32, in a run of bfloat16 on the CPU. */
  float32: Figures.optional(),
  tfjs: Figures.optional(),
  peers: z.array(Figures),
  /** The fastest peer's time over heed's. */
  ratio: z.number().optional(),
});
export type Row = z.infer<typeof Row>;

export const Results = z.object({
  processor: z.string(),
  device: z.enum(["cpu", "cuda"]),
  gpu: z.string().optional(),
  dtype: z.enum(["float32", "bfloat16"]),
  simd: z.string(),
  threads: z.number(),
  node: z.string(),
  rounds: z.number(),
  peers: z.array(PeerDescription),
  tfjs: z.object({ version: z.string(), threads: z.number() }).optional(),
  /** The processor's best GFLOP/s at any time in the run. */
  peak: z.number().optional(),
  rows: z.array(Row),
  limits: z.array(
    z.object({ name: z.string(), most: z.number(), unit: z.enum(["MiB", "ms", "×"]), value: z.number() }),
  ),
  failures: z.array(z.object({ name: z.string(), message: z.string() })),
});
/** What was measured, and on what. */
export type Results = z.infer<typeof Results>;

/** What one workload adds to the results. */
export interface Findings {
  row?: Row;
  limits?: Results["limits"];
}

/** Whether a speed target is met. */
export interface Verdict {
  name: string;
  target: number;
  /** How many of the target's workloads were compared, and how many it has. */
  measured: number;
  total: number;
  geometricMean: number;
  lowest: { name: string; ratio: number };
  /** For a target that a share of the copy rate also meets: the geometric mean of those shares. */
  ofCopy?: number;
  met: boolean;
}

type Rounds = Omit<Figures, "ms" | "spread" | "rate">;
type Sides = { heed: Rounds; twin?: Rounds; float32?: Rounds; tfjs?: Rounds; peers: Rounds[] };

const geometricMean = (values: number[]): number => values.reduce((a, b) => a * b, 1) ** (1 / values.length);

/** The side with the best time. */
export const fastest = (sides: Figures[]): Figures | undefined => sides.toSorted((a, b) => a.ms - b.ms)[0];

/** The share of the processor's peak at which heed did a row's products. */
export function shareOf({ gflop, heed }: Row, peak?: number): number | undefined {
  return gflop && peak && (1000 * gflop) / heed.ms / peak;
}

/** `amount` is the work of a round. */
export function figuresOf({ roundsMs, peakBytes, python, way }: Rounds, amount: number): Figures {
  const ms = Math.min(...roundsMs);
  const [spread, rate] = [Math.max(...roundsMs) / ms - 1, (amount * 1000) / ms];
  return { ms, spread, rate, roundsMs, peakBytes, python, way };
}

/** Works a workload's figures out from each side's rounds. */
export function rowOf({ suite, name, work }: Workload, sides: Sides): Row {
  const figures = (side: Rounds): Figures => figuresOf(side, work.amount);
  const [heed, peers] = [figures(sides.heed), sides.peers.map(figures)];
  const [twin, float32, tfjs] = [sides.twin, sides.float32, sides.tfjs].map((side) => side && figures(side));
  const best = fastest(peers);
  const ratio = best && best.ms / heed.ms;
  return { suite, name, unit: work.unit, gflop: work.gflop, heed, twin, float32, tfjs, peers, ratio };
}

/** Every workload that `results` could hold, whether or not it was run. */
export const workloadsFor = ({ device, dtype }: Results): Workload[] => workloadsOf(device, dtype, "any corpus");

/** A verdict on each target of `workloads` that has a ratio in `rows`. */
export function verdictsOf(workloads: Workload[], rows: Row[]): Verdict[] {
  const rowsOf = (some: Workload[]): Row[] => rows.filter((row) => some.some(({ name }) => name === row.name));
  const copies = rowsOf(workloads.filter(({ kind }) => kind === "copy"));
  const copyRate = Math.max(...copies.flatMap(({ heed, peers }) => [heed, ...peers].map(({ rate }) => rate)));
  const targets = new Map<string, Target>(workloads.flatMap(({ target }) => (target ? [[target.name, target]] : [])));
  return [...targets.values()].flatMap(({ name, ratio: target, orOfCopy, over }) => {
    const members = workloads.filter((workload) => workload.target?.name === name);
    const ratios = rowsOf(members).flatMap((row) => {
      const causal = rows.find((other) => other.name === row.name.replace(/window \d+/, "causal"));
      const side = over ? { float32: row.float32, causal: causal?.heed }[over] : fastest(row.peers);
      return side ? [{ name: row.name, ratio: side.ms / row.heed.ms }] : [];
    });
    if (ratios.length === 0) return [];
    const mean = geometricMean(ratios.map(({ ratio }) => ratio));
    const lowest = ratios.reduce((a, b) => (b.ratio < a.ratio ? b : a));
    const counts = { measured: ratios.length, total: members.length };
    const verdict: Verdict = { name, target, ...counts, geometricMean: mean, lowest, met: mean >= target };
    if (orOfCopy && copies.length > 0) {
      verdict.ofCopy = geometricMean(rowsOf(members).map(({ heed }) => heed.rate / copyRate));
      verdict.met ||= verdict.ofCopy >= orOfCopy;
    }
    verdict.met &&= lowest.ratio >= FLOOR;
    return [verdict];
  });
}

/** The results, with what follows from them. */
export function toJson(results: Results): string {
  const rows = results.rows.map((row) => ({ ...row, ofPeak: shareOf(row, results.peak) }));
  const limits = results.limits.map((limit) => ({ ...limit, met: limit.value <= limit.most }));
  return JSON.stringify({ ...results, rows, limits, targets: verdictsOf(workloadsFor(results), rows) }, null, 2);
}

function readResults<Saved>(path: string, schema: z.ZodType<Saved>): Saved {
  // Some shells save what they redirect with a byte-order mark, which the decoder drops.
  const text = new TextDecoder().decode(readFileSync(path));
  try {
    return schema.parse(JSON.parse(text));
  } catch (error) {
    const cause = error instanceof z.ZodError ? z.prettifyError(error) : (error as Error).message;
    throw new Error(`${path} is not what --save or \`npm run --silent bench -- --json\` writes: ${cause}`);
  }
}

/** Reads saved runs, which must agree on each key of `setup`. */
export function readRuns<Saved>(paths: string[], schema: z.ZodType<Saved>, setup: (keyof Saved & string)[]): Saved[] {
  const runs = paths.map((path) => readResults(path, schema));
  for (const [i, run] of runs.entries()) {
    const key = setup.find((key) => run[key] !== runs[0][key]);
    if (key) throw new Error(`${paths[i]} has ${key} ${run[key]}, but ${paths[0]} has ${runs[0][key]}`);
  }
  return runs;
}

/** The last item of each name, in the place of the first. */
export const latest = <Item extends { name: string }>(items: Item[]): Item[] => [
  ...new Map(items.map((item) => [item.name, item])).values(),
];

/** Joins saved runs of one setup. Where two have the same workload, the later one counts. */
export function loadResults(paths: string[]): Results {
  const runs = readRuns(paths, Results, ["processor", "device", "gpu", "dtype", "simd", "threads"]);
  const peersOf = ({ peers }: Results): string => peers.map(({ version, blas }) => `${version} ${blas}`).join(", ");
  const { peers } = runs.find((run) => run.peers.length > 0) ?? runs[0];
  for (const [i, run] of runs.entries()) {
    if (run.peers.length > 0 && peersOf(run) !== peersOf({ ...run, peers }))
      throw new Error(`${paths[i]} has other peers than an earlier file: ${peersOf(run)}`);
  }
  const rows = latest(runs.flatMap((run) => run.rows));
  return {
    ...runs[0],
    peers,
    rounds: Math.min(...runs.map((run) => run.rounds)),
    tfjs: runs.find((run) => run.tfjs)?.tfjs,
    peak: Math.max(...runs.map((run) => run.peak ?? 0)) || undefined,
    rows,
    limits: latest(runs.flatMap((run) => run.limits)),
    failures: latest(runs.flatMap((run) => run.failures)).filter(({ name }) => !rows.some((row) => row.name === name)),
  };
}
