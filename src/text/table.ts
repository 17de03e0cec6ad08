// The rows of a TSV or CSV file. How it separates and quotes its cells is judged from its beginning.
import { pipeline } from "node:stream/promises";
import { CsvError, type Options, parse } from "csv-parse";
import { parse as parseAll } from "csv-parse/sync";
import { MAX_LINE_LENGTH } from "./limits.js";
import { type CorpusOptions, isFilled, streamText, unquoted } from "./lines.js";

/** A row of a table. */
export interface Row {
  cells: string[];
  /** Where it begins, counted from 1. */
  line: number;
  separator: string;
}

/** How much of a file is judged: some 15,000 pairs of sentences. */
const HEAD_CHARACTERS = 2_000_000;

const countOf = (part: string, text: string): number => text.split(part).length - 1;

/** Whether a line is one of JSON Lines, and not a row whose cells hold JSON. */
export const looksLikeJson = (line = ""): boolean => /^\s*(\[\s*)?\{\s*"[^\t]*[}\]]\s*$/.test(line);

/** Tabs if the first lines have them, and otherwise whichever of ; and , more of them have equally often. */
function separatorOf(lines: readonly string[]): string {
  const first = lines.slice(0, 200).filter(isFilled);
  const withTabs = first.filter((line) => line.includes("\t")).length;
  if (first[0]?.includes("\t") || withTabs > first.length / 2) return "\t";
  const bare = first
    .join("\n")
    .replace(/(?<=^|[,;] ?)"[^"]*(?:""[^"]*){0,999}"/gm, "")
    .split("\n");
  const [semicolons, commas] = [";", ","].map((separator) => {
    const counts = bare.map((line) => countOf(separator, line));
    const usual = counts.find((count) => count > 0);
    return counts.filter((count) => count === usual).length;
  });
  if (Math.max(semicolons, commas) <= bare.length / 3) return "\t";
  return semicolons >= commas ? ";" : ",";
}

function csvOptions(delimiter: string): Options {
  const trim = delimiter !== "\t";
  return { delimiter, trim, record_delimiter: "\n", relax_column_count: true, max_record_size: MAX_LINE_LENGTH };
}

/**
 * How many cells each row has by the rules of CSV, or undefined if a quotation mark breaks them. Unless the lines are the
 * `whole` file, they may stop inside a cell.
 */
function strictWidths(lines: readonly string[], separator: string, whole: boolean): number[] | undefined {
  const widths: number[] = [];
  try {
    const on_record = (cells: string[]): undefined => void widths.push(cells.length);
    parseAll(lines.filter(isFilled).join("\n"), { ...csvOptions(separator), on_record });
  } catch (error) {
    if (whole || (error as CsvError).code !== "CSV_QUOTE_NOT_CLOSED") return undefined;
  }
  return widths;
}

/** Whether a spreadsheet put the quotation marks in some tab-separated lines, where they could as well be dialogue. */
function isExported(lines: readonly string[], widthsIfSo: readonly number[]): boolean {
  const rows = lines.filter(isFilled).map((line) => line.split("\t"));
  const cells = rows.flat();
  const marked = cells.filter((cell) => cell.includes('"'));
  const insides = marked.map(unquoted);
  // A cell that holds a tab or a line break has its marks in two pieces, and leaves the lines ragged.
  if (insides.includes(undefined))
    return new Set(widthsIfSo).size === 1 && rows.some(({ length }) => length !== widthsIfSo[0]);
  if (insides.some((inside) => inside?.includes('"'))) return true;
  // Some programs quote all text, and Excel quotes exactly the cells with a comma, or in some countries a semicolon.
  const bare = cells.filter((cell) => !cell.includes('"'));
  if (rows.length > 1 && !bare.some((cell) => /\p{L}/u.test(cell))) return true;
  const exactly = (mark: string): boolean =>
    marked.every((cell) => cell.includes(mark)) && !bare.some((cell) => cell.includes(mark));
  return marked.length > 1 && [",", ";"].some(exactly);
}

/** Reads groups of lines until it has enough to judge a file by. */
async function headOf(groups: AsyncGenerator<string[]>): Promise<{ lines: string[]; whole: boolean }> {
  const lines: string[] = [];
  for (let size = 0; size < HEAD_CHARACTERS; ) {
    const { done, value } = await groups.next();
    if (done) return { lines, whole: true };
    for (const line of value) size += 1 + lines[lines.push(line) - 1].length;
  }
  return { lines, whole: false };
}

/** Calls `use` with each row, blank ones too. A line break in a cell becomes a space. The file is read once. */
export async function forEachRow(path: string, options: CorpusOptions, use: (row: Row) => void): Promise<void> {
  const groups = streamText(path, options);
  try {
    const { lines, whole } = await headOf(groups);
    await readRows(path, lines, whole, groups, options.literal ?? false, use);
  } finally {
    await groups.return(undefined);
  }
}

async function readRows(
  path: string,
  lines: string[],
  whole: boolean,
  rest: AsyncIterable<string[]>,
  literal: boolean,
  use: (row: Row) => void,
): Promise<void> {
  if (!literal && looksLikeJson(lines.find(isFilled))) {
    throw new Error(`${path}: is JSON Lines, which is read only to fine-tune a pretrained model, and not from a pipe`);
  }
  // Excel for the Mac ends rows with CR, and lines within a cell with LF.
  const endsInCr =
    !literal && /^[^\t,;]*([\t,;])[^\r]*\r(?:(?!\1)[^\r])+\1[^\r]*\r(?!\1)./.test(lines[0]?.slice(0, 10_000) ?? "");
  const split = (group: string[]): string[] => (endsInCr ? group.flatMap((text) => text.split("\r")) : group);
  const head = split(lines);
  const declared = literal ? undefined : /^sep=([\t,;|])$/.exec(head[0] ?? "")?.[1];
  if (declared) head[0] = "";
  const separator = literal ? "\t" : (declared ?? separatorOf(head));
  async function* all(): AsyncGenerator<string[]> {
    yield head;
    for await (const group of rest) yield split(group);
  }

  let line = 1;
  const hasMarks = !literal && head.some((text) => text.includes('"'));
  const widths = hasMarks ? strictWidths(head, separator, whole) : undefined;
  const strict = !hasMarks || widths !== undefined;
  if (separator === "\t" && !(widths && isExported(head, widths))) {
    // In a plain corpus a quotation mark is text. But a cell such as "a ""b""" came from a spreadsheet at some time.
    const textOf = (cell: string): string => (!literal && cell.includes('""') && unquoted(cell)) || cell;
    for await (const group of all()) {
      for (const text of group) use({ cells: text.split("\t").map(textOf), line: line++, separator });
    }
    return;
  }

  const misquoted = (cause?: unknown): Error =>
    new Error(`${path}: line ${line} has a quotation mark that is not closed; in a quoted cell, write " as ""`, {
      cause,
    });
  const on_record = (cells: string[]): null => {
    const breaks = cells.reduce((sum, cell) => sum + countOf("\n", cell), 0);
    // Where marks stray, one that opens a cell must not swallow the rows after it.
    if (breaks > 0 && !strict) throw misquoted();
    use({ cells: breaks > 0 ? cells.map((cell) => cell.replace(/\n+/g, " ")) : cells, line, separator });
    line += 1 + breaks;
    return null;
  };
  async function* text(): AsyncGenerator<string> {
    for await (const group of all()) yield `${group.join("\n")}\n`;
  }
  try {
    await pipeline(
      text,
      parse({
        ...csvOptions(separator),
        trim: strict && separator !== "\t",
        relax_quotes: !strict,
        on_record,
      }).resume(),
    );
  } catch (error) {
    throw error instanceof CsvError ? misquoted(error) : error;
  }
}
