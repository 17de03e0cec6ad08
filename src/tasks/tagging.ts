// From a text of any length to windows that a model can read, and from their tokens' labels to entities.
import type { Encoding } from "../pretrained/tokenizer.js";
import type { Reading } from "./reading.js";

/** A class, and the probability that the model gives it. */
export interface Label {
  label: string;
  score: number;
}

/** A stretch of a text, which `text.slice(start, end)` gives. Its score is the mean over its words. */
export interface Entity extends Label {
  text: string;
  start: number;
  end: number;
}

/** Part of a text, which speaks for the tokens that lie at `spans`. The first of them is its token `first`. */
export interface Window extends Reading {
  first: number;
  spans: [number, number][];
}

/** Neighbours overlap, so that every token is read with an eighth of a window on each side, if the text has that. */
export function windowsOf({ ids, offsets = [], words = [] }: Encoding, limit: number): Window[] {
  const start = words.findIndex((word) => word !== null);
  if (start < 0) return [];
  const end = words.findLastIndex((word) => word !== null) + 1;
  const room = Math.max(1, limit - start - (ids.length - end));
  const margin = Math.floor(room / 8);
  const windows: Window[] = [];
  for (let next = start; next < end; ) {
    const from = Math.max(start, Math.min(next - margin, end - room));
    const to = Math.min(from + room, end);
    const own = [...ids.slice(0, start), ...ids.slice(from, to), ...ids.slice(end)];
    const spans = offsets.slice(next, to === end ? end : to - margin);
    windows.push({ ids: own, typeIds: own.map(() => 0), size: own.length, first: start + next - from, spans });
    next += spans.length;
  }
  return windows;
}

/** A letter or digit of a script that puts spaces between its words. */
const IN_WORD =
  "[[\\p{L}\\p{M}\\p{N}]--[\\p{sc=Han}\\p{sc=Hira}\\p{sc=Kana}\\p{sc=Thai}\\p{sc=Lao}\\p{sc=Khmr}\\p{sc=Mymr}]]";
const INSIDE_WORD = new RegExp(`(?<=${IN_WORD})${IN_WORD}`, "vy");

/** A word takes its first token's label, as in training. B-, I-, E- and S- say where entities begin and end, and O is none. */
export function entitiesOf(text: string, tokens: Iterable<Label & { span: [number, number] }>): Entity[] {
  const entities: Entity[] = [];
  let open: Entity | undefined;
  let [words, reached, closed] = [0, 0, false];
  for (const { label: name, score, span } of tokens) {
    const [start, end] = span;
    if (start === end) continue;
    INSIDE_WORD.lastIndex = start;
    if (start >= reached && !(reached > 0 && INSIDE_WORD.test(text))) {
      const [, place = "I", label] = /^(?:([BIESLU])-)?(.*)/s.exec(name) as RegExpExecArray;
      if (name === "O") open = undefined;
      else if (open?.label === label && !closed && "IEL".includes(place)) open.score += (score - open.score) / ++words;
      else {
        [open, words] = [{ label, text: "", start, end, score }, 1];
        entities.push(open);
      }
      closed = "ESLU".includes(place);
    }
    if (open) open.end = end;
    reached = end;
  }
  return entities.map((entity) => ({ ...entity, text: text.slice(entity.start, entity.end) }));
}
