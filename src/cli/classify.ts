import type { Command } from "commander";
import type { Entity, ReadingOptions } from "../tasks/index.js";
import { InputError } from "../tasks/inputs.js";
import { unquoted } from "../text/lines.js";
import { isBlank } from "../text/sentences.js";
import { tidySource } from "../text/spacing.js";
import { print } from "./output.js";
import { eachWindow, modelCommand, open, type TaskFlags, TRUNCATE } from "./task.js";

type Flags = TaskFlags & ReadingOptions & { pairs?: boolean };

function pairOf(line: string, index: number): [string, string] {
  // A spreadsheet doubles the quotation marks in a cell, and puts two more round it.
  const fields = line.split("\t").map((cell) => (cell.includes('""') && unquoted(cell)) || cell);
  if (fields.length === 2) return [tidySource(fields[0]), tidySource(fields[1])];
  throw new InputError("line", index + 1, `has ${fields.length - 1} tabs, and --pairs takes one`);
}

/** A reranker's scores crowd towards 0 and 1, so they keep all the digits that mean anything. */
const sixDigits = (score: number): number => Number(score.toPrecision(6));
const toJson = (entities: Entity[]): string =>
  JSON.stringify(entities.map((entity) => ({ ...entity, score: sixDigits(entity.score) })));

async function classify(model: string, file: string | undefined, flags: Flags): Promise<void> {
  const { pairs, truncate } = flags;
  const classifier = await open(import("../tasks/classifying.js"), model, flags);
  if (pairs && classifier.tags) throw new Error(`${model} labels words, so it does not take --pairs`);
  async function rowsFor(lines: string[]): Promise<string[]> {
    if (classifier.tags) return (await classifier.tag(lines, {})).map(toJson);
    // A blank line keeps its place and its number, and gets no label.
    const inputs = lines.map((line, i) => (isBlank(line) ? "-" : pairs ? pairOf(line, i) : tidySource(line)));
    const lists = await classifier.classify(inputs, { truncate });
    return lists.map(([{ label, score }], i) =>
      isBlank(lines[i]) ? "" : `${label.replace(/\s/g, " ")}\t${sixDigits(score)}`,
    );
  }
  await eachWindow(file, flags, async (lines) => print((await rowsFor(lines)).map((row) => `${row}\n`).join("")));
}

/** `heed classify`. */
export const classifyCommand: Command = modelCommand(
  "classify",
  "print a label and a score for each line of input, or its entities",
)
  .argument("[file]", "the texts (default: standard input)")
  .option("--pairs", "each line is two texts with a tab between, such as a query and a passage")
  .option(...TRUNCATE)
  .action(classify);
