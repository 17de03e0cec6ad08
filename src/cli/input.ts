import { type ReadOptions, refusingMarkup, streamFile, streamLines } from "../text/lines.js";

/** What errors call a command's optional file. */
export const inputName = (file = "-"): string => (file === "-" ? "standard input" : file);

/** The lines of a file or of standard input, in groups as they arrive. */
export function input(file = "-", { encoding }: ReadOptions): AsyncGenerator<string[]> {
  if (file !== "-") return streamFile(file, { encoding });
  return refusingMarkup(inputName(file), streamLines(process.stdin, inputName(file), { encoding }));
}
