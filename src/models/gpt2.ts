// GPT-2 (Radford et al., 2019): the paper's decoder without cross-attention, pre-norm, with learned positions.
import { z } from "zod";
import type { Pass } from "../generate/replay.js";
import {
  AddNorm,
  attend,
  Dropout,
  type Embedding,
  FeedForward,
  joinHeads,
  type LayerNorm,
  type Linear,
  Module,
  splitHeads,
  type WeightsWatcher,
} from "../nn/index.js";
import type { Tensor } from "../tensor/tensor.js";
import { activation, common, only, parseConfig, planHead } from "./config.js";
import { probability, size } from "./kind.js";
import { Layer } from "./layer.js";
import { decoderOnly, type Family } from "./pretrained.js";
import type { Weights } from "./weights.js";

const schema = common.extend({
  vocab_size: size.default(50257),
  n_positions: size.default(1024),
  n_embd: size.default(768),
  n_layer: size.default(12),
  n_head: size.default(12),
  n_inner: size.nullish(),
  activation_function: activation("gelu_new"),
  resid_pdrop: probability.default(0.1),
  embd_pdrop: probability.default(0.1),
  attn_pdrop: probability.default(0.1),
  layer_norm_epsilon: z.number().default(1e-5),
  scale_attn_weights: z.boolean().default(true),
  scale_attn_by_inverse_layer_idx: z.boolean().default(false),
  pad_token_id: z.int().nullish(),
  add_cross_attention: only(false),
  is_causal: only(true),
});

const ALIASES = {
  hidden_size: "n_embd",
  max_position_embeddings: "n_positions",
  num_attention_heads: "n_head",
  num_hidden_layers: "n_layer",
};

type Config = z.infer<typeof schema>;

/** Its matrices are stored as [inputs, outputs]. */
const STORED = { transposed: true };

class Attention extends Module {
  qkv: Linear;
  output: Linear;
  readonly heads: number;
  readonly scale: number;
  dropout: number;
  onWeights: WeightsWatcher | undefined;

  constructor(config: Config, weights: Weights, layer: number) {
    super();
    const width = config.n_embd;
    this.qkv = weights.linear(width, { c_attn: 3 * width }, STORED);
    this.output = weights.linear(width, { c_proj: width }, STORED);
    this.heads = config.n_head;
    this.scale = config.scale_attn_weights ? (width / this.heads) ** -0.5 : 1;
    if (config.scale_attn_by_inverse_layer_idx) this.scale /= layer + 1;
    this.dropout = config.attn_pdrop;
  }

  forward(x: Tensor, _itself: Tensor, pass: Pass): Tensor {
    const { heads, scale, dropout, onWeights } = this;
    const [q, k, v] = splitHeads(this.qkv.forward(x), [heads, heads, heads]);
    const y = attend(q, k, v, { ...pass, causal: true, scale, dropout: this.training ? dropout : 0, onWeights });
    return this.output.forward(joinHeads(y));
  }
}

function layerOf(config: Config, weights: Weights, layer: number): Layer {
  const { n_embd: width, layer_norm_epsilon: eps, resid_pdrop: dropout } = config;
  const dFF = config.n_inner ?? 4 * width;
  const attention = new Attention(config, weights.under("attn"), layer);
  const feedForward = new FeedForward({
    inner: weights.linear(width, { "mlp.c_fc": dFF }, STORED),
    outer: weights.linear(dFF, { "mlp.c_proj": width }, STORED),
    activation: config.activation_function,
  });
  const addNorm = (name: string): AddNorm =>
    new AddNorm({ norm: weights.layerNorm(name, width, eps), normFirst: true, dropout });
  return new Layer(attention, undefined, feedForward, ["ln_1", "ln_2"].map(addNorm));
}

class Gpt2 extends Module {
  embedding: Embedding;
  positions: Embedding;
  dropout: Dropout;
  layers: Layer[];
  norm: LayerNorm;

  constructor(config: Config, weights: Weights) {
    super();
    this.embedding = weights.embedding("wte", config.vocab_size, config.n_embd);
    this.positions = weights.embedding("wpe", config.n_positions, config.n_embd);
    this.dropout = new Dropout(config.embd_pdrop);
    this.layers = weights.layers("h", config.n_layer, (own, i) => layerOf(config, own, i));
    this.norm = weights.layerNorm("ln_f", config.n_embd, config.layer_norm_epsilon);
  }

  forward(ids: Tensor, pass: Pass): Tensor {
    let x = this.dropout.forward(this.embedding.forward(ids).add(this.positions.forward(pass.layout.positions)));
    for (const layer of this.layers) x = layer.forward(x, pass);
    return this.norm.forward(x);
  }
}

/** `model_type` gpt2. */
export const gpt2: Family = (given, weights, { labels } = {}) => {
  const config = parseConfig(schema, given, ALIASES);
  const plan = planHead(config, labels, ["none", "language", "sequence"]);
  // In int8 its output layer alone would raise perplexity by a tenth.
  return decoderOnly(weights.exact(), {
    ...plan,
    decoder: new Gpt2(config, weights.body("transformer")),
    tied: config.tie_word_embeddings ?? true,
    pad: config.pad_token_id,
    maxLength: config.n_positions,
  });
};
