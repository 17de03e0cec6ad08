import "../autograd/methods.js";
import "../tensor/read.js";
import { addMethods, type Methods } from "../tensor/tensor.js";
import * as functions from "./functions.js";

declare module "../tensor/tensor.js" {
  interface Tensor extends Methods<typeof functions> {}
}

addMethods({ ...functions });

export type { Activation } from "./activation.js";
export type { AttentionOptions } from "./attention.js";
export { einsum } from "./einsum.js";
export type { KlDivergenceOptions, LossOptions } from "./elementwise-loss.js";
export * from "./functions.js";
export type { CrossEntropyOptions } from "./loss.js";
export type { LinearOptions } from "./matmul.js";
export type { Ranked } from "./order.js";
export type { PackedAttentionOptions } from "./packed-attention.js";
export type { Indices } from "./packing.js";
export type { ReduceOptions, VarianceOptions } from "./reduce.js";
export type { RotaryOptions } from "./rotary.js";
export { randperm } from "./sampling.js";
export { concat, stack } from "./shape.js";
