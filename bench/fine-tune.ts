// `npm run bench:fine-tune -- MODEL KIND FILE [options]`: `heed train --fine-tune` beside transformers and peft.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { cpus, tmpdir } from "node:os";
import { join } from "node:path";
import { Argument, Command } from "commander";
import { info } from "heed";
import { count } from "../dist/cli/flags.js";
import { peerEnvironment } from "./peer.js";

interface Options {
  python: string;
  lora?: number;
  to?: string;
  epochs: number;
  seeds: number;
  dtype: string[];
}

interface Result {
  seconds: number;
  peak: number;
  validLoss: number;
  validAccuracy?: number;
  recipe?: object;
}

function runOnce(command: string, script: string, request: object, env: NodeJS.ProcessEnv): Result {
  const args = [join(import.meta.dirname, script), JSON.stringify(request)];
  return JSON.parse(execFileSync(command, args, { env, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] }));
}

/** The first nine tenths of a file's lines, and the rest. */
function split(file: string, scratch: string): string[] {
  const lines = readFileSync(file, "utf8").trimEnd().split("\n");
  const cut = Math.floor(0.9 * lines.length);
  return [lines.slice(0, cut), lines.slice(cut)].map((part, i) => {
    writeFileSync(join(scratch, `${i}.txt`), `${part.join("\n")}\n`);
    return join(scratch, `${i}.txt`);
  });
}

function report(sides: Map<string, Result[]>): void {
  const best = (runs: Result[]): number => Math.min(...runs.map(({ seconds }) => seconds));
  const spread = (runs: Result[], of: (run: Result) => number | undefined, digits: number): string => {
    const values = runs.flatMap((run) => of(run) ?? []);
    return values.length > 0 ? `${Math.min(...values).toFixed(digits)} to ${Math.max(...values).toFixed(digits)}` : "";
  };
  const peer = Math.min(...[...sides].filter(([name]) => name.startsWith("PyTorch")).map(([, runs]) => best(runs)));
  console.log(`${info().threads} threads of ${cpus()[0].model}. The ranges are over the seeds.\n`);
  console.log("| Side | Seconds of steps | Against PyTorch's best | Peak MiB | Held-out loss | Accuracy |");
  console.log("| --- | --- | --- | --- | --- | --- |");
  for (const [name, runs] of sides) {
    const cells = [
      spread(runs, ({ seconds }) => seconds, 1),
      `${(peer / best(runs)).toFixed(2)}×`,
      spread(runs, ({ peak }) => peak / 2 ** 20, 0),
      spread(runs, ({ validLoss }) => validLoss, 3),
      spread(runs, ({ validAccuracy }) => validAccuracy, 3),
    ];
    console.log(`| ${name} | ${cells.join(" | ")} |`);
  }
}

/** The sides take turns, once for each seed and type. The peer follows the recipe that heed chose. */
function compare(
  fineTune: string,
  kind: string,
  file: string,
  { python, seeds, dtype: dtypes, ...options }: Options,
): void {
  const scratch = mkdtempSync(join(tmpdir(), "heed-fine-tune-"));
  const sides = new Map<string, Result[]>();
  const note = (name: string, result: Result): void => void sides.set(name, [...(sides.get(name) ?? []), result]);
  try {
    const files = split(file, scratch);
    const data = { [kind]: files[0], [`valid${kind[0].toUpperCase()}${kind.slice(1)}`]: files[1] };
    for (let seed = 1; seed <= seeds; seed++) {
      for (const dtype of dtypes) {
        const shared = { ...options, fineTune, seed, dtype };
        const own = runOnce(
          process.execPath,
          "fine-tune-run.js",
          { ...shared, ...data, out: join(scratch, "out") },
          process.env,
        );
        note(`heed, ${dtype}`, own);
        const request = { ...shared, ...own.recipe, kind, files };
        note(
          `PyTorch, ${dtype}`,
          runOnce(python, "peer_fine_tune.py", request, peerEnvironment(process.env, info().threads)),
        );
      }
    }
  } finally {
    rmSync(scratch, { recursive: true });
  }
  report(sides);
}

new Command("npm run bench:fine-tune --")
  .argument("<model>", "a folder, or a name on the hub")
  .addArgument(
    new Argument("<kind>", "of the data; pairs are for an encoder-decoder").choices(["labelled", "pairs", "text"]),
  )
  .argument("<file>", "plain text, or two columns with a tab between and no header; its last tenth is held out")
  .requiredOption("--python <path>", "one that has torch, transformers and peft")
  .option("--lora <rank>", "train adapters alone", count)
  .option("--to <language>", "for T5")
  .option("--epochs <n>", "of each run", count, 1)
  .option("--seeds <n>", "runs of each side in each type", count, 3)
  .option("--dtype <types...>", "of the activations", ["float32", "bfloat16"])
  .action(compare)
  .parse();
