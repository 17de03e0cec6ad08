// `npm run bench:ops -- --peer PYTHON`: every op, forward and backward, in several layouts, on one thread.
import { join } from "node:path";
import { Command, Option } from "commander";
import { scope, setThreads } from "heed";
import { z } from "zod";
import { Child } from "../child.js";
import { peerEnvironment } from "../peer.js";
import { CASES, callOf, inputsFor, LAYOUTS } from "./cases.js";

interface Options {
  peer: string;
  filter: string;
  layout: string[];
  below: string;
}

/** A sample is as many calls as take this much CPU time, which other processes disturb less than they do the clock. */
const METHOD = { sampleMs: 2, samples: 3 };
/** Calls of a small op before JavaScript's compiler has settled. */
const WARMING_CALLS = 2000;

/** The milliseconds of a call, in the best sample. `best` in peer.py takes the same steps. */
function best(call: () => void): number {
  const sample = (calls: number): number => {
    const start = process.cpuUsage();
    for (let i = 0; i < calls; i++) call();
    const { user, system } = process.cpuUsage(start);
    return (user + system) / 1000;
  };
  let calls = 1;
  while (sample(calls) < METHOD.sampleMs) calls *= 2;
  return Math.min(...Array.from({ length: METHOD.samples }, () => sample(calls) / calls));
}

async function main({ peer: python, filter, layout: layouts, below }: Options): Promise<void> {
  setThreads(1);
  const peer = new Child(python, [python, join(import.meta.dirname, "peer.py")], peerEnvironment(process.env, 1));
  const ratios: number[] = [];
  const line = (name: string, ...cells: string[]): void =>
    console.log(name.padEnd(64) + cells.map((cell) => cell.padStart(12)).join(""));
  line("", "heed, ms", "PyTorch, ms", "ratio");
  try {
    for (const name of layouts) {
      const [layout, made] = [LAYOUTS[name], scope(() => inputsFor(LAYOUTS[name]))];
      for (const [op, run, expression] of CASES.filter(([op]) => new RegExp(filter).test(op))) {
        for (const backward of [false, true]) {
          const ours = scope(() => {
            const call = callOf(run, made, backward);
            for (let i = 0; call && name === "small" && i < WARMING_CALLS; i++) call();
            return call && best(call);
          });
          if (ours === undefined) continue;
          const { ms } = await peer.ask({ layout, expression, backward, ...METHOD }, z.object({ ms: z.number() }));
          ratios.push(ms / ours);
          if (ms / ours >= Number(below)) continue;
          line(
            `${op}, ${name}${backward ? ", with backward" : ""}`,
            ours.toFixed(4),
            ms.toFixed(4),
            `${(ms / ours).toFixed(2)}×`,
          );
        }
      }
    }
  } finally {
    await peer.stop();
  }
  if (ratios.length === 0) throw new Error(`no op matches ${filter}`);
  const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
  const [worst, slow] = [Math.min(...ratios), ratios.filter((ratio) => ratio < 0.5).length];
  console.log(
    `\n${ratios.length} rows: geometric mean ${mean.toFixed(2)}×, worst ${worst.toFixed(2)}×, ${slow} below 0.5×`,
  );
}

await new Command("npm run bench:ops --")
  .description("Times every op beside PyTorch's, on one thread. A ratio is PyTorch's time divided by heed's.")
  .requiredOption("--peer <python>", "a Python with PyTorch")
  .option("--filter <pattern>", "only the ops whose names match", "")
  .addOption(
    new Option("--layout <names...>", "of the inputs").choices(Object.keys(LAYOUTS)).default(Object.keys(LAYOUTS)),
  )
  .option("--below <ratio>", "print only the rows below this", "Infinity")
  .action(main)
  .parseAsync()
  .catch((error: Error) => {
    console.error(`error: ${error.message}`);
    process.exitCode = 1;
  });
