/** Marks a position with no token, and a neighbour that does not exist. */
export const NONE = -1;

/** One number for two token ids, to key a Map with. */
export function pairKey(left: number, right: number): number {
  return left * 2 ** 26 + right;
}

/** Token ids in a doubly linked list, so that joining two neighbours takes constant time in a word of any length. */
export class Chain {
  /** The token at each position, or `NONE` once it has been joined to the one before it. */
  readonly ids: number[] = [];
  readonly previous: number[] = [];
  readonly next: number[] = [];

  /** Adds a word's tokens, linked to each other but not to the word before. */
  append(word: readonly number[]): void {
    for (let i = 0; i < word.length; i++) {
      const position = this.ids.length;
      this.ids.push(word[i]);
      this.previous.push(i > 0 ? position - 1 : NONE);
      this.next.push(i < word.length - 1 ? position + 1 : NONE);
    }
  }

  /** The key of the pair that starts at `position`, or `NONE` if no pair does. */
  pairAt(position: number): number {
    if (position === NONE || this.ids[position] === NONE || this.next[position] === NONE) return NONE;
    return pairKey(this.ids[position], this.ids[this.next[position]]);
  }

  /** Replaces the pair that starts at `position` with the token `id`. */
  join(position: number, id: number): void {
    const right = this.next[position];
    const after = this.next[right];
    this.ids[position] = id;
    this.ids[right] = NONE;
    this.next[position] = after;
    if (after !== NONE) this.previous[after] = position;
  }
}
