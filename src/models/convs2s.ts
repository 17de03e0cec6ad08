// The convolutional sequence-to-sequence model: gated convolutions, learned positions, and attention in each decoder layer.
import { z } from "zod";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { CachedMemory, type Memory, type Pass } from "../generate/replay.js";
import {
  attend,
  Conv1d,
  type ConvolveOptions,
  joinHeads,
  LearnedPositions,
  type Linear,
  Module,
  type PositionOptions,
  projectMemory,
  SequenceLayout,
  splitHeads,
  type WeightsWatcher,
} from "../nn/index.js";
import { uniform } from "../nn/init.js";
import { xavierLinear } from "../nn/linear.js";
import { checkSizes } from "../nn/options.js";
import { concat, type Indices } from "../ops/index.js";
import { pack } from "../ops/packing.js";
import { zeros } from "../tensor/create.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { type ModelKind, probability, size } from "./kind.js";
import { type AttentionLayers, type PackedPairs, replacing, TranslationModel, type Watchable } from "./model.js";

/** The sizes of a `ConvS2SModel`. */
export interface ConvS2SModelOptions {
  /** The number of token ids, which both languages share. */
  vocab: number;
  /** The width of the embeddings, and of attention. Default 128. */
  dModel?: number;
  /** The channels of the convolutions. Default 144. */
  hidden?: number;
  /** In the encoder, and in the decoder. Default 4. */
  layers?: number;
  /** Default 3. */
  kernelSize?: number;
  /** Default 0.1. */
  dropout?: number;
  /** The most tokens in a sentence before its end token: a position is learned for each. Default 256. */
  maxLength?: number;
}

/** Where the decoding of a batch has got to. */
export interface ConvS2SState {
  position: number;
  /** For each layer, the last inputs of its convolution: [rows, kernelSize − 1, hidden]. */
  before: Tensor[];
  encoded: CachedMemory;
}

const NAME = "ConvS2SModel";

/** A sum with the variance of its terms. */
const join = (a: Tensor, b: Tensor): Tensor => a.add(b).mul(Math.SQRT1_2);

/** A convolution to twice the channels, then a gated linear unit: one half times the sigmoid of the other. */
class GatedConv extends Conv1d {
  constructor(hidden: number, kernelSize: number, padding: "same" | "causal") {
    super(hidden, 2 * hidden, kernelSize, { padding });
    // The gate passes about a quarter of the variance, so the weights start with four times the usual.
    spread(this.weight, 4 / (hidden * kernelSize));
  }

  override forward(x: Tensor, options?: ConvolveOptions): Tensor {
    const [value, gate] = super.forward(x, options).split(this.weight.shape[1], -1);
    return value.mul(gate.sigmoid());
  }
}

/** Fills a weight uniformly, with this variance. */
function spread(weight: Tensor, variance: number): void {
  uniform(weight, { low: -Math.sqrt(3 * variance), high: Math.sqrt(3 * variance) });
}

/** Positions, a projection to the channels, some layers, and a projection back. */
interface Stack<Layer> {
  positions: LearnedPositions;
  input: Linear;
  layers: Layer[];
  output: Linear;
}

class DecoderLayer extends Module implements Watchable {
  conv: GatedConv;
  query: Linear;
  context: Linear;
  onWeights: WeightsWatcher | undefined;

  constructor(dModel: number, hidden: number, kernelSize: number) {
    super();
    this.conv = new GatedConv(hidden, kernelSize, "causal");
    this.query = xavierLinear(hidden, dModel);
    this.context = xavierLinear(dModel, hidden);
  }

  /** The query is the convolution's output with the embedding of the token that has just been read. */
  forward(x: Tensor, embedded: Tensor, { memory, before, ...options }: Pass & { before?: Tensor }): Tensor {
    const h = this.conv.forward(x, { layout: options.layout, before });
    const [q] = splitHeads(join(this.query.forward(h), embedded), [1]);
    const [k, v] = projectMemory(memory as Tensor, options, () => splitHeads(memory as Tensor, [1, 1]));
    return join(h, this.context.forward(joinHeads(attend(q, k, v, { ...options, onWeights: this.onWeights }))));
  }
}

/** Gehring et al.'s ConvS2S, without its weight normalisation, and with dot products scaled as in the Transformer. */
export class ConvS2SModel extends TranslationModel {
  encoder: Stack<GatedConv>;
  decoder: Stack<DecoderLayer>;
  override readonly maxLength: number;

  constructor(options: ConvS2SModelOptions) {
    refuseExtra("ConvS2SModel", arguments, 1);
    checkOptions(NAME, options, ["vocab", "dModel", "hidden", "layers", "kernelSize", "dropout", "maxLength"]);
    const { vocab, dModel = 128, hidden = 144, layers = 4, kernelSize = 3, dropout = 0.1, maxLength = 256 } = options;
    checkSizes(NAME, { hidden, layers, kernelSize, maxLength });
    super({ vocab, dModel, dropout });
    this.maxLength = maxLength;
    const stack = <Layer>(layer: () => Layer): Stack<Layer> => {
      const positions = new LearnedPositions(maxLength + 1, dModel);
      spread(positions.weight, 1 / dModel); // as large as the embeddings
      const all = Array.from({ length: layers }, layer);
      return { positions, input: xavierLinear(dModel, hidden), layers: all, output: xavierLinear(hidden, dModel) };
    };
    this.encoder = stack(() => new GatedConv(hidden, kernelSize, "same"));
    this.decoder = stack(() => new DecoderLayer(dModel, hidden, kernelSize));
  }

