// `npm run bench -- embed translate generate [options]`: pretrained models, beside the runtimes that people deploy.
import { Argument, Command, Option } from "commander";
import { writeWhole } from "../../dist/io/whole-file.js";
import { checkOutputs, collect, count, type OutputOptions } from "../flags.js";
import { benchmark, type RunOptions } from "./benchmark.js";
import { formatRows, formatSummary } from "./report.js";
import { loadResults, type Results } from "./results.js";
import { NAMES } from "./sides.js";
import { PRECISIONS, SIZES, SUITES, type Suite } from "./workloads.js";

export const RUNTIME_SUITES = Object.keys(SUITES);

async function main(suites: Suite[], options: RunOptions & OutputOptions): Promise<void> {
  const { json, save, from, chart } = options;
  checkOutputs(options);
  const style = options.markdown ? "markdown" : "text";
  let [results, printed]: [Results | undefined, number] = [undefined, 0];
  for await (results of from ? [loadResults(from, suites)] : benchmark([...new Set(suites)], options)) {
    if (!json) console.log(`${formatRows({ ...results, rows: results.rows.slice(printed) }, style)}\n`);
    printed = results.rows.length;
    if (save) await writeWhole(save, JSON.stringify(results, null, 2));
  }
  if (!results) return;
  console.log(json ? JSON.stringify(results, null, 2) : formatSummary(results, style));
  if (chart) await (await import("./chart.js")).chartOf(results).save(chart);
  if (!from && results.failures.length > 0) process.exitCode = 1;
}

export const runtimesProgram = (): Command =>
  new Command("npm run bench --")
    .description(
      "Times pretrained models from text to result, alone or beside ONNX Runtime, CTranslate2 and llama.cpp.",
    )
    .addArgument(new Argument("<suite...>").choices(RUNTIME_SUITES))
    .option("--sentences <file>", "English, with a sentence on each line")
    .option("--references <file>", "the same in German, for BLEU")
    .option("--prose <file>", "running text for passages, the prompt and perplexity (default: the sentences)")
    .option("--peers <dir>", "where the peers and their models are kept; what is missing is installed and converted")
    .option("--python <python>", "one with PyTorch and transformers, to prepare the peers with", "python3")
    .addOption(new Option("--side <name...>", "only these runtimes").choices(Object.keys(NAMES)))
    .addOption(new Option("--precision <type>", "only this one").choices(PRECISIONS))
    .option("--filter <text>", "only the rows whose names contain this; repeat it for more", collect)
    .addOption(
      new Option("--size <size>", "how much text; quick only shows that each row runs")
        .choices(Object.keys(SIZES))
        .default("usual"),
    )
    .option("--rounds <n>", "how many turns each side takes at a row (default: 3, or 1 if quick)", count)
    .option("--threads <n>", "CPU threads for every side (default: heed's own choice)", count)
    .action(main);
