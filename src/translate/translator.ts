import { beamSearch } from "../generate/index.js";
import type { TransformerModel } from "../models/index.js";
import { checkDevice, type Device } from "../native/devices.js";
import { describe } from "../tensor/dtype.js";
import { checkOptions } from "../tensor/options.js";
import { SPECIAL_IDS, type Tokenizer } from "../text/index.js";
import { loadModel } from "./directory.js";
import { tidySource } from "./spacing.js";

export interface TranslateOptions {
  /** How many hypotheses to keep; 1 is greedy. Default 5. */
  beam?: number;
  /** See `beamSearch`. Default 0.6. */
  lengthPenalty?: number;
}

/** Source tokens × beams in one batch: enough rows for the products to run at full speed. */
const BATCH_TOKENS = 6000;

/** Far beyond any sentence. The time to translate a line grows with the square of its length. */
const MAX_LINE_TOKENS = 4096;

/** Thrown for a line that is too long to translate. */
export class LineTooLongError extends RangeError {
  /** @param line counted from 1 */
  constructor(
    readonly line: number,
    readonly tokens: number,
  ) {
    super(`line ${line} has ${tokens} tokens, and the limit is ${MAX_LINE_TOKENS}: give one sentence a line`);
  }
}

/** A trained model with its tokenizer: text in, text out. */
export class Translator {
  private constructor(
    readonly model: TransformerModel,
    readonly tokenizer: Tokenizer,
  ) {}

  /** Opens a directory that `train` wrote. */
  static async load(directory: string, options: { device?: Device } = {}): Promise<Translator> {
    const { device = "cpu" } = checkOptions("Translator.load", options, ["device"]);
    checkDevice(device);
    const { model, tokenizer } = await loadModel(directory);
    return new Translator(model.to(device), tokenizer);
  }

  /** One line for each of `lines`, in the same order. A blank line gives an empty one. */
  translate(lines: readonly string[], options: TranslateOptions = {}): string[] {
    const { beam = 5, lengthPenalty = 0.6 } = checkOptions("translate", options, ["beam", "lengthPenalty"]);
    if (!Array.isArray(lines)) throw new TypeError(`translate: expected an array of lines, got ${describe(lines)}`);
    const jobs = lines.flatMap((line, index) => {
      if (typeof line !== "string") throw new TypeError(`translate: line ${index + 1} is ${describe(line)}, not text`);
      const ids = this.tokenizer.encode(tidySource(line));
      if (ids.length > MAX_LINE_TOKENS) throw new LineTooLongError(index + 1, ids.length);
      return ids.length === 0 ? [] : [{ index, ids: [...ids, SPECIAL_IDS.eos] }];
    });
    // Sentences of like length finish together, and waste little on padding.
    jobs.sort((a, b) => b.ids.length - a.ids.length);
    const translations = lines.map(() => "");
    while (jobs.length > 0) {
      const batch = jobs.splice(0, Math.max(1, Math.floor(BATCH_TOKENS / beam / jobs[0].ids.length) || 1));
      const sources = batch.map((job) => job.ids);
      beamSearch(this.model, sources, { beam, lengthPenalty, bos: SPECIAL_IDS.bos, eos: SPECIAL_IDS.eos }).forEach(
        ({ ids }, i) => {
          // Byte tokens can spell a line break, which would shift every later line of a file.
          translations[batch[i].index] = this.tokenizer.decode(ids).replace(/[\r\n\0]/g, " ");
        },
      );
    }
    return translations;
  }
}
