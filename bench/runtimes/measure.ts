// One workload from start to end. The sides take turns, so that a slow spell of the machine falls on them all.
import { bleu } from "heed/text";
import { figuresOf } from "../results.js";
import type { Entry, Row } from "./results.js";
import { NAMES, type Outputs, type Side } from "./sides.js";
import { type Model, workOf } from "./work.js";
import { SUITES, type Suite, type Way, type Workload } from "./workloads.js";

/** A side doing a workload in one way. */
interface Contestant {
  side: Side;
  way: Way;
  roundsMs: number[];
  outputs: Outputs;
  residentBytes?: number;
}

const isPeer = ({ loading }: Side): boolean => loading.runtime === SUITES[loading.suite].runtimes[1];

function roleOf({ side, way }: Contestant): Entry["role"] {
  if (side.loading.runtime === "heed") return way.callers || way.behind ? "busy" : "heed";
  return isPeer(side) ? "peer" : "other";
}

function describe({ batch, apart, flash, callers, behind }: Way): string | undefined {
  if (batch) return `batches of ${batch}${apart ? " on each thread" : ""}`;
  if (apart) return "one thread";
  if (callers) return `${callers} callers`;
  if (behind) return "behind a long call";
  return flash ? "flash attention" : undefined;
}

/** Warms a side up, and gives the ways in which it is to be timed: for the peer, only its fastest. */
async function waysOf(side: Side, { kind, job, ways = [{}], callers }: Workload): Promise<Way[]> {
  const { runtime } = side.loading;
  if (kind === "start") return [{}];
  if (kind === "behind") return runtime === "heed" ? [{}, { behind: true }] : [];
  const tried: [number, Way][] = [];
  const choices = isPeer(side) ? ways : [{}];
  for (const way of choices) {
    await side.run({ ...job, texts: job.texts.slice(0, 2) }, way);
    tried.push([choices.length > 1 ? (await side.run(job, way)).ms : 0, way]);
  }
  const [[, best]] = tried.sort(([a], [b]) => a - b);
  return runtime === "heed" && callers ? [best, { callers }] : [best];
}

async function timeRound(contestant: Contestant, { kind, job }: Workload): Promise<void> {
  const { side, way, roundsMs } = contestant;
  if (kind !== "start") {
    const { ms, outputs } = await side.run(job, way, roundsMs.length === 0);
    if (roundsMs.push(ms) === 1) contestant.outputs = outputs;
    return;
  }
  const startedAt = Date.now();
  await side.anew(async (fresh) => {
    roundsMs.push((await fresh.first(job)).doneAt - startedAt);
    contestant.residentBytes = fresh.residentBytes();
  });
}

function meanCosine(vectors: number[][], others: number[][]): number {
  const dot = (a: number[], b: number[]): number => a.reduce((sum, value, i) => sum + value * b[i], 0);
  const cosines = vectors.map((a, i) => dot(a, others[i]) / Math.sqrt(dot(a, a) * dot(others[i], others[i])));
  return cosines.reduce((a, b) => a + b) / cosines.length;
}

/** In a new process, since heed loads the model again for it, which would count towards the side's memory. */
const perplexityOf = (side: Side, texts: string[]): Promise<number> =>
  side.anew(async (fresh) => {
    await fresh.load();
    return fresh.perplexity(texts);
  });

async function accuracyOf(
  { side, outputs }: Contestant,
  all: Contestant[],
  workload: Workload,
): Promise<Entry["accuracy"]> {
  const { references, scored } = workload;
  if (scored) return { measure: "Perplexity", value: await perplexityOf(side, scored) };
  if (references) return { measure: "BLEU", value: bleu(outputs as string[], references).score };
  // The peer's float32 if it ran, so that heed's float32 is checked too.
  const exact = all.filter((other) => other.side.loading.precision === "float32");
  const standard = exact.find((other) => other.side.loading.runtime !== "heed") ?? exact[0];
  if (!standard || !Array.isArray(outputs[0])) return undefined;
  return { measure: "Cosine", value: meanCosine(outputs as number[][], standard.outputs as number[][]) };
}

function bytesOfWeight({ runtime, precision }: Side["loading"], { config }: Model): number {
  if (precision === "int8") return 1;
  return runtime === "heed" && config.torch_dtype === "bfloat16" ? 2 : 4;
}

/** A side that fails is left out of the row, and its error is passed to `onFailure`. */
export async function measure(
  suite: Suite,
  model: Model,
  workload: Workload,
  { sides, rounds, onFailure }: { sides: Side[]; rounds: number; onFailure(error: Error): void },
): Promise<Row> {
  const { name, kind, job, targets } = workload;
  let contestants: Contestant[] = [];
  const failed = new Set<Side>();
  async function attempt(side: Side, action: () => Promise<void>): Promise<void> {
    if (failed.has(side)) return;
    await action().catch((error) => {
      failed.add(side);
      onFailure(error);
    });
  }

  for (const side of sides) {
    await attempt(side, async () => {
      for (const way of await waysOf(side, workload)) contestants.push({ side, way, roundsMs: [], outputs: [] });
    });
  }
  for (let round = 0; round < rounds; round++) {
    for (const contestant of contestants) await attempt(contestant.side, () => timeRound(contestant, workload));
  }
  contestants = contestants.filter(({ side }) => !failed.has(side));

  const entries: Entry[] = [];
  for (const contestant of contestants) {
    const { side, way, roundsMs, outputs, residentBytes } = contestant;
    await attempt(side, async () => {
      const { runtime, precision } = side.loading;
      const { tokens, operations, weights } = await workOf(suite, model, job, outputs);
      const figures = figuresOf({ roundsMs, way: describe(way) }, tokens);
      entries.push({
        ...{ runtime: NAMES[runtime], precision, ...figures, residentBytes },
        role: roleOf(contestant),
        demand: kind === "batch" ? operations : weights * bytesOfWeight(side.loading, model),
        accuracy: await accuracyOf(contestant, contestants, workload),
      });
    });
  }
  return { name: `${suite} ${name}`, suite, kind, texts: job.texts.length, targets, entries };
}
