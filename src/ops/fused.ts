import type { Gradient } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { withTwin } from "../autograd/twin.js";
import { hasKernel } from "../native/devices.js";
import { closeScope, openScope } from "../tensor/scope.js";
import { Tensor } from "../tensor/tensor.js";

/** Runs an op that is made of other ops, and frees the values between them. */
export function composite(fn: () => Tensor): Tensor {
  const mark = openScope();
  let result: Tensor | undefined;
  try {
    result = fn();
    return result;
  } finally {
    closeScope(mark, result);
  }
}

/**
 * A fused op with its twin: the definition in primitive ops, which `unfused` runs in its place, and which gives the
 * second derivatives unless the kernel is `higherOrder`. For those it holds the tensor arguments until backward.
 * The twin also runs if the first argument is on a device that lacks the native kernel named `needs`.
 */
export function fused<Args extends unknown[]>(
  kernel: (...args: Args) => Tensor,
  twin: (...args: NoInfer<Args>) => Tensor,
  needs?: string,
): (...args: Args) => Tensor {
  return (...args) => {
    if (!mode.fused || (needs && !hasKernel((args[0] as Tensor).device, needs))) return composite(() => twin(...args));
    return mode.recording ? withTwin(kernel, twin, args) : kernel(...args);
  };
}

/** For an op whose arguments may be numbers or left out: the gradients of those that are tensors. */
export function ofTensors(args: readonly unknown[], gradients: readonly Gradient[]): Gradient[] {
  return gradients.filter((_, i) => args[i] instanceof Tensor);
}

/** Whether a gradient is wanted for an argument, found by its place among all the arguments. */
export function wanted(needsGrad: readonly boolean[], args: readonly unknown[]): boolean[] {
  let next = 0;
  return args.map((arg) => arg instanceof Tensor && needsGrad[next++] === true);
}
