import { Command, Option } from "commander";
import { checkAligned } from "../text/corpus.js";
import { type BleuOptions, bleu, chrf, formatBleu, formatChrf, type ReadOptions, readLines } from "../text/index.js";
import { ENCODING } from "./flags.js";
import { input, inputName } from "./input.js";
import { print } from "./output.js";

/** `heed score`. */
export const scoreCommand: Command = new Command("score")
  .description("print the BLEU and chrF of translations against their references, as sacreBLEU computes them")
  .argument("<reference>", "the reference translations")
  .argument("[file]", "the translations to score (default: standard input)")
  .addOption(new Option("--tokenize <name>", "how BLEU splits words").choices(["13a", "char", "none"]).default("13a"))
  .option(...ENCODING)
  .action(async (reference: string, file: string | undefined, { tokenize, encoding }: BleuOptions & ReadOptions) => {
    const references = await readLines(reference, { encoding });
    const groups: string[][] = [];
    for await (const group of input(file, { encoding })) groups.push(group);
    const lines = groups.flat();
    checkAligned(reference, references, inputName(file), lines);
    await print(`${formatBleu(bleu(lines, references, { tokenize }))}\n${formatChrf(chrf(lines, references))}\n`);
  });
