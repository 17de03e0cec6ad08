// Figure 1 of the paper: the encoder and decoder layers, their stacks, and the two together.

import { checkOptions, refuseExtra } from "../checks/options.js";
import type { Activation, Indices } from "../ops/index.js";
import { scope } from "../tensor/scope.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";
import { AddNorm } from "./add-norm.js";
import { MultiHeadAttention } from "./attention.js";
import { LayerNorm } from "./basic.js";
import type { KeyValueCache } from "./cache.js";
import { FeedForward } from "./feed-forward.js";
import { xavier } from "./init.js";
import { type LayoutOptions, layoutOf, type SequenceLayout } from "./layout.js";
import { Module } from "./module.js";
import { checkSizes, PART_OPTIONS, STACK_OPTIONS, TRANSFORMER_OPTIONS } from "./options.js";

/** The defaults are the paper's base model. */
export interface LayerOptions {
  /** Default 512. */
  dModel?: number;
  /** Default 8. */
  heads?: number;
  /** Default 2048. */
  dFF?: number;
  /** On each sublayer's output. Default 0.1. */
  dropout?: number;
  /** On the attention weights. Default 0. */
  attentionDropout?: number;
  /** Inside the feed-forward block. Default 0. */
  activationDropout?: number;
  /** Default "relu". */
  activation?: Activation;
  /** Pre-norm. Default false. */
  normFirst?: boolean;
  /** Of the layer norms. Default 1e-5. */
  eps?: number;
  /** Whether the linear layers and the norms have biases. Default true. */
  bias?: boolean;
}

/** The options of an encoder or a decoder. */
export interface StackOptions extends LayerOptions {
  /** Default 6. */
  layers?: number;
  /** A layer norm after the last layer. By default, there is one with `normFirst`. */
  finalNorm?: boolean;
}

/** The options of a `Transformer`. The defaults are the paper's base model. */
export interface TransformerOptions extends Omit<StackOptions, "layers"> {
  /** Default 6. */
  encoderLayers?: number;
  /** Default 6. */
  decoderLayers?: number;
}

/** How a batch is laid out: padded, [batch, length, dModel], or with `offsets` packed, [tokens, dModel]. */
export interface EncodeOptions extends LayoutOptions {
  mask?: Tensor;
  /** By default, false in an encoder and true in a decoder. */
  causal?: boolean;
  cache?: KeyValueCache;
}

/** The same, with the layout of the encoder's output. */
export interface DecodeOptions extends EncodeOptions {
  memoryLengths?: Indices;
  memoryOffsets?: Indices;
  maxMemoryLength?: number;
  /** In place of those three. */
  memoryLayout?: SequenceLayout;
  memoryMask?: Tensor;
}

const ENCODE_KEYS = ["lengths", "offsets", "maxLength", "layout", "mask", "causal", "cache"];
const DECODE_KEYS = [...ENCODE_KEYS, "memoryLengths", "memoryOffsets", "maxMemoryLength", "memoryLayout", "memoryMask"];
const SEQUENCE_KEYS = [
  "sourceLengths",
  "sourceOffsets",
  "targetOffsets",
  "maxSourceLength",
  "maxTargetLength",
  "sourceLayout",
  "targetLayout",
];

/** The options with their lengths and offsets as a layout, which then serves every layer. */
function encoding(who: string, x: Tensor, options: EncodeOptions, keys = ENCODE_KEYS): EncodeOptions {
  const { mask, causal, cache } = checkOptions(who, options, keys);
  return { layout: layoutOf(who, x, options, x?.shape?.at(-1)), mask, causal, cache };
}

function decoding(who: string, x: Tensor, memory: Tensor, options: DecodeOptions): DecodeOptions {
  checkTensor(`${who}: memory`, memory);
  const own = encoding(who, x, options, DECODE_KEYS);
  const { memoryLengths: lengths, memoryOffsets: offsets, maxMemoryLength: maxLength, memoryMask, cache } = options;
  if (!options.memoryLayout && own.layout?.packed !== Boolean(offsets))
    throw new Error(`${who}: the input and the memory must both be packed, each with its offsets, or both be padded`);
  const memoryLayout = layoutOf(`${who}: memory`, memory, {
    lengths,
    offsets,
    maxLength,
    cache,
    layout: options.memoryLayout,
  });
  return { ...own, memoryLayout, memoryMask };
}

/** Self-attention, then the feed-forward block. */
export class TransformerEncoderLayer extends Module {
  selfAttention: MultiHeadAttention;
  feedForward: FeedForward;
  addNorm1: AddNorm;
  addNorm2: AddNorm;

  constructor(options: LayerOptions = {}) {
    refuseExtra("TransformerEncoderLayer", arguments, 1);
    super();
    checkOptions("TransformerEncoderLayer", options, PART_OPTIONS);
    this.selfAttention = new MultiHeadAttention({ ...options, dropout: options.attentionDropout });
    this.feedForward = new FeedForward({ ...options, dropout: options.activationDropout });
    this.addNorm1 = new AddNorm(options);
    this.addNorm2 = new AddNorm(options);
  }

  forward(x: Tensor, given: EncodeOptions = {}): Tensor {
    refuseExtra("TransformerEncoderLayer.forward", arguments, 2);
    const options = encoding("TransformerEncoderLayer", x, given);
    x = this.addNorm1.forward(x, (h) => this.selfAttention.forward(h, h, options));
    return this.addNorm2.forward(x, (h) => this.feedForward.forward(h));
  }
}

/** Masked self-attention, attention to the encoder's output, then the feed-forward block. */
export class TransformerDecoderLayer extends Module {
  selfAttention: MultiHeadAttention;
  crossAttention: MultiHeadAttention;
  feedForward: FeedForward;
  addNorm1: AddNorm;
  addNorm2: AddNorm;
  addNorm3: AddNorm;

