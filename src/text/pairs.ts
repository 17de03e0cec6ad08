// Two columns of a table: a sentence and its translation, or a text and its label.
import { columnsByRole, isHeader, ROLES } from "./header.js";
import { type CorpusOptions, isFilled } from "./lines.js";
import { forEachRow, type Row } from "./table.js";

/** Which cells of a table are the pairs. */
export interface PairOptions extends CorpusOptions {
  /** Two columns, each by its number from 1 or by its name in the header. Without it, there must be just two. */
  columns?: readonly (number | string)[];
  /** Whether the first row names the columns. By default, its words decide. */
  header?: boolean;
  /** Whether the pairs are texts and their labels. */
  labelled?: boolean;
}

/** How many cells a row has, less the empty ones that a spreadsheet pads it with. */
const widthOf = ({ cells }: Row): number => cells.findLastIndex(isFilled) + 1;

const listed = (cells: readonly string[]): string =>
  cells
    .slice(0, 8)
    .map((cell) => JSON.stringify(cell.length > 30 ? `${cell.slice(0, 30)}…` : cell))
    .join(", ");

function checkColumns(columns: readonly (number | string)[]): void {
  const names = (column: number | string): boolean =>
    typeof column === "string" ? isFilled(column) : Number.isInteger(column) && column >= 1;
  if (Array.isArray(columns) && columns.length === 2 && columns.every(names) && columns[0] !== columns[1]) return;
  throw new RangeError(
    `--columns takes two different columns, by number from 1 or by name, such as 1,2, not ${columns}`,
  );
}

/** What the first row with two cells says of the table: which columns hold the pairs, and whether it is a header. */
function layoutOf(path: string, { cells, line }: Row, options: PairOptions): { chosen?: number[]; header: boolean } {
  const { columns, labelled, header = options.literal ? false : undefined } = options;
  const placeOf = (column: number | string): number => {
    if (typeof column === "number") return column - 1;
    const place = cells.findIndex((cell) => cell.trim().toLowerCase() === column.trim().toLowerCase());
    if (place >= 0) return place;
    throw new Error(`${path}: --columns names "${column}", but line ${line} has ${listed(cells)}`);
  };
  const byRole = header === false ? undefined : columnsByRole(cells, labelled ? ROLES.labelled : ROLES.pairs);
  const chosen = columns?.map(placeOf) ?? byRole;
  const named = byRole !== undefined || columns?.some((column) => typeof column === "string");
  return { chosen, header: header ?? (named || isHeader((chosen ?? [0, 1]).map((place) => cells[place] ?? ""))) };
}

/** Calls `use` with the two cells of each row but the header, which it returns if there is one. */
export async function forEachPair(
  path: string,
  options: PairOptions,
  use: (first: string, second: string, line: number) => void,
): Promise<{ header?: string[] }> {
  if (options.columns !== undefined) checkColumns(options.columns);
  let first: Row | undefined;
  let chosen: number[] | undefined;
  let header: string[] | undefined;
  await forEachRow(path, options, (row) => {
    const { cells, line, separator } = row;
    const width = widthOf(row);
    if (width === 0) return use(cells[0], cells[1] ?? "", line);
    const refuse = (problem: string): never => {
      throw new Error(`${path}: line ${line} has ${problem}`);
    };
    if (cells.length === 1) {
      const expected = options.labelled ? "a text and its label" : "a sentence and its translation";
      refuse(
        `no ${{ ",": "comma", ";": "semicolon", "\t": "tab" }[separator] ?? separator}; expected ${expected}, in two columns`,
      );
    }
    if (!first && cells.filter(isFilled).length > 1) {
      first = row;
      const layout = layoutOf(path, row, options);
      chosen = layout.chosen;
      if (layout.header) header = cells.slice(0, width);
    }
    // Tables that were joined repeat their header.
    if (header?.every((name, i) => name === cells[i])) return;
    if (first && separator !== "\t" && width > first.cells.length) {
      refuse(
        `${width} columns, but line ${first.line} has ${first.cells.length}; quote a cell that holds "${separator}"`,
      );
    }
    if (first && !chosen && width > 2) refuse(`${width} columns (${listed(cells)}); choose two, as in --columns 1,2`);
    const [a, b] = chosen ?? [0, 1];
    if (Math.max(a, b) >= cells.length) refuse(`only ${cells.length} columns, so no column ${Math.max(a, b) + 1}`);
    use(cells[a], cells[b], line);
  });
  return { header };
}
