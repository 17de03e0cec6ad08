import { primitive } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { refuseExtra } from "../checks/options.js";
import { launch } from "../native/launch.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { empty, rows, transposed } from "../tensor/kernels.js";
import { checkAxis, sizeOf } from "../tensor/layout.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";
import { where } from "./binary.js";
import { composite, fused } from "./fused.js";

function sums(x: Tensor, axis: number): Tensor {
  return x.sum(axis, { keepDims: true });
}

function logSoftmaxGradient(dy: Tensor, y: Tensor, axis: number): Tensor {
  const probabilities = y.exp();
  return where(sums(probabilities, axis).eq(0), 0, dy.sub(probabilities.mul(sums(dy, axis))));
}

/** The kernels work on rows, so `axis` is swapped to the end for them. */
function kernel(name: string, log: boolean): (x: Tensor, axis: number) => Tensor {
  return primitive(name, (context, input: Tensor, axis: number) => {
    const x = transposed(input, axis);
    const result = empty(x.dims, x);
    launch("softmax", rows(result), rows(x), log);
    const value = transposed(result, axis);
    const y = context.save(value);
    const backward = (dy: Tensor): Tensor[] => {
      if (mode.recording) return [log ? logSoftmaxGradient(dy, y, axis) : y.mul(dy.sub(sums(dy.mul(y), axis)))];
      const dx = empty(x.dims, dy);
      launch("softmaxBackward", rows(dx), rows(transposed(dy, axis)), rows(transposed(y, axis)), log);
      return [transposed(dx, axis)];
    };
    return { value, backward };
  });
}

/** x less its maximum along `axis`, the sum of the exponentials of that, and where there is nothing but −∞. */
function terms(x: Tensor, axis: number): { shifted: Tensor; exponentials: Tensor; total: Tensor; dead: Tensor } {
  const top = x.size === 0 ? x.detach() : x.detach().max(axis, { keepDims: true });
  const dead = top.eq(-Infinity);
  const shifted = x.sub(where(dead, 0, top));
  const exponentials = shifted.exp();
  return { shifted, exponentials, total: where(dead, 1, sums(exponentials, axis)), dead };
}

const TWINS = {
  softmax(x: Tensor, axis: number): Tensor {
    const { exponentials, total } = terms(x, axis);
    return exponentials.div(total);
  },
  logSoftmax(x: Tensor, axis: number): Tensor {
    const { shifted, total, dead } = terms(x, axis);
    return where(dead, -Infinity, shifted.sub(total.log()));
  },
};

const OPS = {
  softmax: fused(kernel("softmax", false), TWINS.softmax),
  logSoftmax: fused(kernel("logSoftmax", true), TWINS.logSoftmax),
};

/** The kernel gives a row whole vectors. Many rows as short as this, side by side, are better served by the twin. */
const SHORT_ROW = 8;
const MANY_ROWS = 1024;

function along(name: keyof typeof OPS, x: Tensor, axis: number): Tensor {
  checkFloating(name, x);
  const at = checkAxis(name, x.dims, axis);
  if (x.dims[at] <= SHORT_ROW && sizeOf(x.dims, at + 1) >= MANY_ROWS) {
    return composite(() => TWINS[name](x.to(accumulatorOf(x.dtype)), at).to(x.dtype));
  }
  return OPS[name](x, at);
}

/** exp(x) / Σ exp(x) along `axis`. Values that are all −∞ give zeros. */
export function softmax(x: Tensor, axis = -1): Tensor {
  refuseExtra("softmax", arguments, 2);
  return along("softmax", x, axis);
}

/** The logarithm of `softmax`, computed without rounding small probabilities to zero. */
export function logSoftmax(x: Tensor, axis = -1): Tensor {
  refuseExtra("logSoftmax", arguments, 2);
  return along("logSoftmax", x, axis);
}
