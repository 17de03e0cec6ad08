// The paper's whole model: token ids in, scores for the next token out.

import { z } from "zod";
import { refuseExtra } from "../checks/options.js";
import { classesIn, type Decoder, DecodingState } from "../generate/replay.js";
import { SequenceLayout, SinusoidalPositions, Transformer, type TransformerOptions } from "../nn/index.js";
import { ACTIVATIONS } from "../ops/activation.js";
import type { Indices } from "../ops/index.js";
import type { Tensor } from "../tensor/tensor.js";
import { type ModelKind, probability, type Sizes, size } from "./kind.js";
import { type AttentionLayers, type PackedPairs, TranslationModel } from "./model.js";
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

/** The Transformer for translation. */
export class TransformerModel extends TranslationModel<PackedPairs | TensorPairs> {
  positions: SinusoidalPositions;
  transformer: Transformer;
  readonly #steps: Decoder;

  constructor({ vocab, dModel = 512, dropout = 0.1, ...options }: TransformerModelOptions) {
    refuseExtra("TransformerModel", arguments, 1);
    super({ vocab, dModel, dropout });
    this.positions = new SinusoidalPositions(dModel);
    this.transformer = new Transformer({ ...options, dModel, dropout });
    this.#steps = {
      model: this,
      classes: classesIn(this),
      encode: (ids, layout) => this.transformer.encoder.forward(this.#input(ids, layout), { layout }),
      hidden: (ids, { memory, ...pass }) =>
        this.transformer.decoder.forward(this.#input(ids, pass.layout), memory as Tensor, pass),
      logits: (y) => this.logits.forward(y),
    };
  }

  attentionLayers(): AttentionLayers {
    return attentionLayersOf(this.transformer);
  }

  #input(ids: Tensor, layout: SequenceLayout): Tensor {
    return this.dropout.forward(
      this.positions.forward(this.embedding.forward(ids).mul(Math.sqrt(this.dModel)), { layout }),
    );
  }

  /** Teacher forcing: the decoder reads the true translation, and predicts every next token at once. */
  protected teach(batch: PackedPairs | TensorPairs): Tensor {
    const { source, sourceOffsets, target, targetOffsets, maxLength } = batch;
    const { sourcePositions, targetPositions } = batch as Partial<TensorPairs>;
    const [from, to] = [this.ids(source), this.ids(target)];
    const sourceLayout = SequenceLayout.of(from, { offsets: sourceOffsets, positions: sourcePositions, maxLength });
    const targetLayout = SequenceLayout.of(to, { offsets: targetOffsets, positions: targetPositions, maxLength });
    return this.transformer.forward(this.#input(from, sourceLayout), this.#input(to, targetLayout), {
      sourceLayout,
      targetLayout,
    });
  }

  /** Encodes the sources. This and the methods below are what heed/generate asks of a model. */
  start(sources: readonly ArrayLike<number>[]): DecodingState {
    return DecodingState.start(this.#steps, this.embedding.device, sources);
  }

  /** Reads some tokens for each row in one pass, and gives the logits of the next, [rows, vocab]. */
  prefill(state: DecodingState, prompts: readonly ArrayLike<number>[]): Tensor {
    return state.prefill(prompts);
  }

  /** The same for one token. */
  step(state: DecodingState, tokens: Indices): Tensor {
    return state.step(tokens);
  }

  /** Makes row i continue from what was row `parents[i]`. */
  reorder(state: DecodingState, parents: Indices): void {
    state.reorder(parents);
  }

  /** Frees a state. */
  finish(state: DecodingState): void {
    state.dispose();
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
