// SentencePiece's files: a protobuf of pieces and their scores, with a map that normalises characters.
import { isUtf8 } from "node:buffer";
import { PbfReader } from "pbf";

/** What heed needs of a SentencePiece model. */
export interface Pieces {
  /** `control` marks those that no text can spell, such as `<s>`. */
  pieces: { text: string; score: number; control: boolean }[];
  algorithm: "unigram" | "bpe" | "word" | "char";
  unknown: number;
  byteFallback: boolean;
  characterMap: Buffer;
  /** Whether a text gets a space before it, and whether runs of spaces become one. */
  dummyPrefix: boolean;
  squeeze: boolean;
}

/** Types of piece, and the numbers of fields below, are those of sentencepiece_model.proto. */
const [UNKNOWN, CONTROL, UNUSED] = [2, 3, 5];

export function parsePieces(bytes: Buffer, algorithm: Pieces["algorithm"]): Pieces {
  const reader = new PbfReader(bytes);
  const model: Pieces = {
    pieces: [],
    algorithm: "unigram",
    unknown: -1,
    byteFallback: false,
    characterMap: Buffer.alloc(0),
    dummyPrefix: true,
    squeeze: true,
  };
  function piece(): void {
    let [text, score, type] = ["", 0, 1];
    reader.readMessage((field) => {
      if (field === 1) text = Buffer.from(reader.readBytes()).toString();
      else if (field === 2) score = reader.readFloat();
      else if (field === 3) type = reader.readVarint();
    }, null);
    if (!text || !Number.isFinite(score)) throw new Error("a piece is malformed");
    if (type === UNKNOWN) model.unknown = model.pieces.length;
    model.pieces.push({ text, score, control: [UNKNOWN, CONTROL, UNUSED].includes(type) });
  }
  function trainer(field: number): void {
    if (field === 3) model.algorithm = (["unigram", "bpe", "word", "char"] as const)[reader.readVarint() - 1];
    else if (field === 35) model.byteFallback = reader.readBoolean();
    else if (field === 24 && reader.readBoolean()) throw new Error("heed lacks treat_whitespace_as_suffix");
  }
  let whole = false;
  function normalizer(field: number): void {
    whole = true;
    if (field === 2) model.characterMap = Buffer.from(reader.readBytes());
    else if (field === 3) model.dummyPrefix = reader.readBoolean();
    else if (field === 4) model.squeeze = reader.readBoolean();
  }
  try {
    reader.readFields((field) => {
      if (field === 1) piece();
      else if (field === 2) reader.readMessage(trainer, null);
      else if (field === 3) reader.readMessage(normalizer, null);
    }, null);
    if (!whole || reader.pos !== bytes.length) throw new Error("it is cut off");
    if (model.algorithm !== algorithm) throw new Error(`its model_type is ${model.algorithm}, not ${algorithm}`);
    if (model.unknown < 0) throw new Error("it has no piece for unknown text");
    if (model.characterMap.length) new CharacterMap(model.characterMap);
  } catch (cause) {
    throw new Error(`it is not a SentencePiece model that heed can read: ${(cause as Error).message}`, { cause });
  }
  return model;
}

/**
 * Replacements for strings of bytes: a double-array trie, then the replacements, each ended by a zero. A unit of the
 * trie holds either the position of a replacement, or a byte, a flag for "a key ends here", and where its children are.
 */
export class CharacterMap {
  readonly #units: Uint32Array;
  readonly #replacements: Buffer;

  /** Throws unless every step from every unit stays inside the map. */
  constructor(bytes: Buffer) {
    const length = bytes.length > 4 ? bytes.readUInt32LE() : 0;
    const damaged = new Error("its character map is damaged");
    if (!length || length % 1024 || 4 + length >= bytes.length) throw damaged;
    this.#units = new Uint32Array(Uint8Array.from(bytes.subarray(4, 4 + length)).buffer);
    this.#replacements = bytes.subarray(4 + length);
    if (!isUtf8(this.#replacements) || this.#replacements.at(-1) !== 0) throw damaged;
    for (let node = 0; node < this.#units.length; node++) {
      if (node > 0 && this.#units[node] >>> 31) continue;
      if (this.#children(node) >= this.#units.length) throw damaged;
      const first = this.#endsKey(node) ? this.#replacements[this.#replacementAt(node)] : 0;
      if (first === undefined || first >> 6 === 2) throw damaged;
    }
  }

  #children(node: number): number {
    const unit = this.#units[node];
    return (node ^ ((unit >>> 10) << (unit & 512 ? 8 : 0))) >>> 0;
  }

  #endsKey(node: number): boolean {
    return (this.#units[node] & 256) !== 0;
  }

  #replacementAt(node: number): number {
    return this.#units[this.#children(node)] & 0x7fffffff;
  }

  /** Replaces the longest key at each position, as SentencePiece does. */
  apply(text: string): string {
    const bytes = Buffer.from(text);
    const parts: Buffer[] = [];
    let kept = 0;
    for (let start = 0; start < bytes.length; start = Math.max(start + 1, kept)) {
      let [end, replacement] = [start, 0];
      for (let i = start, node = 0; i < bytes.length && bytes[i] !== 0; i++) {
        node = this.#children(node) ^ bytes[i];
        if ((this.#units[node] & 0x800000ff) !== bytes[i]) break;
        if (this.#endsKey(node)) [end, replacement] = [i + 1, this.#replacementAt(node)];
      }
      if (end === start) continue;
      parts.push(bytes.subarray(kept, start));
      parts.push(this.#replacements.subarray(replacement, this.#replacements.indexOf(0, replacement)));
      kept = end;
    }
    return kept ? Buffer.concat([...parts, bytes.subarray(kept)]).toString() : text;
  }
}
