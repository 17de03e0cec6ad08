import { checkInteger } from "./errors.js";
import { type ReadOptions, readLines } from "./lines.js";
import type { Tokenizer } from "./tokenizer.js";

/** Sentences and their translations: `target[i]` translates `source[i]`. */
export interface ParallelText {
  source: string[];
  target: string[];
}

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
  const source = await readLines(sourcePath, options);
  const target = await readLines(targetPath, options);
  checkAligned(sourcePath, source, targetPath, target);
  return { source, target };
}

/** Encodes every pair but those with a blank side, or with a side of more than `maxLength` tokens before its end id. */
export function encodeCorpus(
  tokenizer: Tokenizer,
  { source, target }: ParallelText,
  { maxLength }: { maxLength: number },
): Corpus {
  checkInteger("encodeCorpus: maxLength", maxLength, 1);
  checkAligned("encodeCorpus: source", source, "target", target);
  const sources = new SentenceWriter(source.length);
  const targets = new SentenceWriter(target.length);
  const skipped = { blank: 0, tooLong: 0 };
  for (let i = 0; i < source.length; i++) {
    if (source[i].trim() === "" || target[i].trim() === "") {
      skipped.blank++;
      continue;
    }
    const sourceIds = tokenizer.encode(source[i]);
    const targetIds = tokenizer.encode(target[i]);
    if (Math.max(sourceIds.length, targetIds.length) > maxLength) {
      skipped.tooLong++;
      continue;
    }
    sources.add(sourceIds);
    targets.add(targetIds);
  }
  return { size: sources.count, source: sources.finish(), target: targets.finish(), skipped };
}

function checkAligned(sourceName: string, source: string[], targetName: string, target: string[]): void {
  if (source.length === target.length) return;
  const lines = source.length === 1 ? "1 line" : `${source.length} lines`;
  throw new Error(`${sourceName} has ${lines} but ${targetName} has ${target.length}; they must match line for line`);
}

class SentenceWriter {
  count = 0;
  #ids = new Int32Array(0);
  readonly #offsets: Uint32Array;

  constructor(maxCount: number) {
    this.#offsets = new Uint32Array(maxCount + 1);
  }

  add(sentence: number[]): void {
    const start = this.#offsets[this.count];
    const end = start + sentence.length;
    if (end > this.#ids.length) {
      const grown = new Int32Array(2 * end);
      grown.set(this.#ids);
      this.#ids = grown;
    }
    this.#ids.set(sentence, start);
    this.#offsets[++this.count] = end;
  }

  finish(): Sentences {
    return { ids: this.#ids.slice(0, this.#offsets[this.count]), offsets: this.#offsets.slice(0, this.count + 1) };
  }
}
