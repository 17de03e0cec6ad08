// `npm run bench:scaling -- [options]`: two ranks of one thread against one process.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { cpus, tmpdir } from "node:os";
import { join } from "node:path";
import { Command, InvalidArgumentError } from "commander";

interface Options {
  corpus: string;
  seconds: number;
  rounds: number;
}

/** Target tokens a second. One rank is a plain process, with no MPI. */
function speedOf(ranks: number, corpus: string, seconds: number): number {
  const out = mkdtempSync(join(tmpdir(), "heed-scaling-"));
  const rank = [process.execPath, join(import.meta.dirname, "scaling-rank.js"), corpus, out, `${seconds}`];
  const [command, ...args] = ranks > 1 ? ["mpirun", "-n", `${ranks}`, ...rank] : rank;
  try {
    const env = { ...process.env, HEED_THREADS: "1" };
    return Number(execFileSync(command, args, { env, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] }));
  } finally {
    rmSync(out, { recursive: true });
  }
}

/** The two sides take turns, and each one's best round counts. */
function measure({ corpus, seconds, rounds }: Options): void {
  const speeds: number[][] = [[], []];
  for (let round = 0; round < rounds; round++) for (const i of [0, 1]) speeds[i].push(speedOf(i + 1, corpus, seconds));
  console.log(`Measured: tiny, one thread a rank, best of ${rounds} × ${seconds} s, on ${cpus()[0].model}\n`);
  console.log("| Ranks | Target tokens a second | Slowest round | Against one |\n| --- | --- | --- | --- |");
  for (const [i, own] of speeds.entries()) {
    const [best, worst] = [Math.max(...own), Math.min(...own)];
    const ratio = best / Math.max(...speeds[0]);
    console.log(`| ${i + 1} | ${best.toFixed(0)} | ${worst.toFixed(0)} | ${ratio.toFixed(2)}× |`);
  }
}

function positive(text: string): number {
  if (Number(text) > 0 && Number.isFinite(Number(text))) return Number(text);
  throw new InvalidArgumentError("Expected a number above 0.");
}

new Command("npm run bench:scaling --")
  .requiredOption("--corpus <dir>", "measure on the train.en and train.de there")
  .option("--seconds <n>", "of training in a round", positive, 5)
  .option("--rounds <n>", "how many turns each side takes", positive, 3)
  .action(measure)
  .parse();
