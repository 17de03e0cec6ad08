import { createReadStream } from "node:fs";
import { pipeline } from "node:stream";
import { TextDecoder } from "node:util";
import { createGunzip } from "node:zlib";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { fileError } from "./errors.js";
import { checkLength, MAX_LINE_LENGTH, toNfc } from "./limits.js";

/** How bytes become text. */
export interface ReadOptions {
  /** Any label that `TextDecoder` knows, such as "windows-1252" or "utf-16le". The default is "utf-8". */
  encoding?: string;
}

/** How a corpus is read. */
export interface CorpusOptions extends ReadOptions {
  signal?: AbortSignal;
  /** Takes the file at face value, as the runs of format 1 did: only LF ends a line, and only a tab ends a cell. */
  literal?: boolean;
}

/** Thrown for UTF-8 text that is read as something else, which can turn any bytes into the wrong characters. */
export class WrongEncodingError extends Error {}

const LF = 0x0a;

/** How the files of WMT, IWSLT and translation memories begin. */
const MARKUP =
  /^\s*(<\?xml\s|<!DOCTYPE\s|<(refset|srcset|tstset|mteval|dataset|doc|seg|tmx|xliff)\s+\w+=|<url>http|\{\\rtf)/i;

/** Reads a text file as lines, by the rules of `streamLines`. One whose name ends in .gz is gzipped. */
export async function readLines(path: string, options: ReadOptions = {}): Promise<string[]> {
  refuseExtra("readLines", arguments, 2);
  return collect(streamLines(fileChunks(path), path, checkOptions("readLines", options, ["encoding"])));
}

export async function collect(groups: AsyncIterable<string[]>): Promise<string[]> {
  const all: string[][] = [];
  for await (const lines of groups) all.push(lines);
  return all.flat();
}

/** Yields the lines of a file that must be plain text, in groups, without holding them all. */
export function streamText(path: string, options: CorpusOptions): AsyncGenerator<string[]> {
  const groups = decodeLines(fileChunks(path, options.signal), path, options);
  return options.literal ? groups : refusingMarkup(path, groups);
}

/** `streamText` for a file with a sentence on each line. One named .csv is a spreadsheet's column, which quotes some. */
export async function* streamFile(path: string, options: CorpusOptions = {}): AsyncGenerator<string[]> {
  const isColumn = !options.literal && /\.csv(\.gz)?$/i.test(path);
  yield* isColumn ? cellsOf(path, streamText(path, options)) : streamText(path, options);
}

/** A line for each cell of a column. As in a table, a line break in a cell becomes a space. */
async function* cellsOf(path: string, groups: AsyncIterable<string[]>): AsyncGenerator<string[]> {
  let [open, first, number] = ["", 0, 0];
  const misquoted = (): Error =>
    new Error(`${path}: line ${first} has a quotation mark that is not closed; in a quoted cell, write " as ""`);
  for await (const lines of groups) {
    const cells: string[] = [];
    for (const line of lines) {
      number++;
      if (!open) first = number;
      const cell = open && line ? `${open} ${line}` : open + line;
      const afterMark = (open ? line : line.slice(1)).replaceAll('""', "").split('"')[1];
      if (cell.length > MAX_LINE_LENGTH || (open && afterMark && !/^[,;]/.test(afterMark))) throw misquoted();
      open = (open || line.startsWith('"')) && afterMark === undefined ? cell : "";
      if (!open) cells.push(unquoted(cell) ?? cell);
    }
    if (cells.length > 0) yield cells;
  }
  if (open) throw misquoted();
}

/** The text of a cell that is quoted by the rules of CSV, or undefined for any other. */
export function unquoted(cell: string): string | undefined {
  if (cell.length < 2 || !cell.startsWith('"') || !cell.endsWith('"')) return undefined;
  const inside = cell.slice(1, -1);
  return inside.replaceAll('""', "").includes('"') ? undefined : inside.replaceAll('""', '"');
}

/** Passes lines on, unless the first of them opens a marked-up document, whose tags would count as words. */
export async function* refusingMarkup(name: string, groups: AsyncIterable<string[]>): AsyncGenerator<string[]> {
  let first: string | undefined;
  for await (const lines of groups) {
    first ??= lines.find(isFilled);
    if (first && MARKUP.test(first)) {
      const kind = first.includes("\\rtf") ? "RTF" : "SGML or XML";
      throw new Error(
        `${name}: is ${kind}, whose tags would count as words; give plain text, with a sentence on each line`,
      );
    }
    yield lines;
  }
}

/**
 * Yields the lines that each chunk completes, as soon as it arrives. LF ends a line, or CR in text that has no LF. Lines
 * come in NFC, without their ending and without a leading byte-order mark. `name` stands for the input in errors.
 */
export async function* streamLines(
  chunks: AsyncIterable<Uint8Array>,
  name: string,
  options: ReadOptions = {},
): AsyncGenerator<string[]> {
  refuseExtra("streamLines", arguments, 3);
  yield* decodeLines(chunks, name, checkOptions("streamLines", options, ["encoding"]));
}

async function* decodeLines(
  chunks: AsyncIterable<Uint8Array>,
  name: string,
  { encoding = "utf-8", literal = false }: CorpusOptions,
): AsyncGenerator<string[]> {
  const decoder = new LineDecoder(name, encoding, literal);
  for await (const chunk of chunks) {
    const lines: string[] = [];
    try {
      for (const line of decoder.write(chunk)) lines.push(line);
    } finally {
      // The lines before a bad one are given out first, however the input fell into chunks.
      if (lines.length > 0) yield lines;
    }
  }
  const last = [...decoder.end()];
  if (last.length > 0) yield last;
}

async function* fileChunks(path: string, signal?: AbortSignal): AsyncGenerator<Uint8Array> {
  try {
    const file = createReadStream(path);
    // An error in either stream is thrown by the last, so the callback has nothing to do.
    for await (const chunk of /\.gz$/i.test(path) ? pipeline(file, createGunzip(), () => {}) : file) {
      signal?.throwIfAborted();
      yield chunk;
    }
  } catch (error) {
    signal?.throwIfAborted();
    throw fileError(path, error);
  }
}

class LineDecoder {
  readonly #name: string;
  readonly #decoder: TextDecoder;
  #lineNumber = 1;
  #unfinished = "";
  /** Whether CR ends a line. That is open until an LF comes, or the text ends or outgrows a line without one. */
  #crEnds: boolean | undefined;
  /** Under another encoding, a decoder of UTF-8 for as long as the bytes are valid as that. */
  #utf8: TextDecoder | undefined;
  #utf8Differs = false;

  constructor(name: string, encoding: string, literal: boolean) {
    this.#name = name;
    try {
      this.#decoder = new TextDecoder(encoding, { fatal: true });
    } catch (cause) {
      throw new Error(`${name}: unknown encoding "${encoding}"; try utf-8, utf-16le or windows-1252`, { cause });
    }
    if (literal) this.#crEnds = false;
    else if (this.#decoder.encoding !== "utf-8")
      this.#utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
  }

  *write(chunk: Uint8Array): Generator<string> {
    if (this.#lineNumber === 1 && Buffer.from(chunk.subarray(0, 4)).toString() === "PK\x03\x04") {
      throw new Error(`${this.#name}: is a zip file, as .xlsx and .docx are; save it as text or CSV`);
    }
    this.#tryUtf8(chunk);
    // The decoder does not say where it failed, so it is fed a line's worth of bytes at a time.
    for (let start = 0; start < chunk.length; ) {
      const end = chunk.indexOf(LF, start) + 1 || chunk.length;
      yield* this.#take(this.#decode(chunk.subarray(start, end)), false);
      start = end;
    }
  }

  *end(): Generator<string> {
    this.#tryUtf8();
    if (this.#utf8 && this.#utf8Differs) {
      throw new WrongEncodingError(`${this.#name}: is UTF-8, and would be garbled as ${this.#decoder.encoding}`);
    }
    yield* this.#take(this.#decode(), true);
    if (this.#unfinished !== "") yield this.#finishLine();
  }

  #tryUtf8(bytes?: Uint8Array): void {
    if (!this.#utf8) return;
    try {
      const text = this.#utf8.decode(bytes, { stream: bytes !== undefined });
      if (text.includes("\0")) this.#utf8 = undefined;
      // ASCII reads the same in every encoding but UTF-16.
      this.#utf8Differs ||= (this.#decoder.encoding.startsWith("utf-16") ? /\n/ : /\P{ASCII}/u).test(text);
    } catch {
      this.#utf8 = undefined;
    }
  }

  *#take(decoded: string, last: boolean): Generator<string> {
    if (decoded.includes("\0")) throw this.#error("holds a NUL character, so this is UTF-16 or a binary file");
    if (this.#crEnds === undefined && decoded.includes("\n")) this.#crEnds = false;
    if (last || this.#unfinished.length + decoded.length > MAX_LINE_LENGTH + 1) this.#crEnds ??= true;
    let text = decoded;
    if (this.#crEnds) {
      // A CR at the very end stays, since an LF may follow it.
      text = (this.#unfinished + decoded).replace(/\r(?!\n|$)/g, "\n");
      this.#unfinished = "";
    }
    for (const [index, part] of text.split("\n").entries()) {
      if (index > 0) yield this.#finishLine();
      if (part === "") continue;
      this.#unfinished += part;
      checkLength(this.#place, this.#unfinished.length - Number(part.endsWith("\r")));
    }
  }

  /** With no bytes, checks that the input did not stop inside a character. */
  #decode(bytes?: Uint8Array): string {
    try {
      // Without `stream`, Node 20 reads windows-1252 as Latin-1, which turns € and curly quotes into control codes.
      return this.#decoder.decode(bytes, { stream: bytes !== undefined });
    } catch {
      if (bytes?.[0] === 0x1f && bytes[1] === 0x8b) {
        throw new Error(`${this.#name}: is gzipped; unpack it, or give a file whose name ends in .gz`);
      }
      throw this.#error(`is not valid ${this.#decoder.encoding.toUpperCase()}`);
    }
  }

  #finishLine(): string {
    const line = this.#unfinished.endsWith("\r") ? this.#unfinished.slice(0, -1) : this.#unfinished;
    const normal = toNfc(this.#place, line);
    this.#unfinished = "";
    this.#lineNumber++;
    return normal;
  }

  get #place(): string {
    return `${this.#name}: line ${this.#lineNumber}`;
  }

  #error(problem: string): Error {
    return new Error(`${this.#place} ${problem}; --encoding names another encoding`);
  }
}

/** Whether a line or a cell holds more than white space. */
export function isFilled(text: string | undefined): boolean {
  return text !== undefined && text.trim() !== "";
}
