// What the benchmarks' command lines share: where the results come from, and where they go.
import { accessSync, constants } from "node:fs";
import { dirname } from "node:path";
import { type Command, InvalidArgumentError, Option } from "commander";

export interface OutputOptions {
  json?: boolean;
  markdown?: boolean;
  save?: string;
  from?: string[];
  chart?: string;
}

export function count(text: string): number {
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Expected a whole number, 1 or more.");
}

export const collect = (value: string, earlier: string[] = []): string[] => [...earlier, value];

/** Adds the flags of `OutputOptions`. Those that `program` has already are about running, so `--from` refuses them. */
export function withOutputFlags(program: Command): Command {
  const running = program.options.map((option) => option.attributeName());
  return program
    .addOption(new Option("--json", "print JSON instead of tables (with npm run --silent, nothing else)"))
    .addOption(new Option("--markdown", "print the tables as Markdown").conflicts("json"))
    .option("--save <file>", "write the JSON there after each suite")
    .addOption(
      new Option("--from <file>", "run nothing, and use saved JSON; repeat it to join runs")
        .argParser(collect)
        .conflicts(running),
    )
    .option("--chart <file>", "draw the results, as .svg or .png");
}

/** Throws now what would otherwise be thrown after the run. */
export function checkOutputs({ save, chart }: OutputOptions): void {
  if (chart && !/\.(svg|png)$/i.test(chart)) throw new Error(`--chart writes .svg or .png, not ${chart}`);
  for (const path of [save, chart]) if (path) accessSync(dirname(path), constants.W_OK);
}
