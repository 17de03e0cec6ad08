// Matrix products.

import { defineOp, type Gradient } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import {
  empty,
  filled,
  gemm,
  map,
  mapInto,
  matrix,
  narrow,
  reshape,
  rows,
  sumTo,
  transposed,
} from "../tensor/kernels.js";
import { broadcastShapes, type Shape, sameShape, show, sizeOf } from "../tensor/layout.js";
import { rounded } from "../tensor/rounded.js";
import { checkFloating, checkTensor, type Tensor } from "../tensor/tensor.js";
import { type Activation, activate, checkActivation } from "./activation.js";
import { composite, fused } from "./fused.js";
import { unslice } from "./shape.js";

/** The options of `linear`. */
export interface LinearOptions {
  /** Applied as the product is written. */
  activation?: Activation;
  /** Gives only the outputs from the first of these up to the second, from those rows of the weight and bias. */
  outputs?: readonly [number, number];
}

function productShape({ dims: a }: Tensor, { dims: b }: Tensor): Shape {
  const [m, n] = [a[a.length - 2], b[b.length - 1]];
  return a.length + b.length === 4
    ? [m, n]
    : [...broadcastShapes("matmul: batch axes", a.slice(0, -2), b.slice(0, -2)), m, n];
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

const matmulOp = defineOp(
  "matmul",
  (context, first: Tensor, second: Tensor) => {
    const [wantsA, wantsB] = context.needsGrad;
    const [a, b] = [rounded(first), rounded(second)];
    const [left, right] = [wantsB && context.save(a, first), wantsA && context.save(b, second)];
    return {
      value: gemm(empty(productShape(a, b), a), a, b),
      backward(dy) {
        if (mode.recording)
          return [right && (() => dy.matmul(right.transpose())), left && (() => left.transpose().matmul(dy))];
        return [
          right && productGradient(dy, transposed(right), first),
          left && productGradient(transposed(left), dy, second),
        ];
      },
    };
  },
  { higherOrder: true },
);

/** The matrix product over the last two axes; the others broadcast. A vector is a row on the left, a column on the right. */
export function matmul(a: Tensor, b: Tensor): Tensor {
  refuseExtra("matmul", arguments, 2);
  checkTensor("matmul", b);
  checkFloating("matmul", a, b);
  const [inner, other] = [a.dims.at(-1), b.dims.at(-2) ?? b.dims[0]];
  if (inner === undefined || inner !== other) {
    const why =
      inner === undefined || other === undefined ? "a scalar has no rows" : `inner sizes ${inner} and ${other} differ`;
    throw new RangeError(`matmul: ${show(a.shape)} × ${show(b.shape)}: ${why}`);
  }
  if (a.dims.length > 1 && b.dims.length > 1 && (a.dims.length === 2 || b.dims.length > 2)) return matmulOp(a, b);
  return composite(() => {
    if (b.dims.length > 2) return matmulOp(a.unsqueeze(0), b).squeeze(-2);
    // A batch against one matrix is one tall product.
    const batch = a.dims.slice(0, -1);
    const left = batch.length === 1 ? a : a.reshape([sizeOf(batch), inner]);
    if (b.dims.length === 1) return matmulOp(left, b.reshape([inner, 1])).reshape(batch);
    return matmulOp(left, b).reshape([...batch, b.dims[1]]);
  });
}

/** `count` rows of a weight or bias, or of its gradient. */
function rowsOf(whole: Tensor, from: number, count: number): Tensor {
  return count === whole.dims[0] ? whole : narrow(whole, 0, from, count);
}

/**
 * The gradients of the weight and the bias that turned x into the outputs from `from` on. One product gives both. It
 * writes into their rows of the weight's whole gradient, so a layer that is used in parts needs no copies.
 */
export function layerGradients(
  gradient: Tensor,
  x: Tensor | false,
  weight: Tensor,
  bias: Tensor | false | undefined,
  from = 0,
): [Gradient, Gradient] {
  const dy = bias ? rows(gradient) : gradient;
  const count = dy.dims[1];
  const part = (whole: Tensor): Tensor => rowsOf(whole, from, count);
  const start = (like: Tensor): Tensor => (count < like.dims[0] ? filled(like.dims, like, 0) : empty(like.dims, like));
  let [dbias, sums]: (Tensor | undefined)[] = [];
  const ofWeight = (input: Tensor, earlier: Tensor | null): Tensor => {
    // If this is the weight's first gradient it is likely the bias's too, and the sums can go straight to their place.
    if (bias && !earlier) dbias = start(bias);
    if (bias) sums = dbias ? part(dbias) : empty([count], bias);
    const dweight = earlier ?? start(weight);
    gemm(part(dweight), transposed(dy), input, { accumulate: earlier !== null, sums });
    return dweight;
  };
  const ofBias = (like: Tensor, earlier: Tensor | null): Tensor => {
    if (dbias && !earlier) return dbias;
    const sum = earlier ?? filled(like.dims, like, 0);
    mapInto(part(sum), "add", part(sum), sums ?? sumTo(dy, part(sum)));
    return sum;
  };
  return [x && ((earlier) => ofWeight(x, earlier)), bias && ((earlier) => ofBias(bias, earlier))];
}

const linearOp = fused(
  defineOp(
    "linear",
    (context, input: Tensor, weight: Tensor, bias: Tensor | undefined, options: LinearOptions) => {
      const { activation, outputs: [from, to] = [0, weight.shape[0]] } = options;
      const [wantsInput, wantsWeight, wantsBias] = context.needsGrad;
      const [vectors, table] = [matrix(rounded(input)), rounded(weight)];
      const epilogue = { bias: bias && rowsOf(bias, from, to - from), activation };
      const y = gemm(
        empty([vectors.shape[0], to - from], vectors),
        vectors,
        transposed(rowsOf(table, from, to - from)),
        epilogue,
      );
      const [x, w] = [wantsWeight && context.save(vectors, input), wantsInput && context.save(table, weight)];
      const rectified = activation && context.save(y);
      const backwardInOps = (gradient: Tensor): Gradient[] => {
        const flat = gradient.reshape(y.dims);
        const dy = rectified ? rectified.le(0).where(0, flat) : flat;
        const whole = (part: Tensor): Tensor => unslice(part, 0, from, weight.dims[0], 1);
        return [
          w && (() => dy.matmul(w.slice(0, from, to)).reshape(input.dims)),
          x && (() => whole(dy.transpose().matmul(x))),
          () => whole(dy.sum(0)),
        ];
      };
      return {
        value: reshape(y, input.shape.with(-1, to - from)),
        backward: (gradient) => {
          if (mode.recording) return backwardInOps(gradient);
          const dy = rectified ? map("reluBackward", matrix(gradient), rectified) : matrix(gradient);
          return [
            w && productGradient(dy, rowsOf(w, from, to - from), input),
            ...layerGradients(dy, x, weight, wantsBias && bias, from),
          ];
        },
      };
    },
    { higherOrder: true },
  ),
  (x, weight, bias, { activation, outputs }) => {
    const part = (whole: Tensor): Tensor => (outputs ? whole.slice(0, ...outputs) : whole);
    const product = x.matmul(part(weight).transpose());
    const y = bias ? product.add(part(bias)) : product;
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

function checkOutputs(outputs: readonly number[], weight: Pick<Tensor, "shape">): void {
  const [from, to] = Array.isArray(outputs) && outputs.length === 2 ? outputs : [];
  if (Number.isInteger(from) && Number.isInteger(to) && from >= 0 && from <= to && to <= weight.shape[0]) return;
  const got = Array.isArray(outputs) ? `[${outputs.slice(0, 3).map(describe).join(", ")}]` : describe(outputs);
  throw new RangeError(`linear: outputs must be [from, to], within the ${weight.shape[0]} of the weight, got ${got}`);
}

/** Returns the options of a linear layer with this weight. */
export function checkLinearOptions(options: LinearOptions, weight: Pick<Tensor, "shape">): LinearOptions {
  const { activation, outputs } = checkOptions("linear", options, ["activation", "outputs"]);
  if (activation !== undefined) checkActivation("linear", activation);
  if (outputs !== undefined) checkOutputs(outputs, weight);
  return options;
}

/** x · weightᵀ + bias, for x [..., in], weight [out, in] and bias [out], and then an activation if one is named. */
export function linear(x: Tensor, weight: Tensor, bias?: Tensor | null, options: LinearOptions = {}): Tensor {
  refuseExtra("linear", arguments, 4);
  checkLinear(x, weight, bias ?? undefined);
  const { activation, outputs } = checkLinearOptions(options, weight);
  // Only ReLU's slope can be read from its output. The others need their input, so they stay apart while recording.
  if (!activation || activation === "relu" || !mode.recording)
    return linearOp(x, weight, bias ?? undefined, { activation, outputs });
  return composite(() => activate(linearOp(x, weight, bias ?? undefined, { outputs }), activation));
}
