// One linear layer that a loop applies again and again, as a recurrence does.
import { defineOp } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { concat, linear } from "../ops/index.js";
import { productGradient } from "../ops/matmul.js";
import { contiguous, empty, expand, gemm, sumTo, transposed } from "../tensor/kernels.js";
import { rounded } from "../tensor/rounded.js";
import type { Tensor } from "../tensor/tensor.js";

/**
 * `(x) => linear(x, weight, bias)`, for matrices that have `rows` rows between them. The steps need each other's results
 * but not the weight's gradient, so that is left to the end, where it is one tall product instead of many thin ones.
 */
export function repeatedLinear(weight: Tensor, bias: Tensor, rows: number): (x: Tensor) => Tensor {
  if (!mode.fused || !mode.recording) return (x) => linear(x, weight, bias);
  const table = rounded(weight.detach());
  // Every step packs its right operand, which is quickest from this layout.
  const columns = contiguous(transposed(table));
  const inputs: Tensor[] = [];
  let save: (x: Tensor) => Tensor;

  // It stands for all the steps' results, and its value is never read. Each step hands its own gradient on to its rows.
  const results = defineOp(
    "linear",
    (context, _weight: Tensor, _bias: Tensor) => {
      const [wantsWeight, wantsBias] = context.needsGrad;
      save = (x) => context.save(x);
      return {
        value: expand(empty([], table), [rows, weight.shape[0]]),
        backward: (dy) => [
          wantsWeight && rows > 0 && productGradient(transposed(dy), concat(inputs), weight),
          wantsBias && sumTo(dy, bias),
        ],
      };
    },
    { higherOrder: true },
  )(weight, bias);

  const step = defineOp(
    "linear, one step",
    (context, x: Tensor, result: Tensor, _weight: Tensor, _bias: Tensor) => {
      const [input, w] = [context.save(rounded(x), x), context.save(table, weight)];
      inputs.push(save(input));
      return {
        value: gemm(empty(result.shape, input), input, columns, { bias }),
        // Under createGraph each step gives the weight its own share, and `results` gets no gradient.
        backward: (dy) =>
          mode.recording
            ? [dy.matmul(w), null, dy.transpose().matmul(input), dy]
            : [productGradient(dy, w, x), dy, null, null],
      };
    },
    { higherOrder: true },
  );

  let end = 0;
  return (x) => {
    end += x.shape[0];
    return step(x, results.slice(0, end - x.shape[0], end), weight, bias);
  };
}
