import { Command } from "commander";
import type { TranslateOptions } from "../tasks/translate.js";
import type { ReadOptions } from "../text/index.js";
import { count, DEVICE, ENCODING } from "./flags.js";
import { print } from "./output.js";
import { useSeed, warnOfLimit, withSearchFlags } from "./search-flags.js";
import { eachWindow, type ModelFlags, open, WINDOW } from "./task.js";

type Flags = TranslateOptions & ReadOptions & ModelFlags & { nBest?: number };

async function translate(model: string, file: string | undefined, flags: Flags): Promise<void> {
  const { nBest, seed, device, encoding, ...options } = flags;
  const n = nBest ?? 1;
  if (n > (options.beam ?? Infinity)) throw new Error(`--n-best ${n} needs a --beam of at least ${n}`);
  const translator = await open(import("../tasks/translating.js"), model, { device });
  await useSeed(seed);
  async function answer(lines: string[], done: number): Promise<void> {
    const rows = (await translator.nBest(lines, n, options)).flatMap((list, i) => {
      const line = done + i + 1;
      if (list.some(({ truncated }) => truncated)) warnOfLimit(`the translation of line ${line}`);
      return list.map(({ text, score }) => (nBest ? `${line}\t${score.toFixed(4)}\t${text}\n` : `${text}\n`));
    });
    await print(rows.join(""));
  }
  await eachWindow(file, { encoding }, answer, Math.ceil(WINDOW / n));
}

/** `heed translate`. */
export const translateCommand: Command = withSearchFlags(new Command("translate"), "5")
  .description("print one line of translation for each line of input")
  .argument("<directory>", "a model that `heed train` saved")
  .argument("[file]", "the text to translate (default: standard input)")
  .option("--n-best <n>", "print n translations of each line, as: line number, tab, score, tab, text", count)
  .option("--whole-lines", "give the model every line as it is (default: if it was trained on such lines)")
  .option("--no-whole-lines", "give it one sentence at a time, and copy lines that have no words")
  .option("--rounds <n>", "for a nat model: passes of mask-and-predict (default: 1)", count)
  .option(...ENCODING)
  .option(...DEVICE)
  .action(translate);
