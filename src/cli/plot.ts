import { Command, Option } from "commander";
import type { AttentionPlotOptions, AttentionTrace, Plot, PositionsPlotOptions } from "../plot/index.js";
import { showingDownloads } from "./download.js";
import { count } from "./flags.js";
import { inFlags, MODEL, REVISION } from "./task.js";

type Plots = typeof import("../plot/index.js");

const countOr =
  (...words: string[]) =>
  (text: string): string | number =>
    words.includes(text) ? text : count(text);

/** `heed plot`. */
export const plotCommand: Command = new Command("plot").description(
  "draw attention, positional encodings or a run's curves",
);

function picture(name: string, description: string): Command {
  return plotCommand
    .command(name)
    .description(description)
    .option("--out <file>", "ending in .svg or .png", `${name}.png`);
}

async function save(out: string, draw: (plots: Plots) => Plot | Promise<Plot>): Promise<void> {
  await (await draw(await import("../plot/index.js"))).save(out);
  console.error(`Saved ${out}`);
}

type TraceFlags = { target?: string; to?: string; revision?: string };

async function trace(model: string, sentence: string, { target, to, revision }: TraceFlags): Promise<AttentionTrace> {
  const { traceAttention, tracePretrained } = await import("../plot/index.js");
  const { findModel } = await import("../pretrained/find.js");
  const { isPretrained } = await import("../pretrained/find.js");
  const { Translator } = await import("../tasks/translator.js");
  const directory = await showingDownloads((onProgress) => findModel(model, { revision, onProgress }));
  if (await isPretrained(directory)) {
    const { loadPretrained } = await import("../pretrained/load.js");
    return inFlags(tracePretrained(await loadPretrained(directory), sentence, { target, to }));
  }
  if (to !== undefined) throw new Error("this model has one target language, so it does not take --to");
  return traceAttention(await Translator.load(directory), sentence, { target });
}

picture("attention", "heat maps of a model's attention as it reads or translates a sentence")
  .argument(...MODEL)
  .argument("<sentence>", "in quotes")
  .addOption(
    new Option("--kind <name>", "which attention (default: the first of these that the model has)").choices([
      "cross",
      "encoder",
      "decoder",
    ]),
  )
  .option("--layer <n>", "counted from 1, or all (default: the last)", countOr("all"))
  .option("--head <n>", "counted from 1, or all, or mean (default: all)", countOr("all", "mean"))
  .option("--target <text>", "a translation for the decoder to read, in place of its own")
  .option("--to <language>", "for a model with several targets")
  .option(...REVISION)
  .action((model: string, sentence: string, flags: AttentionPlotOptions & TraceFlags & { out: string }) => {
    const { out, kind, layer, head } = flags;
    return save(out, async ({ plotAttention }) =>
      plotAttention(await trace(model, sentence, flags), { kind, layer, head }),
    );
  });

picture("positions", "the sinusoids that tell a model where each token is")
  .option("--length <n>", "how many positions (default: 64)", count)
  .option("--d-model <n>", "the model's width (default: 128)", count)
  .action(({ out, ...flags }: PositionsPlotOptions & { out: string }) =>
    save(out, (plots) => plots.plotPositions(flags)),
  );

picture("training", "a run's loss, BLEU and learning rate")
  .argument("<directory>", "of a run that has ended or is still going")
  .action((directory: string, { out }: { out: string }) => save(out, (plots) => plots.plotTraining(directory)));
