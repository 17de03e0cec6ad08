import { constants } from "node:os";
import { join } from "node:path";
import { Command, Option } from "commander";
import type { TrainingEvent, TrainOptions, TrainResult } from "../tasks/translate.js";
import { count, DEVICE, ENCODING, number } from "./flags.js";
import { print } from "./output.js";
import { duration, Progress } from "./progress.js";

/** `train` names its options in camel case, but here they were typed as flags. */
function withFlags(error: Error): Error {
  const flag = (name: string): string => `--${name.replace(/[A-Z]+/g, "-$&").toLowerCase()}`;
  if (!error.message.startsWith("train: ")) return error;
  const [message, got = ""] = error.message.slice("train: ".length).split(/((?:, got|; see) .*)/s);
  return new Error(message.replace(/^\w+(?=:)|\b([a-z]+[A-Z]\w+|source|target|pairs)\b/g, flag) + got);
}

/** Ctrl-C, a terminal that closes, and the ways in which schedulers say that time is up. */
const STOPPING = ["SIGINT", "SIGTERM", "SIGHUP", "SIGXCPU", "SIGUSR2"] as const;

/** Aborts at any of them, with the exit status as the reason. A second Ctrl-C or SIGTERM ends the process. */
function abortOnSignals(controller: AbortController): void {
  let first: number | undefined;
  for (const name of STOPPING) {
    process.on(name, () => {
      controller.abort(128 + constants.signals[name]);
      if (name !== "SIGINT" && name !== "SIGTERM") return;
      first ??= performance.now();
      // npm passes Ctrl-C on to a process that has had it from the terminal too, which is not a second press.
      if (performance.now() - first > 1000) process.exit(controller.signal.reason);
    });
  }
}

function summary({ bestEpoch, stoppedEarly, seconds }: TrainResult, out: string): string {
  const saved = `in ${out} after ${duration(seconds)}`;
  if (stoppedEarly) return `Stopped early. Saved the model of the best epoch, ${bestEpoch}, ${saved}`;
  return `Saved the model ${saved}${bestEpoch ? `, and that of the best epoch, ${bestEpoch}, in ${join(out, "best")}` : ""}`;
}

async function run({ dFf, ...flags }: TrainOptions & { dFf?: number }): Promise<void> {
  const { train } = await import("../tasks/translate.js");
  const { isShared } = await import("../distributed/agreement.js");
  const { leave, world } = await import("../distributed/world.js");
  const { rank, size } = world();
  const [progress, controller] = [new Progress(size), new AbortController()];
  if (rank > 0) abortOnSignals(controller);
  let [started, saved, profile] = [false, 0, ""];
  const onEvent = (event: TrainingEvent): void => {
    // Until the start there is nothing to save, and Ctrl-C ends the process at once.
    if (event.type === "start") abortOnSignals(controller);
    if (event.type === "start" || event.type === "checkpoint") [started, saved] = [true, event.step];
    if (event.type === "profile") profile = `${event.profile}\n`;
    progress.show(event);
  };
  try {
    const result = await train({ ...flags, dFF: dFf, signal: controller.signal, onEvent }).finally(() =>
      progress.stop(),
    );
    if (rank === 0)
      console.error(started ? summary(result, flags.out) : `The run in ${flags.out} has already finished`);
  } catch (error) {
    if (size > 1 && !isShared(error)) {
      // The others are waiting for this rank, and mpirun ends them once it has gone.
      console.error(`heed: rank ${rank}: ${(error as Error).message}`);
      process.exit(1);
    }
    leave();
    if (rank > 0) return;
    if (error instanceof Error) throw withFlags(error);
    console.error(`Stopped after step ${saved}. The same command with --resume continues from there`);
    process.exitCode = error as number;
  }
  // Last, since output that cannot be written ends the process.
  if (profile) await print(profile);
}

/** `heed train`. */
export const trainCommand: Command = new Command("train")
  .description("train a translator on two files that translate each other line by line, or on one file of pairs")
  .option("--source <file>", "the sentences to translate from; any of the files may be gzipped, as .gz")
  .option("--target <file>", "their translations")
  .option("--pairs <file>", "in place of those two: a sentence, a tab and its translation on each line")
  .requiredOption("--out <directory>", "where to save the model, its checkpoints and its metrics")
  .option("--valid-source <file>", "held-out sentences, for a validation loss and BLEU after each epoch")
  .option("--valid-target <file>", "their translations")
  .option("--valid-pairs <file>", "in place of those two")
  .option(...ENCODING)
  .addOption(
    new Option("--tokenize <name>", "how the validation BLEU splits words (default: 13a)").choices([
      "13a",
      "char",
      "none",
    ]),
  )
  .option("--patience <n>", "stop after n epochs without a better validation BLEU, and save the best model", count)
  .option("--resume", "continue the run in --out, or begin it if there is none")
  .option("--overwrite", "replace a run or a model that is already in --out")
  .option("--checkpoint-every <seconds>", "(tiny: 60)", number)
  .option("--keep-checkpoints <n>", "(default: 2)", count)
  .option("--fine-tune <directory>", "start from this model's sizes, vocabulary and weights")
  .option("--model <name>", "transformer (the default), rnn, rnn-attention, convs2s or nat")
  .addOption(
    new Option("--preset <name>", "the model's size and recipe (default: tiny)").choices(["tiny", "base", "big"]),
  )
  .addOption(new Option("--norm <where>", "before or after each sublayer (tiny: pre)").choices(["pre", "post"]))
  .option("--d-model <n>", "the model's width (tiny: 128)", count)
  .option("--heads <n>", "attention heads (tiny: 4)", count)
  .option("--d-ff <n>", "the feed-forward block's inner width (tiny: 256)", count)
  .option("--hidden <n>", "the state of a recurrent model (tiny: 256), or the channels of convs2s (tiny: 144)", count)
  .addOption(new Option("--cell <name>", "of a recurrent model (default: gru)").choices(["gru", "lstm"]))
  .option("--layers <n>", "in the encoder, and in the decoder (tiny: 4)", count)
  .option("--dropout <p>", "(tiny: 0.1)", number)
  .option("--vocab <n>", "the most tokens in the joint vocabulary (tiny: 10000)", count)
  .option("--epochs <n>", "(tiny: 10)", count)
  .option("--batch-tokens <n>", "the most tokens on each side of a batch (tiny: 1024)", count)
  .option("--accumulate <n>", "the batches in a step (default: 1)", count)
  .option("--max-length <n>", "skip pairs with more tokens than this on a side (default: 256)", count)
  .option("--lr <x>", "the peak learning rate (tiny: 0.003)", number)
  .option("--warmup <n>", "the steps until the peak (tiny: 800)", count)
  .option("--clip-norm <x>", "scale the gradients down to this norm where they exceed it", number)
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
  .option("--profile", "print the time, calls and GFLOP/s of each op when the run ends or is stopped")
  .action(run);
