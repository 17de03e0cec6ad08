import { fstatSync } from "node:fs";
import { Command, Option } from "commander";
import { checkAligned } from "../text/corpus.js";
import { type BleuOptions, bleu, chrf, formatBleu, formatChrf, type ReadOptions } from "../text/index.js";
import { collect, isFilled, streamFile, WrongEncodingError } from "../text/lines.js";
import { SCORE_TOKENIZERS } from "../text/score-tokenizers.js";
import { ENCODING } from "./flags.js";
import { input, inputName } from "./input.js";
import { print } from "./output.js";

type Flags = BleuOptions & ReadOptions & { reference?: string[]; referenceEncoding?: string };

const REASONS = { zh: "is Chinese", char: "is in a script without spaces" };

/** The lines of one input, which must not be a table, such as a file of pairs or an n-best list. */
async function sentencesOf(name: string, groups: AsyncIterable<string[]>): Promise<string[]> {
  const lines = await collect(groups).catch((error) => {
    if (error instanceof WrongEncodingError)
      error.message += "; --reference-encoding names that of the references alone";
    throw error;
  });
  const widths = lines.filter(isFilled).map((line) => line.trim().split("\t").length);
  if (widths.length < 2 || widths[0] === 1 || widths.some((width) => width !== widths[0])) return lines;
  throw new Error(`${name}: has ${widths[0]} columns, where a sentence a line is needed; \`cut -f N\` takes one`);
}

function hasPipedInput(): boolean {
  const stats = fstatSync(0);
  return stats.isFIFO() || stats.size > 0;
}

async function score(first: string | undefined, second: string | undefined, flags: Flags): Promise<void> {
  const { tokenize, encoding, referenceEncoding = encoding } = flags;
  if (flags.reference && second !== undefined) throw new Error("with --reference, name only the translations to score");
  const [paths, file] = flags.reference ? [flags.reference, first] : [first === undefined ? [] : [first], second];
  if (paths.length === 0) throw new Error("missing the reference: heed score REFERENCE [FILE]");
  const name = inputName(file);
  const references: string[][] = [];
  for (const path of paths) references.push(await sentencesOf(path, streamFile(path, { encoding: referenceEncoding })));
  const lines = await sentencesOf(name, input(file, { encoding }));
  for (const [i, path] of paths.entries()) checkAligned(path, references[i], name, lines);

  const result = bleu(lines, references, { tokenize });
  await print(`${formatBleu(result)}\n${formatChrf(chrf(lines, references))}\n`);
  console.error(`scored ${name} against ${paths.join(" and ")}`);
  if (name === file && hasPipedInput())
    console.error("standard input was not read; for several references, repeat --reference");
  const reason = tokenize === undefined && REASONS[result.tokenize as keyof typeof REASONS];
  if (reason) console.error(`the reference ${reason}, so BLEU uses --tokenize ${result.tokenize}`);
}

/** `heed score`. */
export const scoreCommand: Command = new Command("score")
  .description("print the BLEU and chrF of translations against their references, as sacreBLEU computes them")
  .argument("[reference]", "the reference translations, unless --reference names them")
  .argument("[file]", "the translations to score (default: standard input)")
  .option("--reference <file>", "a file of references; repeat it for several", (path, paths: string[] = []) => [
    ...paths,
    path,
  ])
  .addOption(
    new Option("--tokenize <name>", "how BLEU splits words (default: by the reference's script, mostly 13a)").choices(
      Object.keys(SCORE_TOKENIZERS),
    ),
  )
  .option(...ENCODING)
  .option("--reference-encoding <name>", "of the references alone (default: as --encoding)")
  .action(score);
