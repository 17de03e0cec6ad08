import type { Command } from "commander";
import type { TranslateOptions } from "../tasks/translate.js";
import { count } from "./flags.js";
import { print } from "./output.js";
import { useSeed, warnOfLimit, withSearchFlags } from "./search-flags.js";
import { eachWindow, modelCommand, open, ownFlags, type TaskFlags, WINDOW } from "./task.js";

type Flags = TranslateOptions & TaskFlags & { nBest?: number };

async function translate(model: string, file: string | undefined, flags: Flags): Promise<void> {
  const { nBest, seed, ...options } = ownFlags(flags);
  const n = nBest ?? 1;
  if (n > (options.beam ?? Infinity)) throw new Error(`--n-best ${n} needs a --beam of at least ${n}`);
  const translator = await open(import("../tasks/translating.js"), model, flags);
  await useSeed(seed);
  async function answer(lines: string[], done: number): Promise<void> {
    const rows = (await translator.nBest(lines, n, options)).flatMap((list, i) => {
      const line = done + i + 1;
      if (list.some(({ truncated }) => truncated)) warnOfLimit(`the translation of line ${line}`);
      return list.map(({ text, score }) => (nBest ? `${line}\t${score.toFixed(4)}\t${text}\n` : `${text}\n`));
    });
    await print(rows.join(""));
  }
  await eachWindow(file, flags, answer, Math.ceil(WINDOW / n));
}

/** `heed translate`. */
export const translateCommand: Command = withSearchFlags(
  modelCommand("translate", "print one line of translation for each line of input"),
)
  .argument("[file]", "the text to translate (default: standard input)")
  .option("--to <language>", "for a model with several targets, such as T5")
  .option("--n-best <n>", "print n translations of each line, as: line number, tab, score, tab, text", count)
  .option("--whole-lines", "give the model every line as it is (default: if it was trained on such lines)")
  .option("--no-whole-lines", "give it one sentence at a time, and copy lines that have no words")
  .option("--rounds <n>", "for a nat model: passes of mask-and-predict (default: 1)", count)
  .action(translate);
