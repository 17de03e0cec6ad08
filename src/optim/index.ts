// heed/optim: optimisers, learning-rate schedules and checkpoint averaging.
export { Adam, type AdamOptions, AdamW } from "./adam.js";
export { StateAverage } from "./average.js";
export { clipGradNorm } from "./clip.js";
export { Muon, type MuonOptions } from "./muon.js";
export type { Group, Optimizer, OptimizerOptions, ParameterGroup } from "./optimizer.js";
export { cosine, type DecayOptions, inverseSqrt, linearDecay, noam, type Schedule } from "./schedules.js";
export { SGD, type SGDOptions } from "./sgd.js";
