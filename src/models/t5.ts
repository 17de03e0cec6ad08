// T5 (Raffel et al., 2020): the paper's two stacks, pre-norm with RMSNorm, with no biases and no positions. Instead, a
// learned number for each head and distance is added to the scores.
import { z } from "zod";
import type { Pass } from "../generate/replay.js";
import {
  AddNorm,
  attend,
  Dropout,
  type Embedding,
  FeedForward,
  GatedFeedForward,
  type HeadOptions,
  joinHeads,
  type Linear,
  Module,
  projectMemory,
  type RMSNorm,
  splitHeads,
  type WeightsWatcher,
} from "../nn/index.js";
import { tensor } from "../tensor/create.js";
import type { Tensor } from "../tensor/tensor.js";
import { activation, common, parseConfig, planHead } from "./config.js";
import { probability, size } from "./kind.js";
import { Layer } from "./layer.js";
import { type Family, PretrainedModel } from "./pretrained.js";
import type { Weights } from "./weights.js";

const schema = common.extend({
  vocab_size: size.default(32128),
  d_model: size.default(512),
  d_kv: size.default(64),
  d_ff: size.default(2048),
  num_layers: size.default(6),
  num_decoder_layers: size.nullish(),
  num_heads: size.default(8),
  relative_attention_num_buckets: z.int().min(4).default(32),
  relative_attention_max_distance: size.max(65_536).default(128),
  dropout_rate: probability.default(0.1),
  layer_norm_epsilon: z.number().default(1e-6),
  dense_act_fn: activation("relu"),
  is_gated_act: z.boolean(),
  scale_decoder_outputs: z.boolean().nullish(),
});

const ALIASES = {
  hidden_size: "d_model",
  num_attention_heads: "num_heads",
  num_hidden_layers: "num_layers",
  head_dim: "d_kv",
};

type Config = z.infer<typeof schema>;

/** `feed_forward_proj` is short for two settings, which a config may also give apart from it. */
function withBlock(given: Record<string, unknown>): object {
  const kind = String(given.feed_forward_proj ?? "relu");
  const dense_act_fn = given.dense_act_fn ?? (kind === "gated-gelu" ? "gelu_new" : kind.replace(/^gated-/, ""));
  return { ...given, dense_act_fn, is_gated_act: given.is_gated_act ?? kind.startsWith("gated-") };
}

const NO_BIAS = { bias: false };

/** The bucket of each distance from −reach to reach: its own when near, and then by its logarithm, taken in float32. */
function bucketsOf(config: Config, twoSided: boolean): number[] {
  const [reach, f] = [config.relative_attention_max_distance, Math.fround];
  const count = config.relative_attention_num_buckets >> (twoSided ? 1 : 0);
  const exact = count >> 1;
  return Array.from({ length: 2 * reach + 1 }, (_, i) => {
    const back = twoSided ? Math.abs(i - reach) : Math.max(0, i - reach);
    const far = exact + Math.floor(f(f(f(Math.log(f(back / exact))) / f(Math.log(reach / exact))) * (count - exact)));
    return (twoSided && i < reach ? count : 0) + (back < exact ? back : Math.min(far, count - 1));
  });
}

class Attention extends Module {
  /** Q, K and V; or in cross-attention Q alone, with K and V in `keysAndValues`. */
  qkv: Linear;
  keysAndValues: Linear | undefined;
  output: Linear;
  readonly heads: number;
  dropout: number;
  onWeights: WeightsWatcher | undefined;

  constructor(config: Config, weights: Weights, cross: boolean) {
    super();
    const [width, all] = [config.d_model, config.num_heads * config.d_kv];
    this.qkv = weights.linear(width, cross ? { q: all } : { q: all, k: all, v: all }, NO_BIAS);
    this.keysAndValues = cross ? weights.linear(width, { k: all, v: all }, NO_BIAS) : undefined;
    this.output = weights.linear(all, { o: width }, NO_BIAS);
    [this.heads, this.dropout] = [config.num_heads, config.dropout_rate];
  }

