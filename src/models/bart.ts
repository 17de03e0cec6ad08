// Marian (Junczys-Dowmunt et al., 2018), which is the paper's model, and BART (Lewis et al., 2020), which learns its
// positions and normalises its embeddings.
import { z } from "zod";
import type { Pass } from "../generate/replay.js";
import {
  AddNorm,
  Dropout,
  type Embedding,
  FeedForward,
  type LayerNorm,
  Module,
  MultiHeadAttention,
  Sequential,
  SinusoidalPositions,
} from "../nn/index.js";
import { tanh } from "../ops/index.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { activation, common, type HeadPlan, only, parseConfig, planHead } from "./config.js";
import { probability, size } from "./kind.js";
import { Layer } from "./layer.js";
import { type Family, PretrainedModel } from "./pretrained.js";
import type { Weights } from "./weights.js";

const schema = common.extend({
  vocab_size: size,
  decoder_vocab_size: size.nullish(),
  max_position_embeddings: size.default(1024),
  d_model: size.default(1024),
  encoder_layers: size.default(12),
  decoder_layers: size.default(12),
  encoder_ffn_dim: size.default(4096),
  decoder_ffn_dim: size.default(4096),
  encoder_attention_heads: size.default(16),
  decoder_attention_heads: size.default(16),
  activation_function: activation("gelu"),
  dropout: probability.default(0.1),
  attention_dropout: probability.default(0),
  activation_dropout: probability.default(0),
  classifier_dropout: probability.default(0),
  scale_embedding: z.boolean().default(false),
  share_encoder_decoder_embeddings: z.boolean().default(true),
  decoder_start_token_id: z.int().nullish(),
  eos_token_id: z.union([z.int(), z.array(z.int())]).nullish(),
  num_labels: common.shape.num_labels.default(3),
  encoder_layerdrop: only(0),
  decoder_layerdrop: only(0),
  normalize_before: only(false),
  add_final_layer_norm: only(false),
  is_encoder_decoder: only(true),
});

const ALIASES = {
  hidden_size: "d_model",
  num_attention_heads: "encoder_attention_heads",
  num_hidden_layers: "encoder_layers",
};

type Config = z.infer<typeof schema>;
type Side = "encoder" | "decoder";

const EPS = 1e-5;
/** BART's table of positions begins with this many rows that it never uses. */
const UNUSED_POSITIONS = 2;

function layerOf(config: Config, weights: Weights, side: Side): Layer {
  const [dModel, dFF, decodes] = [config.d_model, config[`${side}_ffn_dim`], side === "decoder"];
  const attention = (own: Weights): MultiHeadAttention =>
    new MultiHeadAttention({
      dModel,
      heads: config[`${side}_attention_heads`],
      dropout: config.attention_dropout,
      qkv: own.linear(dModel, { q_proj: dModel, k_proj: dModel, v_proj: dModel }),
      output: own.linear(dModel, { out_proj: dModel }),
    });
  return new Layer(
    attention(weights.under("self_attn")),
    decodes ? attention(weights.under("encoder_attn")) : undefined,
    new FeedForward({
      inner: weights.linear(dModel, { fc1: dFF }),
      outer: weights.linear(dFF, { fc2: dModel }),
      activation: config.activation_function,
      dropout: config.activation_dropout,
    }),
    (decodes ? ["self_attn", "encoder_attn", "final"] : ["self_attn", "final"]).map(
      (name) => new AddNorm({ norm: weights.layerNorm(`${name}_layer_norm`, dModel, EPS), dropout: config.dropout }),
    ),
  );
}

class Stack extends Module {
  readonly scale: number;
  /** Marian has the first, and BART the other two. */
  sinusoids: SinusoidalPositions | undefined;
  positions: Embedding | undefined;
  norm: LayerNorm | undefined;
  dropout: Dropout;
  layers: Layer[];

  constructor(
    config: Config,
    weights: Weights,
    readonly side: Side,
    public embedding: Embedding,
  ) {
    super();
    const { d_model: dModel, max_position_embeddings: count } = config;
    this.scale = config.scale_embedding ? Math.sqrt(dModel) : 1;
    if (config.model_type === "marian") this.sinusoids = new SinusoidalPositions(dModel, { interleaved: false });
    else {
      this.positions = weights.embedding("embed_positions", count + UNUSED_POSITIONS, dModel);
      this.norm = weights.layerNorm("layernorm_embedding", dModel, EPS);
    }
    this.dropout = new Dropout(config.dropout);
    this.layers = weights.layers("layers", config[`${side}_layers`], (own) => layerOf(config, own, side));
  }

  forward(ids: Tensor, pass: Pass): Tensor {
    let x = this.embedding.forward(ids).mul(this.scale);
    if (this.sinusoids) x = this.sinusoids.forward(x, { layout: pass.layout });
    if (this.positions) x = x.add(this.positions.forward(pass.layout.positions.add(UNUSED_POSITIONS)));
    x = this.dropout.forward(this.norm?.forward(x) ?? x);
    for (const layer of this.layers) x = layer.forward(x, pass, { causal: this.side === "decoder" });
    return x;
  }
}

function headOf(
  config: Config,
  weights: Weights,
  { head, labels, fresh }: HeadPlan,
  embedding: Embedding,
): Module | undefined {
  const { d_model: dModel, classifier_dropout: p } = config;
  if (head === "sequence") {
    const own = weights.under("classification_head");
    const dense = own.fresh(fresh.others).linear(dModel, { dense: dModel });
    return new Sequential(
      new Dropout(p),
      dense,
      tanh,
      new Dropout(p),
      own.fresh(fresh.last).linear(dModel, { out_proj: labels.length }),
    );
  }
  if (head !== "language") return undefined;
  // It is not learned, and BART's is all zeros.
  const bias =
    weights.has("final_logits_bias") && weights.tensor("final_logits_bias", [embedding.weight.shape[0]], "row");
  const needed = bias && scope(() => bias.detach().abs().max().item() > 0);
  const output = weights.output("lm_head", embedding, config.tie_word_embeddings ?? true, needed && bias);
  if (bias) bias.requiresGrad = false;
  return output;
}

/** `model_type` bart and marian. */
export const bart: Family = (given, weights, { labels } = {}) => {
  const config = parseConfig(schema, given, ALIASES);
  const plan = planHead(
    config,
    labels,
    config.model_type === "marian" ? ["none", "language"] : ["none", "language", "sequence"],
  );
  const { d_model: dModel, vocab_size: vocab, share_encoder_decoder_embeddings: shared } = config;
  const body = weights.body("model");
  // Untied, each stack has a matrix of its own, unless an older transformers saved it.
  const apart = !shared || (config.tie_word_embeddings === false && body.has("decoder.embed_tokens.weight"));
  const source = body.embedding(
    apart ? "encoder.embed_tokens" : ["shared", "encoder.embed_tokens", "decoder.embed_tokens"],
    vocab,
    dModel,
  );
  const targets = shared ? vocab : (config.decoder_vocab_size ?? vocab);
  const target = apart ? body.embedding("decoder.embed_tokens", targets, dModel) : source;
  return new PretrainedModel(weights, {
    ...plan,
    encoder: new Stack(config, body.under("encoder"), "encoder", source),
    decoder: new Stack(config, body.under("decoder"), "decoder", target),
    vocab: targets,
    output: headOf(config, weights, plan, target),
    maxLength: config.max_position_embeddings,
    classified: (ids) => ids.eq([config.eos_token_id ?? 2].flat()[0]),
    start: config.decoder_start_token_id ?? 2,
  });
};
