// Two linear layers as one op, so that the gradient of the activation between them rides in a product's epilogue.
import { defineOp, type Gradient } from "../autograd/graph.js";
import { empty, gemm, map, matrix, reshape, transposed } from "../tensor/kernels.js";
import { rounded } from "../tensor/rounded.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Activation } from "./activation.js";
import { fused, ofTensors, wanted } from "./fused.js";
import { checkLinear, layerGradients, linear, productGradient } from "./matmul.js";

type Bias = Tensor | undefined;

/** activation(x · w₁ᵀ + b₁) · w₂ᵀ + b₂. */
export const feedForward = fused(
  defineOp(
    "feedForward",
    (context, input: Tensor, w1: Tensor, b1: Bias, w2: Tensor, b2: Bias, activation: Activation) => {
      checkLinear(input, w1, b1);
      checkLinear(input, w2, b2, input.shape.with(-1, w1.shape[0]));
      const operands = [input, w1, b1, w2, b2];
      const wants = wanted(context.needsGrad, operands);
      const [x, inner, outer] = [matrix(rounded(input)), rounded(w1), rounded(w2)].map((each) => context.save(each));
      const layer = (from: Tensor, weight: Tensor, bias: Bias, then?: Activation): Tensor =>
        gemm(empty([from.shape[0], weight.shape[0]], from), from, transposed(weight), { bias, activation: then });
      // Only ReLU's slope can be read from its output. The others need their input.
      const apart = activation !== "relu" && wants.includes(true);
      const operand = context.save(layer(x, inner, b1, apart ? undefined : activation));
      const hidden = apart ? context.save(map(activation, operand)) : operand;

      const backward = (gradient: Tensor): Gradient[] => {
        const dy = matrix(gradient);
        const dh = gemm(empty(hidden.shape, hidden), dy, outer, { activation: `${activation}Backward`, operand });
        return ofTensors(operands, [
          wants[0] && productGradient(dh, inner, input),
          ...layerGradients(dh, wants[1] && x, w1, wants[2] && b1),
          ...layerGradients(dy, wants[3] && hidden, w2, wants[4] && b2),
        ]);
      };
      return { value: reshape(layer(hidden, outer, b2), input.shape.with(-1, w2.shape[0])), backward };
    },
  ),
  (x, w1, b1, w2, b2, activation) => linear(linear(x, w1, b1, { activation }), w2, b2),
);
