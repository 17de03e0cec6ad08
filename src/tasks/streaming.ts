// From tokens, as they are chosen, to pieces of text that no later token can change.
import type { PretrainedTokenizer } from "../pretrained/tokenizer.js";

/** The text of some new tokens. After a `context`, it keeps the space that a tokenizer drops at the start of a text. */
export async function textAfter(
  tokenizer: PretrainedTokenizer,
  context: readonly number[],
  ids: readonly number[],
): Promise<string> {
  const [before, whole, alone] = await tokenizer.decodeBatch(
    context.length > 0 ? [context, [...context, ...ids], ids] : [[], ids],
    { skipSpecial: true },
  );
  return whole.startsWith(before) ? whole.slice(before.length) : alone;
}

/** A character that lacks some of its bytes, or a space that is dropped if it turns out to precede "." or "n't". */
const UNSETTLED = /(?:\s|\ufffd| n'?| '[vr]?)+$/;

export class TextStream {
  #sent = "";
  #latest: readonly number[] | undefined;
  #most = 0;
  #busy: Promise<void> | undefined;

  constructor(
    readonly tokenizer: PretrainedTokenizer,
    readonly context: readonly number[],
    readonly send: (piece: string) => void,
  ) {}

  /** Takes all the tokens so far. They are decoded while the model takes its next step. */
  update(ids: readonly number[]): void {
    // A run of byte tokens is decoded as one, and a bad byte spoils all of it. A special token does not end the run.
    if (ids.length <= this.#most || /^<.*>$/.test(this.tokenizer.tokenOf(ids[ids.length - 1]) ?? "<>")) return;
    this.#most = ids.length;
    this.#latest = [...ids];
    // What fails here fails again when the whole is decoded, and is thrown there.
    this.#busy ??= this.#drain().catch(() => {});
  }

  async #drain(): Promise<void> {
    for (let ids = this.#latest; ids; ids = this.#latest) {
      this.#latest = undefined;
      this.#extendTo((await textAfter(this.tokenizer, this.context, ids)).replace(UNSETTLED, ""));
    }
    this.#busy = undefined;
  }

  /** Sends what is left of the whole text. */
  async end(text: string): Promise<void> {
    await this.#busy;
    this.#extendTo(text);
  }

  #extendTo(text: string): void {
    if (text.length <= this.#sent.length) return;
    this.send(text.slice(this.#sent.length));
    this.#sent = text;
  }
}
