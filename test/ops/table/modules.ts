import { tanh } from "../../../src/index.js";
import { TransformerModel } from "../../../src/models/index.js";
import * as nn from "../../../src/nn/index.js";
import { large, row } from "./row.js";

const forward = (module, ...args) => module.forward(...args);

const DROPOUT = { dropout: 0.1, attentionDropout: 0.1, activationDropout: 0.1 };
const TINY = { dModel: 4, heads: 2, dFF: 3, ...DROPOUT };
// Among this many units some would sit on ReLU's kink, where finite differences and rounding both change the slope.
const SMALL = { dModel: 16, heads: 2, dFF: 24, activation: "gelu", ...DROPOUT };
const WHOLE = { ...SMALL, encoderLayers: 1, decoderLayers: 1 };
const PACKED = { sourceOffsets: [0, 5, 6, 9], targetOffsets: [0, 2, 6, 11] };

const heads = (t) => t.module(new nn.MultiHeadAttention({ dModel: 4, heads: 2, dropout: 0.2 }));
const model = (t, normFirst) => t.module(new TransformerModel({ vocab: 13, ...WHOLE, normFirst }));
const pairs = (t) => ({ ...PACKED, source: t.ids([9], 13), target: t.ids([11], 13), labels: t.ids([11], 13) });

/** The rows that are run both post-norm, as in the paper, and pre-norm. */
function stacks(normFirst) {
  const norm = normFirst ? "pre-norm" : "post-norm";
  const make = (t, Class, options) => t.module(new Class({ ...options, normFirst }));
  return [
    row(`AddNorm, ${norm}`, (t) => [make(t, nn.AddNorm, { dModel: 4, dropout: 0.3 }), t.real([3, 4]), tanh], forward),
    row(
      `TransformerEncoderLayer, ${norm}`,
      (t) => [make(t, nn.TransformerEncoderLayer, TINY), t.real([2, 2, 4]), { lengths: [2, 1] }],
      forward,
    ),
    row(
      `TransformerDecoderLayer, ${norm}`,
      (t) => [make(t, nn.TransformerDecoderLayer, TINY), t.real([1, 2, 4]), t.real([1, 3, 4])],
      forward,
    ),
    large(
      `TransformerEncoder, ${norm}`,
      (t) => [make(t, nn.TransformerEncoder, { ...SMALL, layers: 2 }), t.real([9, 16]), { offsets: [0, 4, 9] }],
      forward,
    ),
    large(
      `TransformerDecoder, ${norm}`,
      (t) => [
        make(t, nn.TransformerDecoder, { ...SMALL, layers: 2 }),
        t.real([2, 3, 16]),
        t.real([2, 5, 16]),
        { memoryLengths: [5, 2] },
      ],
      forward,
    ),
    large(
      `Transformer, ${norm}, padded`,
      (t) => [make(t, nn.Transformer, WHOLE), t.real([2, 5, 16]), t.real([2, 4, 16]), { sourceLengths: [3, 5] }],
      forward,
    ),
    large(
      `Transformer, ${norm}, packed`,
      (t) => [make(t, nn.Transformer, WHOLE), t.real([9, 16]), t.real([11, 16]), PACKED],
      forward,
    ),
    large(
      `TransformerModel, ${norm}, loss`,
      (t) => [model(t, normFirst), pairs(t)],
      (module, batch) => module.loss(batch, { labelSmoothing: 0.1 }),
    ),
  ];
}

