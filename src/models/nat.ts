// A non-autoregressive Transformer: it predicts a translation's length, and then all of its tokens at once.
// It learns to fill in masked tokens, so it can also mask the ones that it is least sure of, and predict them again.
import { noGrad, withMode } from "../autograd/mode.js";
import { checkCount, checkFunction, checkOptions, refuseExtra } from "../checks/options.js";
import { Linear, SinusoidalPositions, Transformer } from "../nn/index.js";
import { lossOf } from "../nn/linear.js";
import { topLogSoftmax } from "../ops/decoding.js";
import { type CrossEntropyOptions, crossEntropy, type Indices } from "../ops/index.js";
import { lengthsOf, longestOf, numbersIn, pack, pad } from "../ops/packing.js";
import { rand } from "../tensor/random.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import type { ModelKind } from "./kind.js";
import { type AttentionLayers, type PackedPairs, TranslationModel } from "./model.js";
import { attentionLayersOf, type SavedOptions, type TransformerModelOptions, transformer } from "./transformer.js";

/** How much work a `NatModel` puts into each translation. */
export interface NatSearchOptions {
  /** How many of the likeliest lengths to try. Default 5, or `n` if that is more. */
  beam?: number;
  /** Passes of the decoder. Each after the first predicts a smaller share of the tokens again. Default 1. */
  rounds?: number;
  /** A translation that this refuses is left out, so a list may be empty. */
  canEnd?: (ids: readonly number[]) => boolean;
}

/** The ids of heed/text. Nothing is padded, so the padding id is free to be the mask. */
const [MASK, END] = [0, 2];

/** A translation's length is its source's, give or take this many tokens. */
const REACH = 50;

/** The rows of logits to hold at a time. */
const CHUNK = 512;

/** The encoder's output. */
interface Memory {
  rows: Tensor;
  offsets: number[];
  lengths: number[];
}

/** A translation of one length, as it is filled in. It closes with the end token, which is never masked. */
interface Draft {
  sentence: number;
  ids: number[];
  /** Of each token. That of the end is that of the length. */
  logProbabilities: number[];
}

const blank = (length: number): number[] => Array<number>(length).fill(MASK).fill(END, -1);

/** `ids` with a mask on the `count` tokens before the end that have the lowest `keys`. */
function masked(ids: readonly number[], keys: ArrayLike<number>, count: number): number[] {
  const lowest = [...ids.keys()].slice(0, -1).sort((a, b) => keys[a] - keys[b]);
  const result = [...ids];
  for (const at of lowest.slice(0, count)) result[at] = MASK;
  return result;
}

const masksIn = (ids: readonly number[]): number[] => [...ids.keys()].filter((at) => ids[at] === MASK);

/** A conditional masked language model, on the layers of `TransformerModel` and with its options. */
export class NatModel extends TranslationModel {
  positions: SinusoidalPositions;
  transformer: Transformer;
  /** From the mean of the encoder's output to a class for each difference in length. */
  lengths: Linear;

  constructor({ vocab, dModel = 512, dropout = 0.1, ...options }: TransformerModelOptions) {
    refuseExtra("NatModel", arguments, 1);
    super({ vocab, dModel, dropout });
    this.positions = new SinusoidalPositions(dModel);
    this.transformer = new Transformer({ ...options, dModel, dropout });
    this.lengths = new Linear(dModel, 2 * REACH + 1);
  }

  attentionLayers(): AttentionLayers {
    return attentionLayersOf(this.transformer);
  }

