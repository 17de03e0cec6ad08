import { checkOptions, refuseExtra } from "../checks/options.js";
import { checkProbability } from "../ops/dropout.js";
import type { Tensor } from "../tensor/tensor.js";
import { attend, type HeadOptions, type WeightsWatcher } from "./attend.js";
import { type AttendOptions, headOptions } from "./attention-options.js";
import { projectMemory } from "./cache.js";
import { joinHeads, splitHeads } from "./heads.js";
import { type Linear, outputsOf, xavierLinear } from "./linear.js";
import { Module } from "./module.js";
import { checkChild, checkSizes, PART_OPTIONS } from "./options.js";

/** The sizes and dropout of a `MultiHeadAttention`. */
export interface MultiHeadAttentionOptions {
  /** Default 512. */
  dModel?: number;
  /** It must divide dModel. Default 8. */
  heads?: number;
  /** On the attention weights. Default 0, as in the paper. */
  dropout?: number;
  /** Whether the projections have biases. Default true. */
  bias?: boolean;
  /** The layers to use, in place of new ones. */
  qkv?: Linear;
  output?: Linear;
}

const NAME = "MultiHeadAttention";

/** Section 3.2.2 of the paper: Concat(head₁, …, headₕ) Wᴼ, where headᵢ = Attention(Q Wᵢ^Q, K Wᵢ^K, V Wᵢ^V). */
export class MultiHeadAttention extends Module {
  /** W^Q, W^K and W^V of every head, stacked in that order, so that self-attention needs one product. */
  qkv: Linear;
  output: Linear;
  readonly dModel: number;
  readonly heads: number;
  dropout: number;
  /** If set, it sees each call that has no cache. */
  onWeights: WeightsWatcher | undefined;

  constructor(options: MultiHeadAttentionOptions = {}) {
    refuseExtra("MultiHeadAttention", arguments, 1);
    super();
    const {
      dModel = 512,
      heads = 8,
      dropout = 0,
      bias,
    } = checkOptions(NAME, options, [...PART_OPTIONS, "qkv", "output"]);
    checkSizes(NAME, { dModel, heads });
    if (dModel % heads !== 0) throw new RangeError(`${NAME}: ${heads} heads do not divide dModel ${dModel}`);
    this.dModel = dModel;
    this.heads = heads;
    this.dropout = checkProbability(NAME, dropout);
    this.qkv = checkChild(`${NAME}: qkv`, options.qkv) ?? xavierLinear(dModel, 3 * dModel, bias);
    this.output = checkChild(`${NAME}: output`, options.output) ?? xavierLinear(dModel, dModel, bias);
  }

  /** Queries come from x, and keys and values from `memory`. For self-attention, that is x itself. */
  forward(x: Tensor, memory: Tensor = x, given: AttendOptions = {}): Tensor {
    refuseExtra("MultiHeadAttention.forward", arguments, 3);
    const options = headOptions(NAME, [x, memory], [this.dModel, this.dModel], given);
    const [q, k, v] = this.#project(x, memory, options);
    const y = attend(q, k, v, { ...options, dropout: this.training ? this.dropout : 0, onWeights: this.onWeights });
    return this.output.forward(joinHeads(y));
  }

  /** Q, K and V, split into heads: one product for self-attention, and otherwise one for each sequence. */
  #project(x: Tensor, memory: Tensor, options: HeadOptions): Tensor[] {
    const { qkv, dModel, heads } = this;
    if (!options.memoryLayout) return splitHeads(qkv.forward(x), [heads, heads, heads]);
    const keysAndValues = (): Tensor[] => splitHeads(outputsOf(qkv, memory, dModel, 3 * dModel), [heads, heads]);
    return [...splitHeads(outputsOf(qkv, x, 0, dModel), [heads]), ...projectMemory(memory, options, keysAndValues)];
  }
}
