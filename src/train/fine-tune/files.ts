// The files that a pretrained model learns from, as text: pairs, labelled texts, chats, or running text.
import { stat } from "node:fs/promises";
import { z } from "zod";
import { clip, conform, listOf, parseJson } from "../../io/json.js";
import type { ChatMessage } from "../../pretrained/index.js";
import { collect, isFilled, streamFile } from "../../text/lines.js";
import { forEachPair, type PairOptions } from "../../text/pairs.js";
import { looksLikeJson } from "../../text/table.js";
import { headerNotes, readText } from "../data.js";

/** The examples of a file or two. */
export interface Rows<Row> {
  name: string;
  rows: Row[];
  /** How many were left out for having no text. */
  blank: number;
  notes: string[];
  /** Whether the first may be a header, whose words were not known for one. */
  unsure?: boolean;
}

/** A text and its label, and the line that they are on. */
export type Labelled = [text: string, label: string, line: number];

const JSON_NAME = /\.(jsonl?|ndjson)(\.gz)?$/i;

const quoted = (text: string): string => JSON.stringify(clip(text));

/** Whether a file has a JSON value on each line: by its name, or else by its first line. A pipe can be read only once. */
async function isJsonLines(path: string, options: PairOptions): Promise<boolean> {
  if (JSON_NAME.test(path)) return true;
  if (!(await stat(path).catch(() => undefined))?.isFile()) return false;
  for await (const lines of streamFile(path, options)) {
    const first = lines.find(isFilled);
    if (first !== undefined) return looksLikeJson(first);
  }
  return false;
}

