// BERT (Devlin et al., 2019): the paper's encoder with learned positions. RoBERTa and DistilBERT differ in little but names.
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
} from "../nn/index.js";
import { activate } from "../ops/activation.js";
import { relu, tanh } from "../ops/index.js";
import { arange, zeros } from "../tensor/create.js";
import type { Tensor } from "../tensor/tensor.js";
import { activation, common, type HeadPlan, only, parseConfig, planHead } from "./config.js";
import { probability, size } from "./kind.js";
import { Layer } from "./layer.js";
import { type Family, PretrainedModel } from "./pretrained.js";
import type { Weights } from "./weights.js";

const schema = common.extend({
  vocab_size: size.default(30522),
  hidden_size: size.default(768),
  num_hidden_layers: size.default(12),
  num_attention_heads: size.default(12),
  intermediate_size: size.default(3072),
  hidden_act: activation("gelu"),
  hidden_dropout_prob: probability.default(0.1),
  attention_probs_dropout_prob: probability.default(0.1),
  classifier_dropout: probability.nullish(),
  max_position_embeddings: size.default(512),
  type_vocab_size: z.int().min(0).default(2),
  layer_norm_eps: z.number().default(1e-12),
  pad_token_id: z.int().min(0).nullish(),
  position_embedding_type: only("absolute"),
  is_decoder: only(false),
  is_causal: only(false),
  add_cross_attention: only(false),
});

/** DistilBERT's names for the same settings. The three sizes may go by BERT's too, so those keep their place. */
function fromDistilled(own: Record<string, unknown>): object {
  parseConfig(z.object({ activation: activation("gelu") }), own); // so that an error has the file's name for it
  return {
    ...{ hidden_size: own.dim, num_hidden_layers: own.n_layers ?? 6, num_attention_heads: own.n_heads },
    ...own,
    ...{ intermediate_size: own.hidden_dim, hidden_act: own.activation, hidden_dropout_prob: own.dropout },
    ...{ attention_probs_dropout_prob: own.attention_dropout, classifier_dropout: own.seq_classif_dropout ?? 0.2 },
    ...{ type_vocab_size: 0, layer_norm_eps: 1e-12 },
  };
}

type Config = z.infer<typeof schema>;

/** What each relative calls its parts. */
const BERT = {
  body: "bert",
  layers: "encoder.layer",
  attention: ["self.query", "self.key", "self.value", "output.dense"],
  feedForward: ["intermediate.dense", "output.dense"],
  norms: ["attention.output.LayerNorm", "output.LayerNorm"],
  classifier: ["pooler.dense", "classifier"],
  masked: ["transform.dense", "transform.LayerNorm", "decoder", "bias"].map((name) => `cls.predictions.${name}`),
};
const ROBERTA = {
  ...BERT,
  body: "roberta",
  classifier: ["classifier.dense", "classifier.out_proj"],
  masked: ["dense", "layer_norm", "decoder", "bias"].map((name) => `lm_head.${name}`),
};
const DISTILBERT = {
  body: "distilbert",
  layers: "transformer.layer",
  attention: ["q_lin", "k_lin", "v_lin", "out_lin"],
  feedForward: ["ffn.lin1", "ffn.lin2"],
  norms: ["sa_layer_norm", "output_layer_norm"],
  classifier: ["pre_classifier", "classifier"],
  masked: ["vocab_transform", "vocab_layer_norm", "vocab_projector", "vocab_projector.bias"],
};

const namesOf = ({ model_type: type }: Config): typeof BERT =>
  type === "bert" ? BERT : type === "distilbert" ? DISTILBERT : ROBERTA;

function layerOf(config: Config, weights: Weights): Layer {
  const [names, dModel, dFF] = [namesOf(config), config.hidden_size, config.intermediate_size];
  const [[q, k, v, out], [inner, outer]] = [names.attention, names.feedForward];
  const attention = new MultiHeadAttention({
    dModel,
    heads: config.num_attention_heads,
    dropout: config.attention_probs_dropout_prob,
    qkv: weights.under("attention").linear(dModel, { [q]: dModel, [k]: dModel, [v]: dModel }),
    output: weights.under("attention").linear(dModel, { [out]: dModel }),
  });
  const feedForward = new FeedForward({
    inner: weights.linear(dModel, { [inner]: dFF }),
    outer: weights.linear(dFF, { [outer]: dModel }),
    activation: config.hidden_act,
  });
  const addNorms = names.norms.map((name, i) => {
    const dropout = names === DISTILBERT && i === 0 ? 0 : config.hidden_dropout_prob;
    return new AddNorm({ norm: weights.layerNorm(name, dModel, config.layer_norm_eps), dropout });
  });
  return new Layer(attention, undefined, feedForward, addNorms);
}

