// heed/optim: optimisers, learning-rate schedules and checkpoint averaging.
export { Adam, type AdamOptions, AdamW } from "./adam.js";
export { StateAverage } from "./average.js";
export { clipGradNorm } from "./clip.js";
export type { Optimizer, OptimizerOptions, ParameterGroup } from "./optimizer.js";
export { inverseSqrt, noam, type Schedule } from "./schedules.js";
export { SGD, type SGDOptions } from "./sgd.js";
