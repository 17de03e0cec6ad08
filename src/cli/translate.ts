import { Command, InvalidArgumentError, Option } from "commander";
import type { Device } from "../native/devices.js";
import type { TranslateOptions, Translator } from "../tasks/translate.js";
import type { ReadOptions } from "../text/index.js";
import { count, DEVICE, ENCODING, number } from "./flags.js";
import { input } from "./input.js";
import { print } from "./output.js";

type Flags = TranslateOptions & ReadOptions & { nBest?: number; device?: Device };

/** The most translations to hold before they are printed: enough to fill several batches with lines of like length. */
const WINDOW = 2000;

function numberThat(holds: (x: number) => boolean, expected: string): (text: string) => number {
  return (text) => {
    if (!holds(number(text))) throw new InvalidArgumentError(`Expected ${expected}.`);
    return number(text);
  };
}

/** The output for `lines`, which come after `done` others. */
function format(translator: Translator, lines: string[], done: number, flags: Flags): string {
  const { nBest, beam, lengthPenalty, temperature, topK, topP, rounds } = flags;
  const lists = translator.nBest(lines, nBest ?? 1, { beam, lengthPenalty, temperature, topK, topP, rounds });
  const rows = lists.flatMap((list, i) =>
    list.map(({ text, score }) => (nBest ? `${done + i + 1}\t${score.toFixed(4)}\t${text}\n` : `${text}\n`)),
  );
  return rows.join("");
}

/** Refuses flags that do not suit the model before any input is waited for, and without the name of the library's call. */
function checkFlags(translator: Translator, flags: Flags): void {
  try {
    format(translator, [], 0, flags);
  } catch (cause) {
    throw new Error((cause as Error).message.replace(/^nBest: /, ""), { cause });
  }
}

async function translate(directory: string, file: string | undefined, flags: Flags): Promise<void> {
  const { beam = Infinity, nBest = 1, seed, device } = flags;
  if (nBest > beam) throw new Error(`--n-best ${nBest} needs a --beam of at least ${nBest}`);
  const { LineTooLongError, Translator } = await import("../tasks/translator.js");
  const translator = await Translator.load(directory, { device });
  checkFlags(translator, flags);
  if (seed !== undefined) (await import("../tensor/random.js")).manualSeed(seed);
  let done = 0;
  for await (const arrived of input(file, flags)) {
    while (arrived.length > 0) {
      const lines = arrived.splice(0, Math.ceil(WINDOW / nBest));
      try {
        await print(format(translator, lines, done, flags));
      } catch (error) {
        if (!(error instanceof LineTooLongError)) throw error;
        await print(format(translator, lines.slice(0, error.line - 1), done, flags));
        throw new LineTooLongError(done + error.line, error.tokens, error.limit);
      }
      done += lines.length;
    }
  }
}

/** `heed translate`. */
export const translateCommand: Command = new Command("translate")
  .description("print one line of translation for each line of input")
  .argument("<directory>", "a model that `heed train` saved")
  .argument("[file]", "the text to translate (default: standard input)")
  .addOption(
    new Option("--beam <n>", "hypotheses to keep; 1 is greedy (default: 5)")
      .argParser(count)
      .conflicts(["temperature", "topK", "topP"]),
  )
  .option("--length-penalty <x>", "more favours longer translations (default: 0.6)", number)
  .option("--n-best <n>", "print n translations of each line, as: line number, tab, score, tab, text", count)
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
  )
  .option("--rounds <n>", "for a nat model: passes of mask-and-predict (default: 1)", count)
  .option(...ENCODING)
  .option(...DEVICE)
  .action(translate);
