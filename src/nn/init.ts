// Starting values for parameters, written in place.
import { noGrad } from "../autograd/mode.js";
import { rand } from "../tensor/random.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";

/** Fills x uniformly from [−bound, bound). */
export function uniform(x: Tensor, bound: number): Tensor {
  return noGrad(() =>
    scope(() =>
      x.assign(
        rand(x.shape, { dtype: x.dtype, device: x.device })
          .sub(0.5)
          .mul(2 * bound),
      ),
    ),
  );
}

/** Glorot and Bengio's rule for a weight [out, in], with the bias at zero: how every layer of a Transformer starts. */
export function xavier({ weight, bias }: { weight: Tensor; bias?: Tensor }): void {
  uniform(weight, Math.sqrt(6 / (weight.shape[0] + weight.shape[1])));
  bias?.assign(0);
}
