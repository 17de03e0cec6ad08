import { constants } from "node:os";
import { join } from "node:path";
import { Command, Option } from "commander";
import type { TrainingEvent, TrainResult } from "../train/events.js";
import { FLAGS, OptionError, optionsSchema, type TrainOptions } from "../train/options.js";
import { showingDownloads } from "./download.js";
import { number } from "./flags.js";
import { print } from "./output.js";
import { describeScores, duration, Progress } from "./progress.js";

const flagOf = (option: string): string => `--${option.replace(/[A-Z]+/g, "-$&").toLowerCase()}`;

/** The flag of each of `train`'s options that has one. `train` checks their values. */
const OPTIONS = Object.entries(optionsSchema.shape).flatMap(([name, schema]) => {
  const flag = FLAGS.get(schema);
  if (!flag) return [];
  const option = new Option(flag.value ? `${flagOf(name)} <${flag.value}>` : flagOf(name), flag.help);
  if (flag.choices) option.choices(flag.choices);
  if (flag.numeric) option.argParser(number);
  if (flag.list)
    option.argParser((text) => text.split(",").map((item) => (/^\s*\d+\s*$/.test(item) ? Number(item) : item)));
  const negated = flag.negated ? [{ name, option: new Option(`--no${flagOf(name).slice(1)}`, flag.negated) }] : [];
  return [{ name, option: option.makeOptionMandatory(!schema.safeParse(undefined).success) }, ...negated];
});

/** Ctrl-C, Windows' Ctrl-Break, a terminal that closes, and the ways in which schedulers say that time is up. */
const STOPPING = ["SIGINT", "SIGBREAK", "SIGTERM", "SIGHUP", "SIGXCPU", "SIGUSR2"] as const;

/** Aborts at any of them, with the exit status as the reason. A second Ctrl-C or SIGTERM ends the process. */
function abortOnSignals(controller: AbortController): void {
  let first: number | undefined;
  for (const name of STOPPING.filter((each) => each in constants.signals)) {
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

/** How the model that was saved did on the held-out data, beside the one that it began as. */
function comparison({ before, epochs, stoppedEarly, bestEpoch }: TrainResult): string[] {
  const last = epochs[(stoppedEarly ? Number(bestEpoch) : epochs.length) - 1];
  return before ? [`Held out, before: ${describeScores(before)}; after: ${describeScores(last)}`] : [];
}

async function run(parsed: Record<string, unknown>): Promise<void> {
  const flags = Object.fromEntries(
    OPTIONS.map(({ name, option }) => [name, parsed[option.attributeName()]]),
  ) as TrainOptions;
  const { train } = await import("../train/train.js");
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
    const result = await showingDownloads((onDownload) =>
      train({ ...flags, signal: controller.signal, onEvent, onDownload }),
    ).finally(() => progress.stop());
    if (rank === 0)
      console.error(
        started
          ? [...comparison(result), summary(result, flags.out)].join("\n")
          : `The run in ${flags.out} has already finished`,
      );
  } catch (error) {
    if (size > 1 && !isShared(error)) {
      // The others are waiting for this rank, and mpirun ends them once it has gone.
      console.error(`heed: rank ${rank}: ${(error as Error).message}`);
      process.exit(1);
    }
    leave();
    if (rank > 0) return;
    if (error instanceof OptionError) throw new Error(error.worded(flagOf));
    if (error instanceof Error) throw error;
    console.error(`Stopped after step ${saved}. The same command with --resume continues from there`);
    process.exitCode = error as number;
  }
  // Last, since output that cannot be written ends the process.
  if (profile) await print(profile);
}

/** `heed train`. */
export const trainCommand: Command = new Command("train")
  .description("train a translator on parallel text, or fine-tune a pretrained model")
  .action(run);
for (const { option } of OPTIONS) trainCommand.addOption(option);