export const modules = [
  row("Linear", (t) => [t.module(new nn.Linear(3, 4)), t.real([2, 3])], forward),
  row("Embedding", (t) => [t.module(new nn.Embedding(4, 3)), t.ids([2, 3], 4)], forward),
  row("LayerNorm", (t) => [t.module(new nn.LayerNorm(5)), t.real([2, 5])], forward),
  row("RMSNorm", (t) => [t.module(new nn.RMSNorm(5)), t.real([2, 5])], forward),
  row(
    "GatedFeedForward",
    (t) => [t.module(new nn.GatedFeedForward({ dModel: 3, dFF: 5, dropout: 0.2 })), t.real([2, 3])],
    forward,
  ),
  row(
    "splitHeads",
    (t) => [t.real([2, 8])],
    (x) => nn.splitHeads(x, [2, 2]).reduce((a, b) => a.mul(b)),
  ),
  row(
    "attend, with grouped heads and a bias",
    (t) => [t.real([5, 2, 2]), t.real([5, 1, 2]), t.real([5, 1, 2]), t.real([2, 3])],
    (q, k, v, bias) => nn.attend(q, k, v, { layout: nn.SequenceLayout.of(q, { offsets: [0, 2, 5] }), bias }),
  ),
  row(
    "attend, through a cache after a ragged prompt",
    (t) => [t.real([2, 3, 1, 2]), t.real([2, 1, 1, 2]), t.real([1, 3])],
    (prompt, next, bias) => {
      using cache = new nn.KeyValueCache();
      const pass = (x, lengths) =>
        cache.pass(() =>
          nn.attend(x, x, x, { layout: nn.SequenceLayout.of(x, { lengths }), causal: true, window: 3, bias, cache }),
        );
      pass(prompt, [3, 1]);
      return pass(next, undefined);
    },
  ),
  row("joinHeads", (t) => [t.real([2, 3, 2])], nn.joinHeads),
  row(
    "projectMemory, into a cache",
    (t) => [t.real([2, 1, 1, 2]), t.real([2, 3, 4])],
    (q, memory) => {
      using cache = new nn.KeyValueCache();
      const options = { cache, memoryLayout: nn.SequenceLayout.of(memory, { lengths: [3, 2] }) };
      const project = () => nn.splitHeads(memory, [1, 1]);
      const step = (x) => cache.pass(() => nn.attend(x, ...nn.projectMemory(memory, options, project), options));
      return step(step(q));
    },
  ),
  row("Dropout", (t) => [t.module(new nn.Dropout(0.4)), t.real([3, 5])], forward),
  row(
    "Sequential",
    (t) => [t.module(new nn.Sequential(new nn.Linear(3, 4), tanh, new nn.Linear(4, 2))), t.real([2, 3])],
    forward,
  ),
  ...["relu", "gelu", "silu"].map((activation) =>
    row(
      `FeedForward with ${activation}`,
      (t) => [t.module(new nn.FeedForward({ dModel: 3, dFF: 5, activation, dropout: 0.2 })), t.real([2, 3])],
      forward,
    ),
  ),
  large(
    "FeedForward, as one op over several tiles",
    (t) => [t.module(new nn.FeedForward({ dModel: 72, dFF: 136, activation: "silu" })), t.real([3, 50, 72])],
    forward,
  ),
  ...["relu", "gelu", "silu"].map((activation) =>
    row(
      `FeedForward with ${activation}, as one op`,
      (t) => [t.module(new nn.FeedForward({ dModel: 3, dFF: 5, activation })), t.real([2, 3])],
      forward,
    ),
  ),
  row(
    "AddNorm, with no dropout",
    (t) => [t.module(new nn.AddNorm({ dModel: 4, dropout: 0 })), t.real([3, 4]), tanh],
    forward,
  ),
  large("AddNorm, of long rows", (t) => [t.module(new nn.AddNorm({ dModel: 600 })), t.real([37, 600]), tanh], forward),
  row(
    "SinusoidalPositions, from a tensor",
    (t) => [t.module(new nn.SinusoidalPositions(4)), t.real([3, 4]), { positions: t.indices([2, 0, 1]), maxLength: 3 }],
    forward,
  ),
  row("SinusoidalPositions", (t) => [t.module(new nn.SinusoidalPositions(4)), t.real([2, 3, 4])], forward),
  row("LearnedPositions", (t) => [t.module(new nn.LearnedPositions(5, 2)), t.real([2, 3, 2]), { start: 1 }], forward),
  row(
    "LearnedPositions, packed",
    (t) => [t.module(new nn.LearnedPositions(4, 2)), t.real([5, 2]), { offsets: [0, 2, 5] }],
    forward,
  ),
  row("MultiHeadAttention, to itself", (t) => [heads(t), t.real([2, 3, 4])], forward),
  row("MultiHeadAttention, causal", (t) => [heads(t), t.real([1, 3, 4]), undefined, { causal: true }], forward),
  row(
    "MultiHeadAttention, to a memory",
    (t) => [heads(t), t.real([2, 2, 4]), t.real([2, 3, 4]), { keyLengths: [2, 3] }],
    forward,
  ),
  row(
    "MultiHeadAttention, packed",
    (t) => [heads(t), t.real([3, 4]), t.real([5, 4]), { queryOffsets: [0, 1, 3], keyOffsets: [0, 3, 5] }],
    forward,
  ),
  ...stacks(false),
  ...stacks(true),
  large("TransformerModel, logits", (t) => [model(t, false), pairs(t)], forward),
];
