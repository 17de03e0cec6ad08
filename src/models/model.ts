// What every translation model shares, and what the trainer and the translator ask of one.

import { refuseExtra } from "../checks/options.js";
import { Dropout, Embedding, type Linear, Module, type WeightsWatcher } from "../nn/index.js";
import { lossOf, tiedLinear } from "../nn/linear.js";
import type { CrossEntropyOptions, Indices } from "../ops/index.js";
import { asIndices } from "../tensor/create.js";
import { keep, scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";

/** Sentence pairs laid end to end, as `packBatch` in heed/text gives them. */
export interface PackedPairs {
  source: Indices;
  sourceOffsets: ArrayLike<number>;
  /** The decoder's input: each translation behind a start token. */
  target: Indices;
  targetOffsets: ArrayLike<number>;
  /** At least the longest sentence on either side. By default, each side's longest. */
  maxLength?: number;
}

/** A layer that can show its attention weights, [heads, queries, keys] for each sentence. */
export interface Watchable {
  onWeights: WeightsWatcher | undefined;
}

/** A model's attention layers by their use, each from the bottom up. */
export type AttentionLayers = Partial<Record<"encoder" | "decoder" | "cross", readonly Watchable[]>>;

/** Token ids in, scores for tokens out. One matrix embeds both languages and scores the output (section 3.4). */
export abstract class TranslationModel<Pairs = PackedPairs> extends Module {
  embedding: Embedding;
  /** The output layer, tied to the embedding. */
  logits: Linear;
  dropout: Dropout;
  readonly dModel: number;
  /** The most tokens that a sentence may have before its end token. */
  readonly maxLength: number = Infinity;

  constructor({ vocab, dModel, dropout }: { vocab: number; dModel: number; dropout: number }) {
    refuseExtra("TranslationModel", arguments, 1);
    super();
    this.dModel = dModel;
    this.embedding = new Embedding(vocab, dModel);
    this.logits = tiedLinear(() => this.embedding);
    this.dropout = new Dropout(dropout);
    // So that embeddings have unit variance once they are scaled, and so have the first logits.
    const { weight } = this.embedding;
    scope(() => weight.assign(weight.detach().div(Math.sqrt(dModel))));
  }

  /** The vector from which each of the target's labels is predicted, [tokens, dModel]. */
  protected abstract teach(batch: Pairs): Tensor;

  abstract attentionLayers(): AttentionLayers;

  protected ids(ids: Indices): Tensor {
    return asIndices(this.constructor.name, "token ids", ids, this.embedding.device);
  }

  protected embed(ids: Indices): Tensor {
    return this.embedding.forward(this.ids(ids)).mul(Math.sqrt(this.dModel));
  }

  /** The logits after each target token, [tokens, vocab]. */
  forward(batch: Pairs): Tensor {
    refuseExtra("TranslationModel.forward", arguments, 1);
    return this.logits.forward(this.teach(batch));
  }

  /** The cross-entropy of those logits against `labels`, the tokens that should come next, without holding them all. */
  loss(batch: Pairs & { labels: Indices }, options?: CrossEntropyOptions): Tensor {
    refuseExtra("TranslationModel.loss", arguments, 2);
    return scope(() => lossOf(this.logits, this.teach(batch), this.ids(batch.labels), options));
  }
}

/** For each packed token, the number of its sentence. */
export function ownersOf(offsets: ArrayLike<number>): Int32Array {
  const owners = new Int32Array(offsets[offsets.length - 1]);
  for (let s = 1; s < offsets.length; s++) owners.fill(s - 1, offsets[s - 1], offsets[s]);
  return owners;
}

/** Keeps `next`, which a state is about to store, and frees the tensor that it replaces. */
export function replacing(old: Tensor, next: Tensor): Tensor {
  old.dispose();
  return keep(next);
}
