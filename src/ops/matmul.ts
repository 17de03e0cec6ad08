// Matrix products.

import { defineOp, type Gradient } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { empty, gemm, map, matrix, reshape, sumTo, transposed } from "../tensor/kernels.js";
import { broadcastShapes, type Shape, sameShape, show, sizeOf } from "../tensor/layout.js";
import { checkOptions } from "../tensor/options.js";
import { rounded } from "../tensor/rounded.js";
import { checkFloating, checkTensor, type Tensor } from "../tensor/tensor.js";
import { type Activation, activate, checkActivation } from "./activation.js";
import { composite, fused } from "./fused.js";

function productShape(a: Tensor, b: Tensor): Shape {
  const batch = broadcastShapes("matmul: batch axes", a.shape.slice(0, -2), b.shape.slice(0, -2));
  return [...batch, a.shape[a.shape.length - 2], b.shape[b.shape.length - 1]];
}

/** The gradient a · b for `argument`, added in place unless it must first be summed over a batch. */
export function productGradient(a: Tensor, b: Tensor, argument: Tensor): Gradient {
  const full = productShape(a, b);
  if (sizeOf(full) !== argument.size) return gemm(empty(full, argument), a, b);
  return (earlier) => {
    const sum = earlier ?? empty(argument.shape, argument);
    gemm(reshape(sum, full), a, b, { accumulate: earlier !== null });
    return sum;
  };
}

const matmulOp = defineOp("matmul", (context, first: Tensor, second: Tensor) => {
  const [wantsA, wantsB] = context.needsGrad;
  const [a, b] = [rounded(first), rounded(second)];
  const [left, right] = [wantsB && context.save(a), wantsA && context.save(b)];
  return {
    value: gemm(empty(productShape(a, b), a), a, b),
    backward: (dy) => [
      right && productGradient(dy, transposed(right), first),
      left && productGradient(transposed(left), dy, second),
    ],
  };
});

/** The matrix product over the last two axes; the others broadcast. A vector is a row on the left, a column on the right. */
export function matmul(a: Tensor, b: Tensor): Tensor {
  checkTensor("matmul", b);
  checkFloating("matmul", a, b);
  const [inner, other] = [a.shape.at(-1), b.shape.at(-2) ?? b.shape[0]];
  if (inner === undefined || inner !== other) {
    const why =
      inner === undefined || other === undefined ? "a scalar has no rows" : `inner sizes ${inner} and ${other} differ`;
    throw new RangeError(`matmul: ${show(a.shape)} × ${show(b.shape)}: ${why}`);
  }
  return composite(() => {
    if (b.shape.length === 1) return matmul(a, b.unsqueeze(1)).squeeze(-1);
    if (a.shape.length === 1) return matmul(a.unsqueeze(0), b).squeeze(-2);
    if (a.shape.length === 2 || b.shape.length > 2) return matmulOp(a, b);
    // A batch against one matrix is one tall product.
    const batch = a.shape.slice(0, -1);
    return matmulOp(a.reshape([sizeOf(batch), inner]), b).reshape([...batch, b.shape[1]]);
  });
}

const linearOp = fused(
  defineOp("linear", (context, input: Tensor, weight: Tensor, bias?: Tensor, activation?: Activation) => {
    const [wantsInput, wantsWeight, wantsBias] = context.needsGrad;
    const [rows, table] = [matrix(rounded(input)), rounded(weight)];
    const y = gemm(empty([rows.shape[0], weight.shape[0]], rows), rows, transposed(table), { bias, activation });
    const [x, w] = [wantsWeight && context.save(rows), wantsInput && context.save(table)];
    const rectified = activation && context.save(y);
    return {
      value: reshape(y, input.shape.with(-1, weight.shape[0])),
      backward: (gradient) => {
        const dy = rectified ? map("reluBackward", matrix(gradient), rectified) : matrix(gradient);
        return [
          w && productGradient(dy, w, input),
          x && productGradient(transposed(dy), x, weight),
          wantsBias && bias && sumTo(dy, bias),
        ];
      },
    };
  }),
  (x, weight, bias?, activation?) => {
    const product = x.matmul(weight.transpose());
    const y = bias ? product.add(bias) : product;
    return activation ? activate(y, activation) : y;
  },
);

/** Checks the operands of a linear layer, whose input is like x but may have another shape. */
export function checkLinear(x: Tensor, weight: Tensor, bias: Tensor | undefined, shape?: Shape): void {
  checkTensor("linear", weight);
  checkFloating("linear", x, weight, bias);
  const given = shape ?? x.shape;
  if (weight.shape.length !== 2 || given.at(-1) !== weight.shape[1]) {
    throw new RangeError(`linear: x ${show(given)} and weight ${show(weight.shape)} must be [..., in] and [out, in]`);
  }
  if (bias && !sameShape(bias.shape, [weight.shape[0]])) {
    throw new RangeError(
      `linear: bias ${show(bias.shape)} must be [${weight.shape[0]}], for weight ${show(weight.shape)}`,
    );
  }
}

/** x · weightᵀ + bias, for x [..., in], weight [out, in] and bias [out], and then an activation if one is named. */
export function linear(
  x: Tensor,
  weight: Tensor,
  bias?: Tensor | null,
  options: { activation?: Activation } = {},
): Tensor {
  const { activation } = checkOptions("linear", options, ["activation"]);
  checkLinear(x, weight, bias ?? undefined);
  if (activation !== undefined) checkActivation("linear", activation);
  // Only ReLU's slope can be read from its output. The others need their input, so they stay apart while recording.
  if (!activation || activation === "relu" || !mode.recording)
    return linearOp(x, weight, bias ?? undefined, activation);
  return composite(() => activate(linearOp(x, weight, bias ?? undefined), activation));
}
