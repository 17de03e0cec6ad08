// From a run's text files to token ids. Each file is read once, so it may be a pipe.
import { clip } from "../io/json.js";
import { checkAligned } from "../text/corpus.js";
import { type Corpus, encodeCorpus, Tokenizer } from "../text/index.js";
import { streamFile } from "../text/lines.js";
import { PackedLines } from "../text/packed-lines.js";
import { forEachPair, type PairOptions } from "../text/pairs.js";
import { surveyLines, type TrainedOn } from "../text/sentences.js";
import { tidySource, tidyTarget } from "../text/spacing.js";
import type { Description } from "./events.js";
import type { Facts } from "./objective.js";
import type { Settings } from "./options.js";

/** Sentence pairs as a model reads them. */
export interface Text {
  /** The file or files, for messages. */
  name: string;
  source: PackedLines;
  target: PackedLines;
  /** What the user should know of how they were read. */
  notes: string[];
}

/** Learning a vocabulary takes up to 200 bytes for each character of the distinct words. Multi30k has 400,000. */
const VOCABULARY_CHARACTERS = 5_000_000;

/** Enough lines to tell what kinds a corpus has. */
const SURVEYED_LINES = 100_000;

/** The options that say how to read a run's files. */
export function readingOptions({ encoding, columns, header, signal }: Settings, literal = false): PairOptions {
  return { encoding, columns, header, signal, literal };
}

/** What to tell the user of a table that has been read. */
export function headerNotes(path: string, { header }: { header?: string[] }): string[] {
  return header ? [`${path}: skipped the header ${clip(header.join(", "))}`] : [];
}

/** Reads two files that translate each other line by line, or one with a pair on each line. */
export async function readText(files: readonly string[], options: PairOptions): Promise<Text> {
  const [source, target] = [new PackedLines(), new PackedLines()];
  const add = (lines: PackedLines, line: string): void => {
    options.signal?.throwIfAborted();
    lines.push(lines === source ? tidySource(line) : tidyTarget(line));
  };
  let notes: string[] = [];
  if (files.length === 1) {
    const table = await forEachPair(files[0], options, (from, to) => {
      add(source, from);
      add(target, to);
    });
    notes = headerNotes(files[0], table);
  } else {
    for (const [i, side] of [source, target].entries()) {
      for await (const lines of streamFile(files[i], options)) for (const line of lines) add(side, line);
    }
    checkAligned(files[0], source, files[1], target);
  }
  return { name: files.join(" and "), source, target, notes };
}

/** One vocabulary for both languages: from all of the text, or from an even sample of a very large one. */
export function learnTokenizer({ source, target }: Text, vocab: number): Tokenizer {
  function* lines(): Generator<string> {
    for (const i of source.scattered()) yield* [source.at(i), target.at(i)];
  }
  return Tokenizer.train(lines(), { vocab, maxCharacters: VOCABULARY_CHARACTERS });
}

/** The ids of the pairs that can be used, of which there must be some. */
export function encodeText(tokenizer: Tokenizer, text: Text, maxLength: number): Corpus {
  const corpus = encodeCorpus(tokenizer, text, { maxLength });
  if (corpus.size > 0) return corpus;
  const { blank, tooLong } = corpus.skipped;
  throw new Error(
    `${text.name}: no pair to use: ${blank} are blank, and ${tooLong} have more than ${maxLength} tokens`,
  );
}

/** The digests by which a resumed run knows its text. */
export function digestsOf(text: Text, valid?: Text): Facts {
  return {
    source: text.source.digest(),
    target: text.target.digest(),
    validSource: valid?.source.digest() ?? null,
    validTarget: valid?.target.digest() ?? null,
  };
}

/** What a model will have been trained on: this text, and what it was `before`. */
export function surveyText({ source }: Text, { target: { offsets } }: Corpus, before?: TrainedOn): TrainedOn {
  function* sample(): Generator<string> {
    let left = SURVEYED_LINES;
    for (const i of source.scattered()) {
      if (left-- === 0) return;
      yield source.at(i);
    }
  }
  const { paragraphs, symbols } = surveyLines(sample());
  const longest = (most: number, end: number, i: number): number => Math.max(most, end - (offsets[i - 1] ?? 0));
  return {
    paragraphs: paragraphs || before?.paragraphs === true,
    symbols: symbols || before?.symbols === true,
    longestTarget: offsets.reduce(longest, before?.longestTarget ?? 0),
  };
}

/** What the start of a run says of a corpus, and of the texts that were read for it. */
export function describeCorpus({ size, skipped }: Corpus, vocab: number, texts: (Text | undefined)[]): Description {
  const notes = texts.flatMap((text) => text?.notes ?? []);
  return { pairs: size, examples: "pairs", counting: "tokens", skipped, vocab, notes };
}