  attentionLayers(): AttentionLayers {
    return { cross: this.decoder.layers };
  }

  #embed({ positions }: Stack<unknown>, ids: Tensor, where: PositionOptions): Tensor {
    return this.dropout.forward(positions.forward(this.embedding.forward(ids), where).mul(Math.sqrt(this.dModel / 2)));
  }

  /** Keys and values side by side. The keys are the encoder's output, and the values have its input added. */
  #encode(source: Indices, offsets: Indices): Memory {
    const embedded = this.#embed(this.encoder, this.ids(source), { offsets });
    let x = this.encoder.input.forward(embedded);
    for (const conv of this.encoder.layers) x = join(x, conv.forward(this.dropout.forward(x), { offsets }));
    const keys = this.encoder.output.forward(x);
    return { memory: concat([keys, join(keys, embedded)], 1), memoryLayout: SequenceLayout.of(keys, { offsets }) };
  }

  #decode(embedded: Tensor, apply: (layer: DecoderLayer, x: Tensor, i: number) => Tensor): Tensor {
    let x = this.decoder.input.forward(embedded);
    for (const [i, layer] of this.decoder.layers.entries()) x = join(x, apply(layer, this.dropout.forward(x), i));
    return this.dropout.forward(this.decoder.output.forward(x));
  }

  protected teach({ source, sourceOffsets, target, targetOffsets: offsets }: PackedPairs): Tensor {
    const memory = this.#encode(source, sourceOffsets);
    const embedded = this.#embed(this.decoder, this.ids(target), { offsets });
    const pass = { layout: SequenceLayout.of(embedded, { offsets }), ...memory };
    return this.#decode(embedded, (layer, x) => layer.forward(x, embedded, pass));
  }

  /** Encodes the sources. This and the methods below are what heed/generate asks of a model. */
  start(sources: readonly ArrayLike<number>[]): ConvS2SState {
    const { ids, offsets } = pack(sources);
    const encoded = scope(() => new CachedMemory(this.#encode(ids, offsets)));
    const { dtype, device } = encoded.memory as Tensor;
    const before = this.decoder.layers.map(({ conv }) =>
      zeros([sources.length, conv.padding[0], conv.weight.shape[1]], { dtype, device }),
    );
    return { position: 0, before, encoded };
  }

  /** Reads one more token for each row, and gives the logits of the next, [rows, vocab]. */
  step(state: ConvS2SState, tokens: Indices): Tensor {
    return scope(() => {
      const embedded = this.#embed(this.decoder, this.ids(tokens).unsqueeze(1), { start: state.position });
      const pass = { layout: SequenceLayout.of(embedded), ...state.encoded };
      const inputs: Tensor[] = [];
      const y = pass.cache.pass(() =>
        this.#decode(embedded, (layer, x, i) => {
          inputs.push(x);
          return layer.forward(x, embedded, { ...pass, before: state.before[i] });
        }),
      );
      state.before = state.before.map((before, i) => replacing(before, concat([before, inputs[i]], 1).slice(1, 1)));
      state.position++;
      return this.logits.forward(y.squeeze(1));
    });
  }

  /** Makes row i continue from what was row `parents[i]`. */
  reorder(state: ConvS2SState, parents: Indices): void {
    state.encoded.reorder(parents);
    scope(() => {
      state.before = state.before.map((x) => replacing(x, x.embedding(this.ids(parents))));
    });
  }

  /** Frees a state. */
  finish(state: ConvS2SState): void {
    for (const x of [...state.before, state.encoded]) x.dispose();
  }
}

const schema = z.strictObject({
  vocab: size,
  dModel: size,
  hidden: size,
  layers: size,
  kernelSize: size,
  dropout: probability,
  maxLength: size,
});

const LARGE = { lr: 1e-3, warmup: 4000, clipNorm: 1 };

/** `--model convs2s`. */
export const convs2s: ModelKind<z.infer<typeof schema>> = {
  presets: {
    tiny: {
      sizes: { dModel: 128, hidden: 144, layers: 4, dropout: 0.1 },
      recipe: { lr: 6e-3, warmup: 400, clipNorm: 1 },
    },
    base: { sizes: { dModel: 512, hidden: 512, layers: 12, dropout: 0.1 }, recipe: LARGE },
    big: { sizes: { dModel: 1024, hidden: 1024, layers: 12, dropout: 0.2 }, recipe: LARGE },
  },
  schema,
  optionsOf({ vocab, dModel, hidden, layers, dropout, maxLength }) {
    return { vocab, dModel, hidden, layers, kernelSize: 3, dropout, maxLength };
  },
  sizesOf: ({ dModel, hidden, layers, dropout }) => ({ dModel, hidden, layers, dropout }),
  fewestWeights: ({ vocab, dModel, hidden, layers, kernelSize, maxLength }) =>
    dModel * (vocab + maxLength) + layers * hidden * (kernelSize * hidden + dModel),
  create: (options) => new ConvS2SModel(options),
};
