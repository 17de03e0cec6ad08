#!/usr/bin/env node
// The command line. Each command loads only what it uses, so `heed score` and `--help` need no addon.
import { createRequire } from "node:module";
import { Command, InvalidArgumentError, Option } from "commander";
import type { Device } from "../native/devices.js";
import { type BleuOptions, bleu, formatBleu, type ReadOptions, readLines, streamLines } from "../text/index.js";
import type { TrainOptions, TranslateOptions } from "../translate/index.js";
import { duration, Progress } from "./progress.js";

const { version } = createRequire(import.meta.url)("../../package.json") as { version: string };
const ENCODING = ["--encoding <name>", "of the text files, such as windows-1252 (default: utf-8)"] as const;
const DEVICE = ["--device <name>", "cpu, cuda or cuda:N (default: cpu)"] as const;

function number(text: string): number {
  if (text.trim() === "" || !Number.isFinite(Number(text))) throw new InvalidArgumentError("It is not a number.");
  return Number(text);
}

function count(text: string): number {
  if (!Number.isInteger(number(text)) || number(text) < 1)
    throw new InvalidArgumentError("Expected a whole number, 1 or more.");
  return number(text);
}

/** The lines of a file all at once, or those of standard input as they arrive. */
async function* input(file: string | undefined, options: ReadOptions): AsyncGenerator<string[]> {
  if (file === undefined || file === "-") yield* streamLines(process.stdin, "standard input", options);
  else yield await readLines(file, options);
}

/** `train` names its options in camel case, but here they were typed as flags. */
function rethrowWithFlags(error: Error): never {
  const flag = (name: string): string => `--${name.replace(/[A-Z]+/g, "-$&").toLowerCase()}`;
  if (!error.message.startsWith("train: ")) throw error;
  throw new Error(error.message.slice("train: ".length).replace(/^\w+(?=:)|\b[a-z]+[A-Z]\w+/g, flag));
}

const program = new Command("heed").version(version).description('The Transformer of "Attention Is All You Need"');

program
  .command("train")
  .description("train a translator on two files that translate each other line by line")
  .requiredOption("--source <file>", "the sentences to translate from")
  .requiredOption("--target <file>", "their translations")
  .requiredOption("--out <directory>", "where to save the model")
  .option("--valid-source <file>", "held-out sentences, for a validation loss after each epoch")
  .option("--valid-target <file>", "their translations")
  .option(...ENCODING)
  .option("--overwrite", "replace a model that is already in --out")
  .addOption(
    new Option("--preset <name>", "the model's size and recipe (default: tiny)").choices(["tiny", "base", "big"]),
  )
  .addOption(new Option("--norm <where>", "before or after each sublayer (tiny: pre)").choices(["pre", "post"]))
  .option("--d-model <n>", "the model's width (tiny: 128)", count)
  .option("--heads <n>", "attention heads (tiny: 4)", count)
  .option("--d-ff <n>", "the feed-forward block's inner width (tiny: 256)", count)
  .option("--layers <n>", "in the encoder, and in the decoder (tiny: 4)", count)
  .option("--dropout <p>", "(tiny: 0.1)", number)
  .option("--vocab <n>", "the most tokens in the joint vocabulary (tiny: 10000)", count)
  .option("--epochs <n>", "(tiny: 10)", count)
  .option("--batch-tokens <n>", "the most tokens on each side of a batch (tiny: 1024)", count)
  .option("--max-length <n>", "skip pairs with more tokens than this on a side (default: 256)", count)
  .option("--lr <x>", "the peak learning rate (tiny: 0.003)", number)
  .option("--warmup <n>", "the steps until the peak (tiny: 800)", count)
  .option("--label-smoothing <x>", "(default: 0.1)", number)
  .option("--average <n>", "save the mean of the weights after the last n epochs (tiny: 3)", count)
  .option("--seed <n>", "(default: 1)", number)
  .option(...DEVICE)
  .addOption(
    new Option("--dtype <type>", "of the activations (default: bfloat16 on a GPU, or else float32)").choices([
      "float32",
      "bfloat16",
    ]),
  )
  .action(async ({ dFf, ...flags }: TrainOptions & { dFf?: number }) => {
    const { train } = await import("../translate/index.js");
    const progress = new Progress();
    const run = train({ ...flags, dFF: dFf, onEvent: (event) => progress.show(event) });
    const { seconds } = await run.catch(rethrowWithFlags).finally(() => progress.stop());
    console.error(`Saved the model in ${flags.out} after ${duration(seconds)}`);
  });