  #encode(source: Indices, given: ArrayLike<number>): Memory {
    const [offsets, x] = [numbersIn(given), this.embed(source)];
    const lengths = lengthsOf("NatModel", offsets, x.shape[0]);
    if (lengths.includes(0)) throw new RangeError("NatModel: a source needs at least one token");
    const placed = this.dropout.forward(this.positions.forward(x, { offsets }));
    return { rows: this.transformer.encoder.forward(placed, { offsets }), offsets, lengths };
  }

  #lengthLogits({ rows, offsets, lengths }: Memory): Tensor {
    const sums = pad(rows, offsets, longestOf(lengths)).sum(1);
    return this.lengths.forward(sums.div(this.ids(lengths).to(sums.dtype).unsqueeze(1)));
  }

  /** Each token starts with the encoder's output from as far along the source, since masks alone are all alike. */
  #decode(memory: Memory, sentences: readonly number[][]): Tensor {
    const { ids, offsets } = pack(sentences);
    const across = sentences.flatMap((sentence, s) =>
      sentence.map((_, at) => memory.offsets[s] + Math.floor(((at + 0.5) * memory.lengths[s]) / sentence.length)),
    );
    const x = this.positions.forward(this.embed(ids).add(memory.rows.embedding(this.ids(across))), { offsets });
    const options = { offsets, memoryOffsets: memory.offsets, causal: false };
    return this.transformer.decoder.forward(this.dropout.forward(x), memory.rows, options);
  }

  /** The first round, which knows the target's length and nothing else of it. */
  protected teach({ source, sourceOffsets, targetOffsets }: PackedPairs): Tensor {
    const lengths = lengthsOf("NatModel", numbersIn(targetOffsets), Infinity);
    return this.#decode(this.#encode(source, sourceOffsets), lengths.map(blank));
  }

  /**
   * The cross-entropy of the masked tokens and of the lengths, whose "mean" is over all the labels. In training each
   * sentence has from one to all of its tokens masked, and each counts twice. After `eval()` all are masked.
   */
  override loss(batch: PackedPairs & { labels: Indices }, options: CrossEntropyOptions = {}): Tensor {
    refuseExtra("NatModel.loss", arguments, 2);
    const { labelSmoothing, reduction = "mean" } = checkOptions("NatModel", options, ["labelSmoothing", "reduction"]);
    if (reduction !== "mean" && reduction !== "sum") throw new TypeError('NatModel: reduction must be "mean" or "sum"');
    const [labels, offsets] = [numbersIn(batch.labels), numbersIn(batch.targetOffsets)];
    const lengths = lengthsOf("NatModel", offsets, labels.length);
    return scope(() => {
      const draws = this.training ? rand([labels.length]).data() : undefined;
      const sentences = lengths.map((length, s) => {
        if (!draws) return blank(length);
        const keys = draws.subarray(offsets[s], offsets[s + 1]);
        return masked(labels.slice(offsets[s], offsets[s + 1]), keys, 1 + Math.floor(keys[length - 1] * (length - 1)));
      });
      const memory = this.#encode(batch.source, batch.sourceOffsets);
      const places = masksIn(sentences.flat());
      const y = this.#decode(memory, sentences).embedding(this.ids(places));
      const wanted = this.ids(places.map((at) => labels[at]));
      const ofTokens = lossOf(this.logits, y, wanted, { labelSmoothing, reduction: "sum" });
      const classes = lengths.map((length, s) => Math.max(0, Math.min(2 * REACH, REACH + length - memory.lengths[s])));
      const ofLengths = crossEntropy(this.#lengthLogits(memory), this.ids(classes), { reduction: "sum" });
      const sum = ofTokens.mul(this.training ? 2 : 1).add(ofLengths);
      return reduction === "sum" ? sum : sum.div(Math.max(1, labels.length));
    });
  }

  /**
   * Up to `n` translations of each source, of different lengths, best first and without their end tokens.
   * A score is the mean log-probability of the tokens and the length. Dropout does not act.
   */
  search(
    sources: readonly ArrayLike<number>[],
    n = 1,
    options: NatSearchOptions = {},
  ): { ids: number[]; score: number }[][] {
    refuseExtra("NatModel.search", arguments, 3);
    const { beam = Math.max(5, n), rounds = 1, canEnd } = checkOptions("search", options, ["beam", "rounds", "canEnd"]);
    if (canEnd !== undefined) checkFunction("search: canEnd", canEnd);
    checkCount("search", "beam", beam, checkCount("search", "n", n, 1));
    checkCount("search", "rounds", rounds, 1);
    if (sources.length === 0) return [];
    const run = (): Draft[] =>
      scope(() => {
        const { ids, offsets } = pack(sources);
        const memory = this.#encode(ids, offsets);
        const drafts = this.#drafts(memory, beam);
        const copies = pack(drafts.map(({ sentence: s }) => Array.from(sources[s], (_, at) => offsets[s] + at)));
        const own = { ...copies, rows: memory.rows.embedding(this.ids(copies.ids)) };
        for (let left = rounds; left > 0; left--) scope(() => this.#refine(own, drafts, left / rounds));
        return drafts;
      });
    const drafts = withMode("search", "training", false, () => noGrad(run));
    const found = sources.map((): { ids: number[]; score: number }[] => []);
    for (const { sentence, ids, logProbabilities } of drafts) {
      const text = ids.slice(0, -1);
      if (canEnd && !canEnd(text)) continue;
      found[sentence].push({ ids: text, score: logProbabilities.reduce((a, b) => a + b) / ids.length });
    }
    return found.map((list) => list.sort((a, b) => b.score - a.score).slice(0, n));
  }

  /** A blank of each of the likeliest lengths that have room for a token. */
  #drafts(memory: Memory, beam: number): Draft[] {
    const rows = this.#lengthLogits(memory).to("float32").logSoftmax().toArray() as number[][];
    return rows.flatMap((row, sentence) =>
      row
        .map((logProbability, i) => ({ logProbability, length: memory.lengths[sentence] + i - REACH }))
        .filter(({ length }) => length > 1)
        .sort((a, b) => b.logProbability - a.logProbability)
        .slice(0, beam)
        .map(({ length, logProbability }) => ({
          sentence,
          ids: blank(length),
          logProbabilities: Array<number>(length).fill(logProbability),
        })),
    );
  }

  /** Masks the least likely `share` of each draft's tokens, and predicts them. */
  #refine(memory: Memory, drafts: readonly Draft[], share: number): void {
    const sentences = drafts.map(({ ids, logProbabilities }) =>
      masked(ids, logProbabilities, Math.floor((ids.length - 1) * share)),
    );
    const slots = drafts.flatMap((draft, i) => masksIn(sentences[i]).map((at) => ({ draft, at })));
    const y = this.#decode(memory, sentences).embedding(this.ids(masksIn(sentences.flat())));
    for (const [chunk, rows] of y.split(CHUNK).entries()) {
      scope(() => {
        // The ids up to the end token's are no part of any text.
        const { values, indices } = topLogSoftmax(this.logits.forward(rows).slice(1, END + 1), 1);
        const [logProbabilities, tokens] = [values.data(), indices.data()];
        if (logProbabilities.some(Number.isNaN)) throw new Error("search: the model's logits hold NaN or +Infinity");
        for (const [i, token] of tokens.entries()) {
          const { draft, at } = slots[chunk * CHUNK + i];
          [draft.ids[at], draft.logProbabilities[at]] = [token + END + 1, logProbabilities[i]];
        }
      });
    }
  }
}

/** `--model nat`, with the Transformer's sizes and recipes. */
export const nat: ModelKind<SavedOptions> = { ...transformer, create: (options) => new NatModel(options) };