/** RoBERTa counts a text's tokens from `pad` + 1. That id is not counted, and is itself at position `pad`. */
function skippingPads(ids: Tensor, positions: Tensor, pad: number): Tensor {
  const real = ids.ne(pad).to("int32").flatten();
  const counts = real.cumsum(0);
  const firsts = arange(ids.size, { dtype: "int32", device: ids.device }).sub(positions.flatten());
  return counts.sub(counts.sub(real).indexSelect(0, firsts)).mul(real).add(pad).reshape(ids.shape);
}

class Bert extends Module {
  embedding: Embedding;
  positions: Embedding;
  /** RoBERTa's id of padding, which its positions follow. */
  readonly pad: number | undefined;
  types: Embedding | undefined;
  norm: LayerNorm;
  dropout: Dropout;
  layers: Layer[];

  constructor(config: Config, weights: Weights) {
    super();
    const [own, dModel, types] = [weights.under("embeddings"), config.hidden_size, config.type_vocab_size];
    this.embedding = own.embedding("word_embeddings", config.vocab_size, dModel);
    this.positions = own.embedding("position_embeddings", config.max_position_embeddings, dModel);
    this.pad = namesOf(config) === ROBERTA ? (config.pad_token_id ?? 1) : undefined;
    this.types = types > 0 ? own.embedding("token_type_embeddings", types, dModel) : undefined;
    this.norm = own.layerNorm("LayerNorm", dModel, config.layer_norm_eps);
    this.dropout = new Dropout(config.hidden_dropout_prob);
    this.layers = weights.layers(namesOf(config).layers, config.num_hidden_layers, (layer) => layerOf(config, layer));
  }

  forward(ids: Tensor, { typeIds, ...pass }: Pass & { typeIds?: Tensor }): Tensor {
    let x = this.embedding.forward(ids);
    if (this.types) x = x.add(this.types.forward(typeIds ?? zeros([1], { dtype: "int32", device: ids.device })));
    const { positions } = pass.layout;
    x = x.add(this.positions.forward(this.pad === undefined ? positions : skippingPads(ids, positions, this.pad)));
    x = this.dropout.forward(this.norm.forward(x));
    for (const layer of this.layers) x = layer.forward(x, pass);
    return x;
  }
}

function headOf(
  config: Config,
  weights: Weights,
  { head, labels, fresh }: HeadPlan,
  embedding: Embedding,
): Module | undefined {
  const [names, dModel] = [namesOf(config), config.hidden_size];
  const dropout = (): Dropout => new Dropout(config.classifier_dropout ?? config.hidden_dropout_prob);
  if (head === "tokens") return new Sequential(dropout(), weights.linear(dModel, { classifier: labels.length }));
  if (head === "answer") return weights.linear(dModel, { qa_outputs: 2 });
  if (head === "sequence") {
    const [dense, last] = names.classifier;
    return new Sequential(
      names === ROBERTA ? dropout() : [],
      (names === BERT ? weights.body("bert") : weights).fresh(fresh.others).linear(dModel, { [dense]: dModel }),
      names === DISTILBERT ? relu : tanh,
      dropout(),
      weights.fresh(fresh.last).linear(dModel, { [last]: labels.length }),
    );
  }
  if (head !== "masked") return undefined;
  const [dense, norm, output, bias] = names.masked;
  const tied = config.tie_word_embeddings ?? true;
  const ownBias = weights.has(`${output}.bias`) && !(tied && weights.has(bias));
  const stored = weights.tensor(ownBias ? `${output}.bias` : bias, [config.vocab_size]);
  return new Sequential(
    weights.linear(dModel, { [dense]: dModel }),
    (x: Tensor) => activate(x, names === ROBERTA ? "gelu" : config.hidden_act),
    weights.layerNorm(norm, dModel, config.layer_norm_eps),
    weights.output(output, embedding, tied, stored),
  );
}

/** `model_type` bert, distilbert, roberta and xlm-roberta. */
export const bert: Family = (given, weights, { labels } = {}) => {
  const distilled = parseConfig(common.pick({ model_type: true }), given).model_type === "distilbert";
  const config = parseConfig(schema, distilled ? fromDistilled(given as Record<string, unknown>) : given);
  const plan = planHead(config, labels, ["none", "masked", "sequence", "tokens", "answer"]);
  const encoder = new Bert(config, weights.body(namesOf(config).body));
  const output = headOf(config, weights, plan, encoder.embedding);
  const maxLength = config.max_position_embeddings - (encoder.pad ?? -1) - 1;
  return new PretrainedModel(weights, { ...plan, encoder, output, vocab: config.vocab_size, maxLength });
};
