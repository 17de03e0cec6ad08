// Every op whose first argument is a tensor. Each is exported from heed, and is also a method.
export { onesLike, zerosLike } from "../tensor/create.js";
export { gate } from "./activation.js";
export { attention, attentionWeights } from "./attention.js";
export * from "./binary.js";
export { dropout, dropoutAdd } from "./dropout.js";
export { binaryCrossEntropy, klDivergence, mseLoss } from "./elementwise-loss.js";
export * from "./indexing.js";
export * from "./logic.js";
export { crossEntropy, linearCrossEntropy } from "./loss.js";
export * from "./masks.js";
export { linear, matmul } from "./matmul.js";
export { layerNorm, rmsNorm } from "./norm.js";
export { argmax, argmin, sort, topk } from "./order.js";
export { packedAttention } from "./packed-attention.js";
export * from "./rearrange.js";
export { all, any, cumsum, logSumExp, max, mean, min, norm, std, sum, variance } from "./reduce.js";
export { rotary } from "./rotary.js";
export { multinomial } from "./sampling.js";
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
