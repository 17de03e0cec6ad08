import { checkOptions, refuseExtra } from "../checks/options.js";
import { attentionWeights, where } from "../ops/index.js";
import { take } from "../ops/packing.js";
import { arange, asIndices, zeros } from "../tensor/create.js";
import { broadcastsTo, show } from "../tensor/layout.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";
import type { WeightsWatcher } from "./attend.js";
import { type AttendOptions, headOptions } from "./attention-options.js";
import { projectMemory } from "./cache.js";
import type { SequenceLayout } from "./layout.js";
import { Linear, singleOutput } from "./linear.js";
import { Module } from "./module.js";
import { checkSizes } from "./options.js";

/** The sizes of an `AdditiveAttention`. */
export interface AdditiveAttentionOptions {
  /** The width of the queries. Default 512. */
  dModel?: number;
  /** The width of the memory, and so of the result. By default, dModel. */
  dMemory?: number;
  /** The width at which queries and keys are added. By default, dModel. */
  dHidden?: number;
}

const NAME = "AdditiveAttention";

/**
 * Bahdanau's attention: a mean of the memory's rows, weighted by the softmax of vᵀ tanh(W x + U memory + b).
 * It holds a vector for each pair of a query and a key, where a dot product needs only a number.
 */
export class AdditiveAttention extends Module {
  /** W, U with b, and vᵀ. */
  query: Linear;
  key: Linear;
  score: Linear;
  /** If set, each call shows it the weights: [1, queries, keys] for each sentence. They are freed unless they are kept. */
  onWeights: WeightsWatcher | undefined;
  readonly #widths: readonly number[];

  constructor(options: AdditiveAttentionOptions = {}) {
    refuseExtra("AdditiveAttention", arguments, 1);
    super();
    checkOptions(NAME, options, ["dModel", "dMemory", "dHidden"]);
    const { dModel = 512, dMemory = dModel, dHidden = dModel } = options;
    checkSizes(NAME, { dModel, dMemory, dHidden });
    this.#widths = [dModel, dMemory];
    this.query = new Linear(dModel, dHidden, { bias: false });
    this.key = new Linear(dMemory, dHidden);
    this.score = new Linear(dHidden, 1, { bias: false });
  }

  /** It takes what `MultiHeadAttention` does, as if it had one head. But a cache holds only a memory other than x. */
  forward(x: Tensor, memory: Tensor = x, given: AttendOptions = {}): Tensor {
    refuseExtra("AdditiveAttention.forward", arguments, 3);
    const options = headOptions(NAME, [x, memory], this.#widths, given);
    const { layout, memoryLayout: keys = layout, causal, window, mask, cache } = options;
    if (options.softcap !== undefined)
      throw new Error(`${NAME}: tanh already bounds its scores, so it takes no softcap`);
    if (cache && memory === x) throw new Error(`${NAME}: a cache serves only attention to another sequence`);
    if (layout.packed && (mask || (keys !== layout && (causal || window))))
      throw new Error(`${NAME}: packed input takes no mask, and can be causal only without keyOffsets`);

    const q = this.query.forward(x);
    const [k, v] = projectMemory(memory, { memoryLayout: keys, cache }, () => this.#read(memory, keys));
    const entry = cache?.memory(k, v, layout);
    if (!entry && keys.batch !== layout.batch)
      throw new RangeError(`${NAME}: a batch of ${layout.batch} has ${keys.batch} memories`);
    const keyLengths = (entry?.pending ?? keys).lengths;
    const pairwise = !entry && layout.packed && keys.packed;
    const [allKeys, values] = entry?.unshare() ?? [pairwise ? k : keys.pad(k), keys.pad(v)];
    const scores = pairwise ? this.#packedScores(q, k, layout, keys) : this.#allScores(layout.pad(q), allKeys);

    const ragged = keyLengths.some((length) => length < values.shape[1]);
    const weights = softmaxOf(scores.unsqueeze(1), {
      causal,
      window,
      mask,
      keyLengths: ragged ? keyLengths : undefined,
    });
    this.onWeights?.(
      layout.lengths.map((length, s) => {
        const own = weights.slice(0, s, s + 1);
        return layout.packed ? own.slice(1, 0, length).slice(2, 0, keyLengths[s]) : own;
      }),
    );
    return layout.unpad(weights.matmul(values));
  }

  /** U times the memory's rows, and those rows, with zeros for padding, since 0 · NaN is NaN. */
  #read(memory: Tensor, layout: SequenceLayout): Tensor[] {
    const { device, shape } = memory;
    const ends = layout.packed ? undefined : layout.bounds?.reshape([shape[0], 1, 1]);
    const values = ends ? where(arange(shape[1], { device }).unsqueeze(1).lt(ends), memory, 0) : memory;
    return [this.key.forward(values), values];
  }

  /** vᵀ tanh(sum) for each row of [pairs, dHidden]. */
  #scores(sums: Tensor): Tensor {
    return singleOutput(this.score, sums.tanh());
  }

  /** [batch, queries, keys], from padded q and k. */
  #allScores(q: Tensor, k: Tensor): Tensor {
    const sums = q.unsqueeze(2).add(k.unsqueeze(1));
    return this.#scores(sums.reshape([-1, q.shape[2]])).reshape(sums.shape.slice(0, -1));
  }

  /** The same from packed ones. Only real pairs are scored: padding would make them three or four times as many. */
  #packedScores(q: Tensor, k: Tensor, queries: SequenceLayout, keys: SequenceLayout): Tensor {
    const shape = [queries.batch, queries.longest, keys.longest];
    const pairs = queries.lengths.reduce((sum, length, s) => sum + length * keys.lengths[s], 0);
    const [left, right] = [new Int32Array(pairs), new Int32Array(pairs)];
    const places = new Int32Array(shape[0] * shape[1] * shape[2]).fill(pairs);
    for (let s = 0, pair = 0; s < shape[0]; s++) {
      for (let i = 0; i < queries.lengths[s]; i++) {
        for (let j = 0; j < keys.lengths[s]; j++, pair++) {
          left[pair] = queries.firsts[s] + i;
          right[pair] = keys.firsts[s] + j;
          places[(s * shape[1] + i) * shape[2] + j] = pair;
        }
      }
    }
    const pick = (y: Tensor, rows: Int32Array): Tensor => y.embedding(asIndices(NAME, "rows", rows, y.device));
    return take(this.#scores(pick(q, left).add(pick(k, right))), places, shape);
  }
}

/** The weights, [batch, queries, keys]. Additive scores are a float mask on dot products of zero. */
function softmaxOf(scores: Tensor, { causal, window, mask, keyLengths }: AttendOptions): Tensor {
  const { shape, dtype, device } = scores;
  if (mask) {
    checkTensor(`${NAME}: mask`, mask);
    if (!broadcastsTo(mask.shape, shape)) {
      throw new RangeError(`${NAME}: a mask of ${show(mask.shape)} does not broadcast to the scores, ${show(shape)}`);
    }
    scores = mask.dtype === "bool" ? where(mask, scores, -Infinity) : scores.add(mask);
  }
  const [q, k] = [shape[2], shape[3]].map((length) => zeros([shape[0], 1, length, 1], { dtype, device }));
  return attentionWeights(q, k, { causal, window, mask: scores, keyLengths }).squeeze(1);
}