program
  .command("translate")
  .description("print one line of translation for each line of input")
  .argument("<directory>", "a model that `heed train` saved")
  .argument("[file]", "the text to translate (default: standard input)")
  .option("--beam <n>", "hypotheses to keep; 1 is greedy (default: 5)", count)
  .option("--length-penalty <x>", "more favours longer translations (default: 0.6)", number)
  .option(...ENCODING)
  .option(...DEVICE)
  .action(
    async (
      directory: string,
      file: string | undefined,
      flags: TranslateOptions & ReadOptions & { device?: Device },
    ) => {
      const { LineTooLongError, Translator } = await import("../translate/translator.js");
      const translator = await Translator.load(directory, { device: flags.device });
      const { beam, lengthPenalty } = flags;
      let done = 0;
      try {
        for await (const lines of input(file, flags)) {
          process.stdout.write(
            translator
              .translate(lines, { beam, lengthPenalty })
              .map((line) => `${line}\n`)
              .join(""),
          );
          done += lines.length;
        }
      } catch (error) {
        throw error instanceof LineTooLongError ? new LineTooLongError(done + error.line, error.tokens) : error;
      }
    },
  );

program
  .command("score")
  .description("print the BLEU of translations against their references, as sacreBLEU computes it")
  .argument("<reference>", "the reference translations")
  .argument("[file]", "the translations to score (default: standard input)")
  .addOption(new Option("--tokenize <name>", "how to split words").choices(["13a", "char", "none"]).default("13a"))
  .option(...ENCODING)
  .action(async (reference: string, file: string | undefined, flags: BleuOptions & ReadOptions) => {
    const references = await readLines(reference, flags);
    let lines: string[] = [];
    for await (const more of input(file, flags)) lines = lines.concat(more);
    if (lines.length !== references.length) {
      const counts = `${references.length} lines but ${file === undefined || file === "-" ? "standard input" : file} has ${lines.length}`;
      throw new Error(`${reference} has ${counts}; they must match line for line`);
    }
    console.log(formatBleu(bleu(lines, references, flags)));
  });

program
  .command("info")
  .description("print the instruction set, the threads, the GPUs and how the addon was built")
  .action(async () => {
    const { simd, availableSimd, threads, cuda, build } = (await import("../native/runtime.js")).info();
    console.log(`heed ${version} on Node ${process.versions.node}, ${process.platform} ${process.arch}`);
    console.log(`instruction set: ${simd} (available: ${availableSimd.join(", ")})`);
    console.log(`threads: ${threads}`);
    const problem = (await import("../native/devices.js")).gpuProblem();
    const cards = cuda.map(
      (gpu) => `${gpu.name} (sm_${gpu.architecture}, ${Math.round(gpu.totalBytes / 2 ** 30)} GiB)`,
    );
    console.log(`GPUs: ${problem ? `none: ${problem}` : cards.join(", ")}`);
    console.log(`addon: built by ${build.tool} with ${build.compiler}${build.cuda ? ` and CUDA ${build.cuda}` : ""}`);
  });

// A reader such as `head` may stop listening, which is no failure.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") console.error(`heed: cannot write to standard output: ${error.message}`);
  process.exit(error.code === "EPIPE" ? 0 : 1);
});

try {
  await program.parseAsync();
} catch (error) {
  console.error(`heed: ${(error as Error).message}`);
  process.exitCode = 1;
}