  forward(x: Tensor, memory: Tensor, options: HeadOptions): Tensor {
    const { heads, keysAndValues, onWeights } = this;
    const [q, ...own] = splitHeads(this.qkv.forward(x), keysAndValues ? [heads] : [heads, heads, heads]);
    const [k, v] = keysAndValues
      ? projectMemory(memory, options, () => splitHeads(keysAndValues.forward(memory), [heads, heads]))
      : own;
    const y = attend(q, k, v, { ...options, scale: 1, dropout: this.training ? this.dropout : 0, onWeights });
    return this.output.forward(joinHeads(y));
  }
}

function layerOf(config: Config, weights: Weights, decodes: boolean): Layer {
  const { d_model: width, d_ff: dFF, dropout_rate: dropout, layer_norm_epsilon: eps, is_gated_act: gated } = config;
  const dense = weights.under(`layer.${decodes ? 2 : 1}.DenseReluDense`);
  return new Layer(
    new Attention(config, weights.under("layer.0.SelfAttention"), false),
    decodes ? new Attention(config, weights.under("layer.1.EncDecAttention"), true) : undefined,
    new (gated ? GatedFeedForward : FeedForward)({
      inner: dense.linear(width, gated ? { wi_0: dFF, wi_1: dFF } : { wi: dFF }, NO_BIAS),
      outer: dense.linear(dFF, { wo: width }, NO_BIAS),
      activation: config.dense_act_fn,
      dropout,
    }),
    weights.layers(
      "layer",
      decodes ? 3 : 2,
      (own) => new AddNorm({ norm: own.rmsNorm("layer_norm", width, eps), normFirst: true, dropout }),
    ),
  );
}

class Stack extends Module {
  /** A row for each bucket, which all the layers share. */
  distances: Embedding;
  buckets: Tensor;
  dropout: Dropout;
  layers: Layer[];
  norm: RMSNorm;

  constructor(
    config: Config,
    weights: Weights,
    public embedding: Embedding,
    readonly decodes: boolean,
    readonly scale = 1,
  ) {
    super();
    const name = "block.0.layer.0.SelfAttention.relative_attention_bias";
    this.distances = weights.embedding(name, config.relative_attention_num_buckets, config.num_heads);
    this.buckets = tensor(bucketsOf(config, !decodes), { dtype: "int32", device: weights.device });
    this.dropout = new Dropout(config.dropout_rate);
    const count = (decodes && config.num_decoder_layers) || config.num_layers;
    this.layers = weights.layers("block", count, (own) => layerOf(config, own, decodes));
    this.norm = weights.rmsNorm("final_layer_norm", config.d_model, config.layer_norm_epsilon);
  }

  forward(ids: Tensor, pass: Pass): Tensor {
    const bias = this.distances.forward(this.buckets).transpose();
    let x = this.dropout.forward(this.embedding.forward(ids));
    for (const layer of this.layers) x = layer.forward(x, pass, { bias, causal: this.decodes });
    x = this.dropout.forward(this.norm.forward(x));
    return this.scale === 1 ? x : x.mul(this.scale);
  }
}

/** `model_type` t5. */
export const t5: Family = (given, weights, { labels } = {}) => {
  const config = parseConfig(schema, withBlock(given as Record<string, unknown>), ALIASES);
  const plan = planHead(config, labels, ["none", "language"]);
  const [tied, writes] = [config.tie_word_embeddings ?? true, plan.head === "language"];
  const embedding = weights.embedding(
    ["shared", "encoder.embed_tokens", "decoder.embed_tokens"],
    config.vocab_size,
    config.d_model,
  );
  const scale = writes && (config.scale_decoder_outputs ?? tied) ? config.d_model ** -0.5 : 1;
  const encoderOnly = config.architectures?.[0] === "T5EncoderModel";
  return new PretrainedModel(weights, {
    ...plan,
    encoder: new Stack(config, weights.under("encoder"), embedding, false),
    decoder: encoderOnly ? undefined : new Stack(config, weights.under("decoder"), embedding, true, scale),
    output: writes ? weights.output("lm_head", embedding, tied) : undefined,
    vocab: config.vocab_size,
    maxLength: Infinity,
  });
};
