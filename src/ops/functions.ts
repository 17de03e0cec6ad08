// Every op whose first argument is a tensor. Each is exported from heed, and is also a method.
export { gate } from "./activation.js";
export { attention, attentionWeights } from "./attention.js";
export * from "./binary.js";
export { dropout, dropoutAdd } from "./dropout.js";
export * from "./indexing.js";
export * from "./logic.js";
export { crossEntropy, linearCrossEntropy } from "./loss.js";
export { linear, matmul } from "./matmul.js";
export { layerNorm, rmsNorm } from "./norm.js";
export { packedAttention } from "./packed-attention.js";
export { logSumExp, max, mean, min, sum } from "./reduce.js";
export { rotary } from "./rotary.js";
export {
  clone,
  contiguous,
  expand,
  permute,
  reshape,
  slice,
  split,
  squeeze,
  to,
  transpose,
  unsqueeze,
} from "./shape.js";
export * from "./softmax.js";
export * from "./unary.js";
