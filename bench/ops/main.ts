// `npm run bench:ops -- --peer PYTHON`: every op, forward and backward, in several layouts, on one thread.
import { cpus } from "node:os";
import { join } from "node:path";
import { Command, Option } from "commander";
import { info, scope, setThreads } from "heed";
import { z } from "zod";
import { writeWhole } from "../../dist/io/whole-file.js";
import { Child } from "../child.js";
import { checkOutputs, count } from "../flags.js";
import { peerEnvironment } from "../peer.js";
import { CASES, type Case, callOf, inputsFor, LAYOUTS } from "./cases.js";
import { formatRows, formatSummary, type Row, ratioOf, summaryOf } from "./summary.js";

interface Options {
  peer: string;
  filter: string;
  layout: string[];
  rounds: number;
  below: string;
  save?: string;
}

/** A sample is as many calls as take this much CPU time, which other processes disturb less than they do the clock. */
const METHOD = { sampleMs: 2, samples: 3 };
/** Calls of a small op before JavaScript's compiler has settled. */
const WARMING_CALLS = 2000;

/** The milliseconds of a call, in the best sample. `best` in peer.py takes the same steps. */
function best(call: () => void): number {
  let [calls, times]: [number, number[]] = [1, []];
  while (times.length < METHOD.samples) {
    const start = process.cpuUsage();
    for (let i = 0; i < calls; i++) call();
    const { user, system } = process.cpuUsage(start);
    const ms = (user + system) / 1000;
    // If this sample is short, any before it was long only because it was disturbed.
    [calls, times] = ms < METHOD.sampleMs ? [2 * calls, []] : [calls, [...times, ms / calls]];
  }
  return Math.min(...times);
}

/** The rows of one layout. The sides take turns at each, and a round goes through them all. */
async function measure(peer: Child, layout: string, cases: Case[], rounds: number): Promise<Row[]> {
  const made = scope(() => inputsFor(LAYOUTS[layout]));
  const rows = new Map<string, Row>();
  for (let round = 0; round < rounds; round++) {
    for (const [op, run, expression] of cases) {
      for (const backward of [false, true]) {
        const ours = scope(() => {
          const call = callOf(run, made, backward);
          for (let i = 0; call && layout === "small" && i < WARMING_CALLS; i++) call();
          return call && best(call);
        });
        if (ours === undefined) continue;
        const request = { layout: LAYOUTS[layout], expression, backward, ...METHOD };
        const { ms } = await peer.ask(request, z.object({ ms: z.number() }));
        const name = backward ? `${op}, with backward` : op;
        const { heedMs = ours, peerMs = ms } = rows.get(name) ?? {};
        rows.set(name, { name, layout, heedMs: Math.min(heedMs, ours), peerMs: Math.min(peerMs, ms) });
      }
    }
  }
  return [...rows.values()];
}

async function main({ peer: python, filter, layout: layouts, rounds, below, save }: Options): Promise<void> {
  const cases = CASES.filter(([op]) => new RegExp(filter).test(op));
  if (cases.length === 0) throw new Error(`no op matches ${filter}`);
  checkOutputs({ save });
  setThreads(1);
  const peer = new Child(python, [python, join(import.meta.dirname, "peer.py")], peerEnvironment(process.env, 1));
  try {
    const { version } = await peer.ask({}, z.object({ version: z.string() }));
    const rows: Row[] = [];
    for (const layout of layouts) {
      const found = await measure(peer, layout, cases, rounds);
      const shown = found.filter((row) => ratioOf(row) < Number(below));
      if (shown.length > 0) console.log(`${formatRows(shown)}\n`);
      rows.push(...found);
    }
    const setup = `${cpus()[0]?.model.trim() ?? process.arch}, ${info().simd}, one thread, Node ${process.versions.node}, PyTorch ${version}. Rounds: ${rounds}.`;
    const summary = summaryOf(rows, setup);
    console.log(formatSummary(summary, "text"));
    if (save) await writeWhole(save, `${JSON.stringify(summary, null, 2)}\n`);
  } finally {
    await peer.stop();
  }
}

await new Command("npm run bench:ops --")
  .description("Times every op beside PyTorch's, on one thread. A ratio is PyTorch's time divided by heed's.")
  .requiredOption("--peer <python>", "a Python with PyTorch")
  .option("--filter <pattern>", "only the ops whose names match", "")
  .addOption(
    new Option("--layout <names...>", "of the inputs").choices(Object.keys(LAYOUTS)).default(Object.keys(LAYOUTS)),
  )
  .option("--rounds <n>", "each side's turns at a row", count, 2)
  .option("--save <file>", "write the summary as JSON")
  .option("--below <ratio>", "print only the rows below this", "Infinity")
  .action(main)
  .parseAsync()
  .catch((error: Error) => {
    console.error(`error: ${error.message}`);
    process.exitCode = 1;
  });
