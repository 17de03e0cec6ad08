// A run of the benchmark: for each suite, prepares and starts the sides, and measures the chosen workloads.
import { cpus } from "node:os";
import { resolve } from "node:path";
import { info, setThreads } from "heed";
import { readLines } from "heed/text";
import { findModel } from "../../dist/pretrained/find.js";
import { checkAligned } from "../../dist/text/corpus.js";
import { measurePeak } from "../peak.js";
import { measure } from "./measure.js";
import { prepare } from "./prepare.js";
import type { Results } from "./results.js";
import { NAMES, Side } from "./sides.js";
import { type Model, openModel } from "./work.js";
import {
  PRECISIONS,
  type Precision,
  type Runtime,
  type Size,
  SUITES,
  type Suite,
  type Texts,
  type Workload,
  workloadsOf,
} from "./workloads.js";

/** The flags that say what to run. */
export interface RunOptions {
  sentences?: string;
  references?: string;
  prose?: string;
  peers?: string;
  python: string;
  side?: Runtime[];
  precision?: Precision;
  filter?: string[];
  size: Size;
  rounds?: number;
  threads?: number;
}

async function readTexts({ sentences, references, prose }: RunOptions): Promise<Texts> {
  if (!sentences) throw new Error("these suites need --sentences, a file of English with a sentence on each line");
  const [lines, theirs] = [await readLines(sentences), references ? await readLines(references) : undefined];
  if (references && theirs) checkAligned(sentences, lines, references, theirs);
  const kept = (all: string[]): string[] => all.filter((_, i) => lines[i].trim());
  if (kept(lines).length === 0) throw new Error(`${sentences} has no sentences`);
  return { sentences: kept(lines), references: theirs && kept(theirs), prose: prose ? await readLines(prose) : lines };
}

async function runSuite(
  suite: Suite,
  model: Model,
  workloads: Workload[],
  options: RunOptions,
  results: Results,
): Promise<void> {
  const [{ threads, rounds }, folder] = [results, options.peers && resolve(options.peers)];
  function fail(name: string, message: string): void {
    console.error(`error: ${message}`);
    results.failures.push({ name, message });
  }
  const runtimes = SUITES[suite].runtimes.filter((each) => options.side?.includes(each) ?? (each === "heed" || folder));
  const [started, sides]: Side[][] = [[], []];
  try {
    for (const runtime of runtimes) {
      try {
        const files =
          runtime !== "heed" && folder ? prepare(runtime, model.directory, folder, options.python) : undefined;
        for (const precision of options.precision ? [options.precision] : PRECISIONS) {
          const side = new Side({ runtime, suite, precision, threads, model: model.directory, folder, files });
          started.push(side);
          results.versions[NAMES[runtime]] = await side.load();
          sides.push(side);
        }
      } catch (error) {
        for (const { name } of workloads) fail(`${suite} ${name}`, (error as Error).message);
      }
    }
    for (const workload of workloads) {
      const name = `${suite} ${workload.name}`;
      console.error(name);
      // Only embed's start has a target, and the larger models take seconds to load.
      const turns = workload.kind === "start" && suite !== "embed" ? 1 : rounds;
      const onFailure = ({ message }: Error): void => fail(name, message);
      results.rows.push(await measure(suite, model, workload, { sides, rounds: turns, onFailure }));
    }
    for (const side of sides.filter(({ loading }) => loading.runtime === "heed")) {
      const [name, bytes] = [`${suite} resident after all its rows, ${side.loading.precision}`, side.residentBytes()];
      if (bytes)
        results.limits.push({
          name,
          value: bytes / 2 ** 20,
          most: (1.3 * (await side.weigh())) / 2 ** 20 + 150,
          unit: "MiB",
        });
    }
  } finally {
    await Promise.all(started.map((side) => side.stop()));
  }
}

/** Yields the results so far after each suite. */
export async function* benchmark(suites: Suite[], options: RunOptions): AsyncGenerator<Results> {
  const { size, filter = [""], rounds = size === "quick" ? 1 : 3 } = options;
  if (!options.peers && options.side?.some((side) => side !== "heed")) throw new Error("a peer's --side needs --peers");
  const texts = await readTexts(options);
  const chosen: [Suite, Model, Workload[]][] = [];
  for (const suite of suites) {
    const model = await openModel(resolve(await findModel(SUITES[suite].model)));
    const all = await workloadsOf(suite, model.tokenizer, texts, size);
    const workloads = all.filter(({ name }) => filter.some((text) => `${suite} ${name}`.includes(text)));
    if (workloads.length > 0) chosen.push([suite, model, workloads]);
  }
  if (chosen.length === 0) throw new Error(`no row of ${suites.join(", ")} matches "${filter.join('" or "')}"`);

  if (options.threads) setThreads(options.threads);
  const { simd, threads } = info();
  const results: Results = {
    ...{ processor: cpus()[0]?.model.trim() ?? process.arch, simd, threads, node: process.versions.node, rounds },
    ...{ versions: {}, peaks: { float32: 0, int8: 0, read: 0 }, rows: [], limits: [], failures: [] },
  };
  function tryPeaks({ peaks }: Results): void {
    for (const what of [...PRECISIONS, "read"] as const) peaks[what] = Math.max(peaks[what], measurePeak(what));
  }
  tryPeaks(results);
  for (const [suite, model, workloads] of chosen) {
    await runSuite(suite, model, workloads, options, results);
    tryPeaks(results);
    yield results;
  }
}
