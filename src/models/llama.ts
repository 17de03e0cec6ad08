// Llama (Touvron et al., 2023) and Qwen2: a pre-norm decoder with RMSNorm, rotary positions, grouped queries and SwiGLU.
import { z } from "zod";
import type { Pass } from "../generate/replay.js";
import { unrecorded } from "../native/observers.js";
import {
  AddNorm,
  attend,
  type Embedding,
  GatedFeedForward,
  joinHeads,
  type Linear,
  Module,
  type RMSNorm,
  splitHeads,
  type WeightsWatcher,
} from "../nn/index.js";
import { rotary } from "../ops/index.js";
import { tensor } from "../tensor/create.js";
import { keep } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { absent, activation, common, only, parseConfig, planHead } from "./config.js";
import { probability, size } from "./kind.js";
import { Layer } from "./layer.js";
import { decoderOnly, type Family } from "./pretrained.js";
import type { Weights } from "./weights.js";

const positive = z.number().positive();
const scaling = z.enum(["default", "linear", "llama3"]).optional();
const rope = z.object({
  rope_type: scaling,
  type: scaling,
  rope_theta: positive.optional(),
  factor: positive.default(1),
  low_freq_factor: positive.default(1),
  high_freq_factor: positive.default(4),
  original_max_position_embeddings: size.optional(),
  partial_rotary_factor: only(1),
  full_attention: absent("every layer has the same rotary positions"),
  sliding_attention: absent("every layer has the same rotary positions"),
});

const schema = common.extend({
  vocab_size: size,
  hidden_size: size,
  intermediate_size: size,
  num_hidden_layers: size,
  num_attention_heads: size,
  num_key_value_heads: size.nullish(),
  head_dim: size.nullish(),
  hidden_act: activation("silu"),
  max_position_embeddings: size,
  rms_norm_eps: z.number().default(1e-6),
  rope_theta: positive.default(10000),
  rope_scaling: rope.nullish(),
  rope_parameters: rope.nullish(),
  original_max_position_embeddings: size.nullish(),
  pad_token_id: z.int().nullish(),
  is_causal: only(true),
  rope_interleaved: only(false),
  partial_rotary_factor: only(1),
  attention_bias: z.boolean().default(false),
  attention_dropout: probability.default(0),
  mlp_bias: z.boolean().default(false),
  use_sliding_window: z.boolean().default(false),
  sliding_window: size.nullable().default(4096),
  max_window_layers: z.int().default(28),
  layer_types: z.array(z.enum(["full_attention", "sliding_attention"])).nullish(),
});

type Config = z.infer<typeof schema>;

const headWidth = (config: Config): number =>
  config.head_dim ?? Math.floor(config.hidden_size / config.num_attention_heads);

/** How fast each pair of a head's columns turns. A longer context slows them: all alike, or in Llama 3 the slow ones. */
function frequenciesOf(config: Config): number[] {
  const own = config.rope_scaling ?? config.rope_parameters ?? rope.parse({});
  const [kind, width] = [own.rope_type ?? own.type, headWidth(config)];
  const context =
    config.original_max_position_embeddings ?? own.original_max_position_embeddings ?? config.max_position_embeddings;
  return Array.from({ length: width / 2 }, (_, i) => {
    const frequency = 1 / Math.fround((own.rope_theta ?? config.rope_theta) ** Math.fround((2 * i) / width));
    if (kind !== "llama3") return kind === "linear" ? frequency / own.factor : frequency;
    const turns = (context * frequency) / (2 * Math.PI);
    const kept = Math.min(1, Math.max(0, (turns - own.low_freq_factor) / (own.high_freq_factor - own.low_freq_factor)));
    return frequency * (kept + (1 - kept) / own.factor);
  });
}

class Attention extends Module {
  qkv: Linear;
  output: Linear;
  /** Of the queries, the keys and the values. */
  readonly heads: readonly number[];
  readonly window: number | undefined;
  dropout: number;
  onWeights: WeightsWatcher | undefined;

