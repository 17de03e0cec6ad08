import { checkCount, checkOptions, refuseExtra } from "../checks/options.js";
import { collect, isFilled, type ReadOptions, streamFile } from "./lines.js";
import type { Tokenizer } from "./tokenizer.js";

/** Sentences and their translations: `target[i]` translates `source[i]`. */
export interface ParallelText {
  source: string[];
  target: string[];
}

/** An array of lines, or anything that gives them out like one. */
type Lines = Pick<readonly string[], "length" | "at">;

/** Sentences end to end, with no special ids: sentence `i` runs from `offsets[i]` up to `offsets[i + 1]`. */
export interface Sentences {
  ids: Int32Array;
  offsets: Uint32Array;
}

/** Parallel text as token ids. */
export interface Corpus {
  /** The number of pairs kept. */
  size: number;
  source: Sentences;
  target: Sentences;
  /** The numbers of pairs left out. A pair that is both counts as blank. */
  skipped: { blank: number; tooLong: number };
}

/** Reads two files that translate each other line by line. */
export async function readParallel(
  sourcePath: string,
  targetPath: string,
  options: ReadOptions = {},
): Promise<ParallelText> {
  refuseExtra("readParallel", arguments, 3);
  checkOptions("readParallel", options, ["encoding"]);
  const source = await collect(streamFile(sourcePath, options));
  const target = await collect(streamFile(targetPath, options));
  checkAligned(sourcePath, source, targetPath, target);
  return { source, target };
}

/** Encodes every pair but those with a blank side, or with a side of more than `maxLength` tokens before its end id. */
export function encodeCorpus(
  tokenizer: Tokenizer,
  { source, target }: { source: Lines; target: Lines },
  options: { maxLength: number },
): Corpus {
  refuseExtra("encodeCorpus", arguments, 3);
  const { maxLength } = checkOptions("encodeCorpus", options, ["maxLength"]);
  checkCount("encodeCorpus", "maxLength", maxLength, 1);
  checkAligned("encodeCorpus: source", source, "target", target);
  const sources = new SentenceWriter(source.length, maxLength);
  const targets = new SentenceWriter(target.length, maxLength);
  const skipped = { blank: 0, tooLong: 0 };
  for (let i = 0; i < source.length; i++) {
    const [from, to] = [source.at(i), target.at(i)] as string[];
    if (!isFilled(from) || !isFilled(to)) {
      skipped.blank++;
      continue;
    }
    const sourceIds = tokenizer.encode(from);
    const targetIds = tokenizer.encode(to);
    if (Math.max(sourceIds.length, targetIds.length) > maxLength) {
      skipped.tooLong++;
      continue;
    }
    sources.add(sourceIds);
    targets.add(targetIds);
  }
  return { size: sources.count, source: sources.finish(), target: targets.finish(), skipped };
}

/** Throws unless the two sides have as many lines. */
export function checkAligned(sourceName: string, source: Lines, targetName: string, target: Lines): void {
  if (source.length === target.length) return;
  const lines = source.length === 1 ? "1 line" : `${source.length} lines`;
  const [name, longer] = source.length > target.length ? [sourceName, source] : [targetName, target];
  const hint = isFilled(longer.at(longer.length - 1)) ? "" : `, and ${name} ends in a blank one`;
  throw new Error(
    `${sourceName} has ${lines} but ${targetName} has ${target.length}; they must match line for line${hint}`,
  );
}

/** The largest buffer that can grow, in Node 20. It holds eight times a side of the paper's corpus. */
const MAX_BYTES = 2 ** 32;

class SentenceWriter {
  count = 0;
  /** It grows in place: a copy of a large corpus would double the memory. */
  readonly #buffer: ArrayBuffer;
  readonly #ids: Int32Array;
  readonly #offsets: Uint32Array;

  constructor(maxCount: number, maxLength: number) {
    this.#buffer = new ArrayBuffer(0, { maxByteLength: Math.min(4 * maxCount * maxLength, MAX_BYTES) });
    this.#ids = new Int32Array(this.#buffer);
    this.#offsets = new Uint32Array(maxCount + 1);
  }

  add(sentence: number[]): void {
    const start = this.#offsets[this.count];
    const end = start + sentence.length;
    if (4 * end > MAX_BYTES) throw new RangeError(`encodeCorpus: a side has more than ${MAX_BYTES / 4} tokens`);
    if (end > this.#ids.length) this.#buffer.resize(Math.min(4 * end + 2 ** 20, this.#buffer.maxByteLength));
    this.#ids.set(sentence, start);
    this.#offsets[++this.count] = end;
  }

  finish(): Sentences {
    return { ids: this.#ids.subarray(0, this.#offsets[this.count]), offsets: this.#offsets.slice(0, this.count + 1) };
  }
}