/** What `read` makes of each line's value. Its errors get the line's number. */
function jsonRows<Row>(path: string, lines: readonly string[], read: (value: unknown, line: number) => Row): Row[] {
  return lines.flatMap((line, i) => {
    try {
      return isFilled(line) ? [read(parseJson(Buffer.from(line)), i + 1)] : [];
    } catch (cause) {
      const hint = /^\s*[[{]\s*$/.test(line) ? "; JSON Lines has one whole object on each line" : "";
      throw new Error(`${path}: line ${i + 1}: ${(cause as Error).message}${hint}`, { cause });
    }
  });
}

/** Texts and what should become of them. In JSON Lines, unlike a table, each may have several lines. */
export async function readPairs(files: readonly string[], options: PairOptions): Promise<Rows<[string, string]>> {
  let [all, notes]: [[string, string][], string[]] = [[], []];
  if (files.length === 1 && (await isJsonLines(files[0], options))) {
    const lines = await collect(streamFile(files[0], options));
    all = jsonRows(files[0], lines, (value) => {
      const keys =
        Object(value) === value && "prompt" in (value as object) ? ["prompt", "completion"] : ["source", "target"];
      const [first, second] = (options.columns ?? keys).map((key) => field(value, key, z.string()));
      return [first, second];
    });
  } else {
    const text = await readText(files, options);
    all = Array.from({ length: text.source.length }, (_, i) => [text.source.at(i), text.target.at(i)]);
    notes = text.notes;
  }
  const rows = all.filter((pair) => pair.every(isFilled));
  return { name: files.join(" and "), rows, blank: all.length - rows.length, notes };
}

/** The member of a JSON object that has this name, or this number from 1. */
function field<T>(value: unknown, key: string | number, schema: z.ZodType<T>): T {
  const members = conform(z.record(z.string(), z.unknown(), "expected an object"), value);
  const name = typeof key === "number" ? Object.keys(members)[key - 1] : key;
  if (Object.hasOwn(members, name)) return conform(z.object({ [name]: schema }), members)[name];
  throw new Error(
    `it has no ${JSON.stringify(key)}, only ${clip(Object.keys(members).join(", "))}: --columns names two keys`,
  );
}

/** Texts with a label each. */
export async function readLabelled([path]: readonly string[], options: PairOptions): Promise<Rows<Labelled>> {
  let [all, notes, unsure]: [Labelled[], string[], boolean] = [[], [], false];
  if (await isJsonLines(path, options)) {
    const [text, label] = options.columns ?? ["text", "label"];
    const scalar = z.union([z.string(), z.number(), z.boolean(), z.null()], "expected one label");
    const lines = await collect(streamFile(path, options));
    all = jsonRows(path, lines, (value, line) => [
      field(value, text, z.string().nullable()) ?? "",
      `${field(value, label, scalar) ?? ""}`,
      line,
    ]);
  } else {
    const table = await forEachPair(path, { ...options, labelled: true }, (...row) => void all.push(row));
    notes = headerNotes(path, table);
    unsure = options.header === undefined && !table.header;
  }
  const rows = all.filter(([text]) => isFilled(text)).map(([text, ...rest]): Labelled => [text.trim(), ...rest]);
  const unlabelled = rows.find(([, label]) => !isFilled(label));
  if (unlabelled) throw new Error(`${path}: line ${unlabelled[2]} has no label`);
  return { name: path, rows, blank: all.length - rows.length, notes, unsure };
}

/** The classes of some labelled texts, in order. What is probably a slip is an error, or else goes into their notes. */
export function classesOf({ name, rows, notes, unsure }: Rows<Labelled>): string[] {
  const classes = new Map<string, { label: string; line: number; count: number }>();
  for (const [, label, line] of rows) {
    const key = label
      .normalize("NFKC")
      .toLowerCase()
      .replace(/[\s\p{Cf}]/gu, "");
    const first = classes.get(key) ?? { label, line, count: 0 };
    if (first.label !== label) {
      throw new Error(
        `${name}: line ${line} has the label ${quoted(label)}, and line ${first.line} has ${quoted(first.label)}: they differ only in case or spaces`,
      );
    }
    classes.set(key, { ...first, count: first.count + 1 });
  }
  const all = [...classes.values()];
  if (all.length === 0) throw new Error(`${name} has no labelled text`);
  if (all.length === 1) {
    throw new Error(
      `${name}: every row from line ${all[0].line} on has the label ${quoted(all[0].label)}: a classifier needs two classes or more`,
    );
  }
  if (all.length > 0.8 * rows.length && rows.length > 4) {
    throw new Error(
      `${name}: ${rows.length} rows have ${all.length} different labels, such as ${quoted(all[0].label)} on line ${all[0].line}. If the label comes before the text, pass --columns 2,1`,
    );
  }
  const lone = all
    .filter(({ count }) => count === 1)
    .slice(0, 5)
    .map(({ label, line }) => `${name}: only line ${line} has the label ${quoted(label)}`);
  if (unsure && all[0].count === 1 && rows.length > 4) {
    throw new Error(`${lone[0]}: pass --header if it names the columns, or else --no-header`);
  }
  notes.push(...lone);
  return all.map(({ label }) => label.trim()).sort(new Intl.Collator("en", { numeric: true }).compare);
}

/** Running text is encoded in pieces of about this many characters, which end with a line. */
const PIECE = 1 << 16;

/** A chat and its line, or a piece of text and whether a document ends with it. */
export type Passage = { messages: ChatMessage[]; line: number } | { text: string; ends: boolean };

const messages = listOf(z.object({ role: z.string(), content: z.string() }));

function passageOf(value: unknown, line: number): Passage {
  if (Array.isArray(value)) return { messages: conform(messages, value), line };
  if (Object(value) === value && "text" in (value as object))
    return { text: field(value, "text", z.string()), ends: true };
  return {
    ...conform(
      z.object({ messages: z.unknown().refine(Boolean, 'expected "messages" or "text"').pipe(messages) }),
      value,
    ),
    line,
  };
}

/** Plain text; or in JSON Lines, a chat or a document on each line. */
export async function readPassages([path]: readonly string[], options: PairOptions): Promise<Rows<Passage>> {
  const lines = await collect(streamFile(path, options));
  const [first, last] = [lines.findIndex(isFilled), lines.findLastIndex(isFilled)];
  if (JSON_NAME.test(path) || looksLikeJson(lines[first])) {
    const all = jsonRows(path, lines, passageOf);
    const rows = all.filter((each) => !("text" in each) || isFilled(each.text));
    return { name: path, rows, blank: all.length - rows.length, notes: [] };
  }
  const pieces: string[] = [];
  for (const line of lines.slice(Math.max(first, 0), last + 1)) {
    if (pieces.length === 0 || pieces[pieces.length - 1].length > PIECE) pieces.push("");
    pieces[pieces.length - 1] += `${line}\n`;
  }
  return { name: path, rows: pieces.map((text, i) => ({ text, ends: i === pieces.length - 1 })), blank: 0, notes: [] };
}
