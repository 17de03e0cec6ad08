import { Command, Option } from "commander";
import type { AttentionPlotOptions, Plot, PositionsPlotOptions } from "../plot/index.js";
import { count } from "./flags.js";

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

picture("attention", "heat maps of a model's attention as it translates a sentence")
  .argument("<directory>", "a model that `heed train` saved")
  .argument("<sentence>", "in quotes")
  .addOption(new Option("--kind <name>", "which attention (default: cross)").choices(["cross", "encoder", "decoder"]))
  .option("--layer <n>", "counted from 1, or all (default: the last)", countOr("all"))
  .option("--head <n>", "counted from 1, or all, or mean (default: all)", countOr("all", "mean"))
  .option("--target <text>", "a translation for the decoder to read, in place of its own")
  .action(
    (
      directory: string,
      sentence: string,
      { out, target, ...flags }: AttentionPlotOptions & { out: string; target?: string },
    ) =>
      save(out, async ({ plotAttention, traceAttention }) => {
        const { Translator } = await import("../tasks/translator.js");
        return plotAttention(traceAttention(await Translator.load(directory), sentence, { target }), flags);
      }),
  );

picture("positions", "the sinusoids that tell a model where each token is")
  .option("--length <n>", "how many positions (default: 64)", count)
  .option("--d-model <n>", "the model's width (default: 128)", count)
  .action(({ out, ...flags }: PositionsPlotOptions & { out: string }) =>
    save(out, (plots) => plots.plotPositions(flags)),
  );

picture("training", "a run's loss, BLEU and learning rate")
  .argument("<directory>", "of a run that has ended or is still going")
  .action((directory: string, { out }: { out: string }) => save(out, (plots) => plots.plotTraining(directory)));
