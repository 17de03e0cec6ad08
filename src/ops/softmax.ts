import { primitive } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { launch } from "../native/launch.js";
import { empty, rows } from "../tensor/kernels.js";
import { checkAxis } from "../tensor/layout.js";
import { refuseExtra } from "../tensor/options.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";
import { where } from "./binary.js";
import { composite, fused } from "./fused.js";

function rowSums(x: Tensor): Tensor {
  return x.sum(-1, { keepDims: true });
}

function logSoftmaxGradient(dy: Tensor, y: Tensor): Tensor {
  const probabilities = y.exp();
  return where(rowSums(probabilities).eq(0), 0, dy.sub(probabilities.mul(rowSums(dy))));
}

function kernel(name: string, log: boolean): (x: Tensor) => Tensor {
  return primitive(name, (context, x: Tensor) => {
    const y = context.save(empty(x.shape, x));
    launch("softmax", rows(y), rows(x), log);
    const backward = (dy: Tensor): Tensor[] => {
      if (mode.recording) return [log ? logSoftmaxGradient(dy, y) : y.mul(dy.sub(rowSums(dy.mul(y))))];
      const dx = empty(dy.shape, dy);
      launch("softmaxBackward", rows(dx), rows(dy), rows(y), log);
      return [dx];
    };
    return { value: y, backward };
  });
}

/** x less the maximum of its row, the sum of the exponentials of that, and the rows that hold nothing but −∞. */
function terms(x: Tensor): { shifted: Tensor; total: Tensor; dead: Tensor } {
  const top = x.size === 0 ? x.detach() : x.detach().max(-1, { keepDims: true });
  const dead = top.eq(-Infinity);
  const shifted = x.sub(where(dead, 0, top));
  return { shifted, total: where(dead, 1, shifted.exp().sum(-1, { keepDims: true })), dead };
}

const OPS = {
  softmax: fused(kernel("softmax", false), (x) => {
    const { shifted, total } = terms(x);
    return shifted.exp().div(total);
  }),
  logSoftmax: fused(kernel("logSoftmax", true), (x) => {
    const { shifted, total, dead } = terms(x);
    return where(dead, -Infinity, shifted.sub(total.log()));
  }),
};

function along(name: keyof typeof OPS, x: Tensor, axis: number): Tensor {
  checkFloating(name, x);
  if (checkAxis(name, x.shape, axis) === x.shape.length - 1) return OPS[name](x);
  return composite(() => OPS[name](x.transpose(axis, -1)).transpose(axis, -1));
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
