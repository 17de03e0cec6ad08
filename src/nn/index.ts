// heed/nn: modules. Input is batch first.
export { AddNorm, type AddNormOptions } from "./add-norm.js";
export { AdditiveAttention, type AdditiveAttentionOptions } from "./additive-attention.js";
export { attend, type HeadOptions, type WeightsWatcher } from "./attend.js";
export { MultiHeadAttention, type MultiHeadAttentionOptions } from "./attention.js";
export type { AttendOptions } from "./attention-options.js";
export {
  Dropout,
  Embedding,
  type EmbeddingOptions,
  LayerNorm,
  type NormOptions,
  RMSNorm,
  Sequential,
} from "./basic.js";
export { KeyValueCache, projectMemory } from "./cache.js";
export { Conv1d, type Conv1dOptions, type ConvolveOptions } from "./conv.js";
export { FeedForward, type FeedForwardOptions, GatedFeedForward } from "./feed-forward.js";
export { joinHeads, splitHeads } from "./heads.js";
export * as init from "./init.js";
export { type LayoutOptions, type PlacingOptions, SequenceLayout } from "./layout.js";
export { Linear, type LinearStart } from "./linear.js";
export { type ForwardHook, Module } from "./module.js";
export { packWeights, type WeightFormat } from "./pack.js";
export { parameter } from "./parameter.js";
export { LearnedPositions, type PositionOptions, SinusoidalPositions } from "./positions.js";
export { GRU, LSTM, type RecurrentOptions, type RecurrentState } from "./recurrent.js";
export type { State } from "./state.js";
export * from "./transformer.js";
