import { describe } from "../checks/describe.js";
import { refuseExtra } from "../checks/options.js";
import { stack } from "../ops/index.js";
import { tensor } from "../tensor/create.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { mapInto } from "../tensor/kernels.js";
import { scope } from "../tensor/scope.js";
import { checkTensor, Tensor } from "../tensor/tensor.js";
import { checkList } from "./optimizer.js";

/**
 * Scales the gradients in place so that together their Euclidean norm is at most `maxNorm`.
 * Returns the norm that they had, as a tensor, so that nothing has to wait for it.
 */
export function clipGradNorm(parameters: Iterable<Tensor> | Tensor, maxNorm: number): Tensor {
  refuseExtra("clipGradNorm", arguments, 2);
  if (typeof maxNorm !== "number" || !(maxNorm >= 0)) {
    throw new RangeError(`clipGradNorm: maxNorm must be 0 or more, got ${describe(maxNorm)}`);
  }
  const gradients = [
    ...new Set(parameters instanceof Tensor ? [parameters] : checkList("clipGradNorm", parameters)),
  ].flatMap((parameter) => {
    checkTensor("clipGradNorm", parameter);
    return parameter.grad ?? [];
  });
  if (gradients.length === 0) return tensor(0);
  return scope(() => {
    const dtype = accumulatorOf(gradients[0].dtype);
    const squares = gradients.map((gradient) => scope(() => gradient.to(dtype).mul(gradient.to(dtype)).sum()));
    const norm = stack(squares).sum().sqrt();
    const factor = norm.add(1e-6).pow(-1).mul(maxNorm).minimum(1);
    for (const gradient of gradients) mapInto(gradient, "mul", gradient, factor);
    return norm;
  });
}
