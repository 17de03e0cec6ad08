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
export * from "./functions.js";
export type { CrossEntropyOptions } from "./loss.js";
export type { LinearOptions } from "./matmul.js";
export type { PackedAttentionOptions } from "./packed-attention.js";
export type { Indices } from "./packing.js";
export type { ReduceOptions } from "./reduce.js";
export type { RotaryOptions } from "./rotary.js";
export { concat, stack } from "./shape.js";
