import { primitive } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { refuseExtra } from "../checks/options.js";
import { launch } from "../native/launch.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { empty, rows } from "../tensor/kernels.js";
import { around, checkAxis } from "../tensor/layout.js";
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

/** x less its maximum along `axis`, the sum of the exponentials of that, and where there is nothing but −∞. */
function terms(x: Tensor, axis: number): { shifted: Tensor; exponentials: Tensor; total: Tensor; dead: Tensor } {
  const top = x.size === 0 ? x.detach() : x.detach().max(axis, { keepDims: true });
  const dead = top.eq(-Infinity);
  const shifted = x.sub(where(dead, 0, top));
  const exponentials = shifted.exp();
  return { shifted, exponentials, total: where(dead, 1, exponentials.sum(axis, { keepDims: true })), dead };
}

const TWINS = {
  softmax(x: Tensor, axis = -1): Tensor {
    const { exponentials, total } = terms(x, axis);
    return exponentials.div(total);
  },
  logSoftmax(x: Tensor, axis = -1): Tensor {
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
  if (at === x.dims.length - 1) return OPS[name](x);
  if (x.dims[at] <= SHORT_ROW && around(x.dims, at)[2] >= MANY_ROWS) {
    return composite(() => TWINS[name](x.to(accumulatorOf(x.dtype)), at).to(x.dtype));
  }
  return composite(() => OPS[name](x.transpose(at, -1)).transpose(at, -1));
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
