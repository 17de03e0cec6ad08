// heed: tensors, ops and autograd.

export { type BackwardOptions, type GradOptions, grad } from "./autograd/backward.js";
export { checkpoint } from "./autograd/checkpoint.js";
export { type GradcheckOptions, gradcheck } from "./autograd/gradcheck.js";
export { type Context, defineOp, type Gradient, type OpOptions, type OpResult } from "./autograd/graph.js";
export { autocast, noGrad, unfused } from "./autograd/mode.js";
export { type Captured, capture } from "./capture/capture.js";
export { type OpProfile, type Profile, profile } from "./capture/profile.js";
export type { Gpu, MemoryUse } from "./native/addon.js";
export type { Device } from "./native/devices.js";
export { synchronize } from "./native/launch.js";
export { type Info, info, setThreads } from "./native/runtime.js";
export * from "./ops/index.js";
export {
  arange,
  eye,
  full,
  linspace,
  ones,
  type TensorData,
  type TensorOptions,
  tensor,
  zeros,
} from "./tensor/create.js";
export type { DType } from "./tensor/dtype.js";
export type { Shape } from "./tensor/layout.js";
export { memory, releaseMemory, resetPeakMemory } from "./tensor/memory.js";
export { getRngState, manualSeed, type RngState, rand, randint, randn, setRngState } from "./tensor/random.js";
export type { NestedArray } from "./tensor/read.js";
export { keep, scope } from "./tensor/scope.js";
export { Tensor } from "./tensor/tensor.js";