  constructor(config: Config, weights: Weights, layer: number) {
    super();
    const { hidden_size: width, num_attention_heads: heads, attention_bias: bias } = config;
    const [keyHeads, qwen] = [config.num_key_value_heads ?? heads, config.model_type === "qwen2"];
    this.heads = [heads, keyHeads, keyHeads];
    const [q_proj, k_proj, v_proj] = this.heads.map((count) => count * headWidth(config));
    this.qkv = weights.linear(width, { q_proj, k_proj, v_proj }, { bias: qwen || bias });
    this.output = weights.linear(q_proj, { o_proj: width }, { bias: !qwen && bias });
    const slides = config.layer_types
      ? config.layer_types[layer] === "sliding_attention"
      : layer >= config.max_window_layers;
    this.window = qwen && config.use_sliding_window && slides ? (config.sliding_window ?? undefined) : undefined;
    this.dropout = config.attention_dropout;
  }

  forward(x: Tensor, _itself: Tensor, { frequencies, ...pass }: Pass & { frequencies: Tensor }): Tensor {
    const { window, onWeights } = this;
    const dropout = this.training ? this.dropout : 0;
    const turn = (heads: Tensor): Tensor => rotary(heads, pass.layout.positions, { frequencies });
    const [q, k, v] = splitHeads(this.qkv.forward(x), this.heads);
    const y = attend(turn(q), turn(k), v, { ...pass, causal: true, window, dropout, onWeights });
    return this.output.forward(joinHeads(y));
  }
}

function layerOf(config: Config, weights: Weights, layer: number): Layer {
  const { hidden_size: width, intermediate_size: dFF, mlp_bias: bias } = config;
  const attention = new Attention(config, weights.under("self_attn"), layer);
  const feedForward = new GatedFeedForward({
    inner: weights.under("mlp").linear(width, { gate_proj: dFF, up_proj: dFF }, { bias }),
    outer: weights.under("mlp").linear(dFF, { down_proj: width }, { bias }),
    activation: config.hidden_act,
  });
  const addNorm = (name: string): AddNorm =>
    new AddNorm({ norm: weights.rmsNorm(name, width, config.rms_norm_eps), normFirst: true, dropout: 0 });
  return new Layer(attention, undefined, feedForward, ["input_layernorm", "post_attention_layernorm"].map(addNorm));
}

class Llama extends Module {
  embedding: Embedding;
  layers: Layer[];
  norm: RMSNorm;
  /** No buffer, which `to` would round: in bfloat16 a far position would be turned whole radians amiss. */
  #frequencies: Tensor;

  constructor(config: Config, weights: Weights) {
    super();
    this.embedding = weights.embedding("embed_tokens", config.vocab_size, config.hidden_size);
    this.layers = weights.layers("layers", config.num_hidden_layers, (own, i) => layerOf(config, own, i));
    this.norm = weights.rmsNorm("norm", config.hidden_size, config.rms_norm_eps);
    this.#frequencies = keep(tensor(frequenciesOf(config), { device: weights.device }));
  }

  forward(ids: Tensor, pass: Pass): Tensor {
    if (this.#frequencies.device !== ids.device)
      this.#frequencies = unrecorded(() => keep(this.#frequencies.to(ids.device)));
    let x = this.embedding.forward(ids);
    for (const layer of this.layers) x = layer.forward(x, pass, { frequencies: this.#frequencies });
    return this.norm.forward(x);
  }
}

/** `model_type` llama and qwen2. */
export const llama: Family = (given, weights, { labels } = {}) => {
  const config = parseConfig(schema, given);
  const plan = planHead(config, labels, ["none", "language", "sequence"]);
  return decoderOnly(weights, {
    ...plan,
    decoder: new Llama(config, weights.body("model")),
    tied: config.tie_word_embeddings ?? false,
    pad: config.pad_token_id,
    maxLength: config.max_position_embeddings,
  });
};
