// The paper's whole model: token ids in, scores for the next token out.

import { z } from "zod";
import { mode } from "../autograd/mode.js";
import { type Captured, captureOr } from "../capture/capture.js";
import type { PositionOptions, TransformerOptions } from "../nn/index.js";
import { KeyValueCache, SinusoidalPositions, Transformer } from "../nn/index.js";
import { ACTIVATIONS } from "../ops/activation.js";
import type { Indices } from "../ops/index.js";
import { listOf, longestOf, pad } from "../ops/packing.js";
import { keep, scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { type ModelKind, probability, type Sizes, size } from "./kind.js";
import { type AttentionLayers, type PackedPairs, pack, TranslationModel } from "./model.js";
import { PRESETS, type Preset } from "./presets.js";

/** A Transformer's options, with a vocabulary. */
export interface TransformerModelOptions extends TransformerOptions {
  /** The number of token ids, which both languages share. */
  vocab: number;
}

/** `PackedPairs` wholly in tensors, so that one recording of a step serves every batch of a size. */
export interface TensorPairs {
  source: Tensor;
  sourceOffsets: Tensor;
  target: Tensor;
  targetOffsets: Tensor;
  /** Each token's place in its sentence. */
  sourcePositions: Tensor;
  targetPositions: Tensor;
  maxLength: number;
}

/** Where the decoding of a batch has got to. */
export interface DecodingState {
  memory: Tensor;
  memoryLengths: number[];
  cache: KeyValueCache;
}

/** The Transformer for translation. */
export class TransformerModel extends TranslationModel<PackedPairs | TensorPairs> {
  readonly positions: SinusoidalPositions;
  readonly transformer: Transformer;
  /** Each state's way from embeddings to logits, which is replayed for as long as the batch keeps its size. */
  readonly #replays = new WeakMap<DecodingState, Captured<[x: Tensor, training: boolean], Tensor>>();

  constructor({ vocab, dModel = 512, dropout = 0.1, ...options }: TransformerModelOptions) {
    super({ vocab, dModel, dropout });
    this.positions = new SinusoidalPositions(dModel);
    this.transformer = new Transformer({ ...options, dModel, dropout });
  }

  attentionLayers(): AttentionLayers {
    return attentionLayersOf(this.transformer);
  }

  #place(embedded: Tensor, where: PositionOptions): Tensor {
    return this.dropout.forward(this.positions.forward(embedded, where));
  }

  /** Teacher forcing: the decoder reads the true translation, and predicts every next token at once. */
  protected teach(batch: PackedPairs | TensorPairs): Tensor {
    const { source, sourceOffsets, target, targetOffsets, maxLength } = batch;
    const { sourcePositions, targetPositions } = batch as Partial<TensorPairs>;
    return this.transformer.forward(
      this.#place(this.embed(source), { offsets: sourceOffsets, positions: sourcePositions, maxLength }),
      this.#place(this.embed(target), { offsets: targetOffsets, positions: targetPositions, maxLength }),
      { sourceOffsets, targetOffsets, maxSourceLength: maxLength, maxTargetLength: maxLength },
    );
  }

  /** Encodes the sources. This and the methods below are what heed/generate asks of a model. */
  start(sources: readonly ArrayLike<number>[]): DecodingState {
    const { ids, offsets, lengths: memoryLengths } = pack(sources);
    const memory = scope(() => {
      const packed = this.transformer.encoder.forward(this.#place(this.embed(ids), { offsets }), { offsets });
      return pad(packed, offsets, longestOf(memoryLengths));
    });
    const state = { memory, memoryLengths, cache: new KeyValueCache() };
    this.#replays.set(
      state,
      captureOr((x: Tensor, _training: boolean) => this.#decode(state, x)),
    );
    return state;
  }

  #decode({ memory, memoryLengths, cache }: DecodingState, x: Tensor): Tensor {
    const y = this.transformer.decoder.forward(x, memory, { memoryLengths, cache });
    return this.logits(y.squeeze(1));
  }

  /**
   * Reads one more token for each row, and gives the logits of the next, [rows, vocab].
   * Under `noGrad` the step is replayed, and they last only until the next one.
   */
  step(state: DecodingState, tokens: Indices): Tensor {
    return scope(() => {
      const x = this.#place(this.embed(tokens).unsqueeze(1), { start: state.cache.length });
      const replay = mode.recording ? undefined : this.#replays.get(state);
      return replay ? replay(x, this.training) : this.#decode(state, x);
    });
  }

  /** Makes row i continue from what was row `parents[i]`. */
  reorder(state: DecodingState, parents: Indices): void {
    state.cache.reorder(parents);
    if (state.cache.length > 0) return;
    // Before the first step, the memory has not yet gone into the cache.
    const { memory, memoryLengths } = state;
    state.memory = scope(() => keep(memory.embedding(this.ids(parents))));
    state.memoryLengths = listOf(parents).map((parent) => memoryLengths[parent]);
    memory.dispose();
  }

  /** Frees a state. */
  finish(state: DecodingState): void {
    this.#replays.get(state)?.dispose();
    state.memory.dispose();
    state.cache.dispose();
  }
}

/** The three uses of attention (section 3.2.3). */
export function attentionLayersOf({ encoder, decoder }: Transformer): AttentionLayers {
  return {
    encoder: encoder.layers.map((layer) => layer.selfAttention),
    decoder: decoder.layers.map((layer) => layer.selfAttention),
    cross: decoder.layers.map((layer) => layer.crossAttention),
  };
}

const schema = z.strictObject({
  vocab: size,
  dModel: size,
  heads: size,
  dFF: size,
  encoderLayers: size,
  decoderLayers: size,
  dropout: probability,
  attentionDropout: probability,
  activationDropout: probability,
  activation: z.enum(ACTIVATIONS),
  normFirst: z.boolean(),
  finalNorm: z.boolean(),
});

/** `TransformerModelOptions` as config.json holds them, with nothing left out. */
export type SavedOptions = z.infer<typeof schema>;

function sizesOf({ dModel, heads, dFF, encoderLayers, normFirst, dropout }: Preset): Sizes {
  return { dModel, heads, dFF, layers: encoderLayers, norm: normFirst ? "pre" : "post", dropout };
}

/** `--model transformer`. The rates of `base` and `big` are the peaks of the paper's schedule. */
export const transformer: ModelKind<SavedOptions> = {
  presets: {
    tiny: { sizes: sizesOf(PRESETS.tiny), recipe: { lr: 3e-3, warmup: 800 } },
    base: { sizes: sizesOf(PRESETS.base), recipe: { lr: (512 * 4000) ** -0.5, warmup: 4000 } },
    big: { sizes: sizesOf(PRESETS.big), recipe: { lr: (1024 * 4000) ** -0.5, warmup: 4000 } },
  },
  schema,
  optionsOf({ vocab, dModel, heads, dFF, layers, norm, dropout }) {
    if (dModel % heads !== 0) throw new RangeError(`train: ${heads} heads do not divide dModel ${dModel}`);
    return {
      ...{ vocab, dModel, heads, dFF, encoderLayers: layers, decoderLayers: layers },
      ...{ dropout, attentionDropout: 0, activationDropout: 0 },
      ...{ activation: "relu", normFirst: norm === "pre", finalNorm: norm === "pre" },
    };
  },
  sizesOf,
  fewestWeights: ({ vocab, dModel, dFF, encoderLayers, decoderLayers }) =>
    dModel * (vocab + (encoderLayers + decoderLayers) * (dModel + dFF)),
  create: (options) => new TransformerModel(options),
};