  constructor(options: LayerOptions = {}) {
    refuseExtra("TransformerDecoderLayer", arguments, 1);
    super();
    checkOptions("TransformerDecoderLayer", options, PART_OPTIONS);
    this.selfAttention = new MultiHeadAttention({ ...options, dropout: options.attentionDropout });
    this.crossAttention = new MultiHeadAttention({ ...options, dropout: options.attentionDropout });
    this.feedForward = new FeedForward({ ...options, dropout: options.activationDropout });
    this.addNorm1 = new AddNorm(options);
    this.addNorm2 = new AddNorm(options);
    this.addNorm3 = new AddNorm(options);
    // Here the queries and the keys with their values are two products, so each starts as a layer of its own.
    const { qkv, dModel } = this.crossAttention;
    scope(() => {
      for (const weight of qkv.weight.detach().split([dModel, 2 * dModel])) xavier(weight);
    });
  }

  forward(x: Tensor, memory: Tensor, options: DecodeOptions = {}): Tensor {
    refuseExtra("TransformerDecoderLayer.forward", arguments, 3);
    const {
      layout,
      memoryLayout,
      causal = true,
      mask,
      memoryMask,
      cache,
    } = decoding("TransformerDecoderLayer", x, memory, options);
    const [toItself, toMemory] = [
      { layout, causal, mask, cache },
      { layout, memoryLayout, mask: memoryMask, cache },
    ];
    x = this.addNorm1.forward(x, (h) => this.selfAttention.forward(h, h, toItself));
    x = this.addNorm2.forward(x, (h) => this.crossAttention.forward(h, memory, toMemory));
    return this.addNorm3.forward(x, (h) => this.feedForward.forward(h));
  }
}

function finalNormOf({
  dModel = 512,
  normFirst,
  finalNorm = normFirst,
  eps,
  bias,
}: StackOptions): LayerNorm | undefined {
  return finalNorm ? new LayerNorm(dModel, { eps, bias }) : undefined;
}

/** A stack of encoder layers. With `causal` and a cache, it is also a language model's body. */
export class TransformerEncoder extends Module {
  layers: TransformerEncoderLayer[];
  norm: LayerNorm | undefined;

  constructor(options: StackOptions = {}) {
    refuseExtra("TransformerEncoder", arguments, 1);
    super();
    const { layers = 6 } = checkOptions("TransformerEncoder", options, STACK_OPTIONS);
    checkSizes("TransformerEncoder", { layers });
    this.layers = Array.from({ length: layers }, () => new TransformerEncoderLayer(options));
    this.norm = finalNormOf(options);
  }

  forward(x: Tensor, given: EncodeOptions = {}): Tensor {
    refuseExtra("TransformerEncoder.forward", arguments, 2);
    const options = encoding("TransformerEncoder", x, given);
    for (const layer of this.layers) x = layer.forward(x, options);
    return this.norm?.forward(x) ?? x;
  }
}

/** A stack of decoder layers. */
export class TransformerDecoder extends Module {
  layers: TransformerDecoderLayer[];
  norm: LayerNorm | undefined;

  constructor(options: StackOptions = {}) {
    refuseExtra("TransformerDecoder", arguments, 1);
    super();
    const { layers = 6 } = checkOptions("TransformerDecoder", options, STACK_OPTIONS);
    checkSizes("TransformerDecoder", { layers });
    this.layers = Array.from({ length: layers }, () => new TransformerDecoderLayer(options));
    this.norm = finalNormOf(options);
  }

  forward(x: Tensor, memory: Tensor, given: DecodeOptions = {}): Tensor {
    refuseExtra("TransformerDecoder.forward", arguments, 3);
    const options = decoding("TransformerDecoder", x, memory, given);
    for (const layer of this.layers) x = layer.forward(x, memory, options);
    return this.norm?.forward(x) ?? x;
  }
}

/** Padded input needs only the source's lengths, since no real target position can see the padding after it. */
export interface SequenceOptions {
  sourceLengths?: Indices;
  sourceOffsets?: Indices;
  targetOffsets?: Indices;
  maxSourceLength?: number;
  maxTargetLength?: number;
  /** In place of those. */
  sourceLayout?: SequenceLayout;
  targetLayout?: SequenceLayout;
}

/** An encoder and a causal decoder, from vectors to vectors. */
export class Transformer extends Module {
  encoder: TransformerEncoder;
  decoder: TransformerDecoder;

  constructor(given: TransformerOptions = {}) {
    refuseExtra("Transformer", arguments, 1);
    super();
    const { encoderLayers, decoderLayers, ...options } = checkOptions("Transformer", given, TRANSFORMER_OPTIONS);
    this.encoder = new TransformerEncoder({ ...options, layers: encoderLayers });
    this.decoder = new TransformerDecoder({ ...options, layers: decoderLayers });
  }

  forward(source: Tensor, target: Tensor, options: SequenceOptions = {}): Tensor {
    refuseExtra("Transformer.forward", arguments, 3);
    checkOptions("Transformer", options, SEQUENCE_KEYS);
    const { sourceLengths, sourceOffsets, targetOffsets, maxSourceLength, maxTargetLength } = options;
    const memoryLayout = layoutOf("Transformer", source, {
      lengths: sourceLengths,
      offsets: sourceOffsets,
      maxLength: maxSourceLength,
      layout: options.sourceLayout,
    });
    const memory = this.encoder.forward(source, { layout: memoryLayout });
    return this.decoder.forward(target, memory, {
      offsets: targetOffsets,
      maxLength: maxTargetLength,
      layout: options.targetLayout,
      memoryLayout,
    });
  }
}
