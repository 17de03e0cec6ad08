// heed/generate: greedy, beam and sampled decoding over any model that can take one step.
export type { Hypothesis } from "./beam.js";
export type { StepModel } from "./decoding.js";
export type { DecodingOptions, Processor } from "./options.js";
export { type BeamOptions, beamSearch, type GenerateOptions, generate, nBestSearch } from "./search.js";
