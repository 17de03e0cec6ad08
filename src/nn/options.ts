const SHARED = [
  "dModel",
  "heads",
  "dFF",
  "dropout",
  "attentionDropout",
  "activationDropout",
  "activation",
  "normFirst",
  "finalNorm",
  "eps",
  "bias",
];

/** What an encoder or a decoder accepts. */
export const STACK_OPTIONS = [...SHARED, "layers"];
/** What `Transformer` accepts. */
export const TRANSFORMER_OPTIONS = [...SHARED, "encoderLayers", "decoderLayers"];
/** A layer and its blocks accept the options of whatever they can be part of, so that one object describes them all. */
export const PART_OPTIONS = [...TRANSFORMER_OPTIONS, "layers"];
