import { createHash } from "node:crypto";
import { deflateRawSync, inflateRawSync } from "node:zlib";

/** Enough to compress well, and few enough that a sample of blocks is a fair one. */
const BLOCK_LINES = 256;

/** `scattered` crosses the text this many times. */
const SWEEPS = 64;

/** A list of lines, none with an LF, held compressed: as strings, a large corpus would not fit in JavaScript's heap. */
export class PackedLines {
  length = 0;
  /** Of all the lines, in UTF-8. */
  bytes = 0;
  readonly #blocks: Buffer[] = [];
  /** The lines after the last whole block. */
  #tail: string[] = [];
  #open = { block: -1, lines: [] as string[] };

  push(line: string): void {
    this.length++;
    this.bytes += Buffer.byteLength(line);
    if (this.#tail.push(line) < BLOCK_LINES) return;
    this.#blocks.push(Buffer.from(deflateRawSync(this.#tail.join("\n"), { level: 1 })));
    this.#tail = [];
  }

  /** Quick when the last call asked for a line close by. */
  at(index: number): string {
    const block = Math.floor(index / BLOCK_LINES);
    if (block !== this.#open.block) this.#open = { block, lines: this.#linesOf(block) };
    return this.#open.lines[index % BLOCK_LINES];
  }

  #linesOf(block: number): string[] {
    return block < this.#blocks.length ? inflateRawSync(this.#blocks[block]).toString().split("\n") : this.#tail;
  }

  /** Every index once, in an order whose beginning is spread over the whole text. */
  *scattered(): Generator<number> {
    for (let sweep = 0; sweep < SWEEPS; sweep++) {
      for (let start = sweep * BLOCK_LINES; start < this.length; start += SWEEPS * BLOCK_LINES) {
        for (let i = start; i < Math.min(start + BLOCK_LINES, this.length); i++) yield i;
      }
    }
  }

  /** The SHA-256 of the lines, each followed by an LF. */
  digest(): string {
    const hash = createHash("sha256");
    for (const block of this.#blocks) hash.update(inflateRawSync(block)).update("\n");
    for (const line of this.#tail) hash.update(`${line}\n`);
    return hash.digest("hex");
  }
}
