// `npm run bench -- [suite …] [options]`. Results go to standard output, and progress to standard error.
import { Command, Option } from "commander";
import { writeWhole } from "../dist/io/whole-file.js";
import { type BenchOptions, benchmark } from "./benchmark.js";
import { checkOutputs, collect, count, type OutputOptions, withOutputFlags } from "./flags.js";
import { formatSetup, formatSuites, formatSummary, type Style } from "./report.js";
import { loadResults, type Results, toJson } from "./results.js";
import { RUNTIME_SUITES, runtimesProgram } from "./runtimes/main.js";
import { SUITES } from "./workloads.js";

async function main(suites: string[], options: BenchOptions & OutputOptions): Promise<void> {
  const { json, save, from, chart } = options;
  if (from && suites.length > 0) throw new Error("--from prints saved results, so it takes no suite");
  checkOutputs(options);

  const style: Style = options.markdown ? "markdown" : "text";
  const print = (text: string): void => void (text && !json && console.log(`${text}\n`));
  let [results, printed]: [Results | undefined, number] = [undefined, 0];
  for await (const soFar of from ? [loadResults(from)] : benchmark(suites, options)) {
    if (!results) print(formatSetup(soFar, style));
    results = soFar;
    print(formatSuites({ ...results, rows: results.rows.slice(printed) }, style));
    printed = results.rows.length;
    if (save && printed + results.limits.length > 0) await writeWhole(save, toJson(results));
  }
  if (!results) return;
  print(formatSummary(results, style));
  if (json) console.log(toJson(results));
  if (chart) await (await import("./chart.js")).chartOf(results).save(chart);
  if (!from && results.failures.length > 0) process.exitCode = 1;
}

const program = new Command("npm run bench --")
  .description("Times heed's kernels, training and decoding, alone or beside PyTorch.")
  .argument("[suite...]", `${SUITES.join(", ")} (default: all but the last two; epoch needs --corpus)`)
  .option("--peer <python>", "a Python with PyTorch; repeat it to compare each row with the fastest", collect)
  .option("--tfjs", "also time TensorFlow.js's wasm back end, on what it can run")
  .option("--rounds <n>", "how many turns each side takes at a workload", count, 3)
  .option("--filter <text>", "only the workloads whose names contain this")
  .addOption(new Option("--device <device>", "where both sides run").choices(["cpu", "cuda"]).default("cpu"))
  .addOption(
    new Option("--dtype <type>", "of both sides (default: float32 on the CPU, bfloat16 on a GPU)").choices([
      "float32",
      "bfloat16",
    ]),
  )
  .option("--threads <n>", "CPU threads for both sides (default: heed's own choice)", count)
  .option("--corpus <dir>", "where Multi30k's train.en and train.de are")
  .addHelpText(
    "after",
    `\nPretrained models have their own flags: see npm run bench -- ${RUNTIME_SUITES.join(" ")} --help`,
  )
  .action(main);

const chosen = RUNTIME_SUITES.includes(process.argv[2]) ? runtimesProgram() : program;
await withOutputFlags(chosen)
  .parseAsync()
  .catch((error: Error) => {
    console.error(`error: ${error.message}`);
    process.exitCode = 1;
  });
