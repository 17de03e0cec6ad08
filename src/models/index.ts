// heed/models: whole models, assembled from heed/nn.
export type { DecodingState } from "../generate/replay.js";
export { ConvS2SModel, type ConvS2SModelOptions, type ConvS2SState } from "./convs2s.js";
export { type AttentionLayers, type PackedPairs, TranslationModel, type Watchable } from "./model.js";
export { NatModel, type NatSearchOptions } from "./nat.js";
export { PRESETS, type Preset, type PresetName } from "./presets.js";
export { RnnModel, type RnnModelOptions, type RnnState } from "./rnn.js";
export { type TensorPairs, TransformerModel, type TransformerModelOptions } from "./transformer.js";
