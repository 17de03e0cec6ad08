// The flags of a search, for `heed translate` and `heed generate`.
import { type Command, InvalidArgumentError, Option } from "commander";
import { count, number } from "./flags.js";

function numberThat(holds: (x: number) => boolean, expected: string): (text: string) => number {
  return (text) => {
    if (!holds(number(text))) throw new InvalidArgumentError(`Expected ${expected}.`);
    return number(text);
  };
}

export function withSearchFlags(command: Command): Command {
  return command
    .addOption(
      new Option(
        "--beam <n>",
        "hypotheses to keep; 1 is greedy (default: as the model's config says, or 5 for heed's own)",
      )
        .argParser(count)
        .conflicts(["temperature", "topK", "topP"]),
    )
    .option("--length-penalty <x>", "more favours longer output", number)
    .option("--max-tokens <n>", "the most tokens to write", count)
    .option(
      "--temperature <x>",
      "sample, with the logits divided by x",
      numberThat((x) => x >= 0, "0 or more"),
    )
    .option("--top-k <n>", "sample from the n likeliest tokens", count)
    .option(
      "--top-p <p>",
      "sample from the likeliest tokens that hold this share",
      numberThat((p) => p > 0 && p <= 1, "a share above 0 and at most 1"),
    )
    .option(
      "--seed <n>",
      "makes samples repeatable",
      numberThat((n) => Number.isSafeInteger(n) && n >= 0, "a whole number, 0 or more"),
    );
}

/** The seed holds for the whole command, however its input falls into calls. */
export async function useSeed(seed: number | undefined): Promise<void> {
  if (seed !== undefined) (await import("../tensor/random.js")).manualSeed(seed);
}

export function warnOfLimit(what: string): void {
  console.error(`Warning: ${what} was cut at its limit, which --max-tokens sets`);
}
