import { primitive } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { refuseExtra } from "../checks/options.js";
import { launch } from "../native/launch.js";
import { empty, map, mapInto, reduce, rows, transposed } from "../tensor/kernels.js";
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

/** The kernels give a row whole vectors. Many rows as short as this, side by side, are better taken together. */
const SHORT_ROW = 8;
const MANY_ROWS = 1024;

function isShort(x: Tensor, axis: number): boolean {
  return x.dims[axis] <= SHORT_ROW && sizeOf(x.dims, axis + 1) >= MANY_ROWS;
}

function ofShortRows(x: Tensor, axis: number, log: boolean): Tensor {
  // The two floors change only a row of nothing but −∞, whose maximum is −∞ and whose sum is 0.
  const atLeast = (y: Tensor, floor: number): Tensor => mapInto(y, "maximum", y, floor);
  const lowest = x.dtype === "float64" ? -Number.MAX_VALUE : -(2 ** 128 - 2 ** 104);
  const shifted = map("sub", x, atLeast(reduce("max", x, [axis]), lowest));
  const exponentials = mapInto(log ? empty(x.dims, x) : shifted, "exp", shifted);
  const total = atLeast(reduce("sum", exponentials, [axis]), 1);
  return mapInto(shifted, log ? "sub" : "div", shifted, log ? mapInto(total, "log", total) : total);
}

/** The kernels work on the last axis, so `axis` is swapped there for them. Given y, the input is its gradient. */
function byKernel(input: Tensor, axis: number, log: boolean, y?: Tensor): Tensor {
  const x = transposed(input, axis);
  const result = empty(x.dims, x);
  if (y) launch("softmaxBackward", rows(result), rows(x), rows(transposed(y, axis)), log);
  else launch("softmax", rows(result), rows(x), log);
  return transposed(result, axis);
}

function kernel(name: string, log: boolean): (x: Tensor, axis: number) => Tensor {
  return primitive(name, (context, x: Tensor, axis: number) => {
    const short = isShort(x, axis);
    const value = short ? ofShortRows(x, axis, log) : byKernel(x, axis, log);
    const y = context.save(value);
    const backward = (dy: Tensor): Tensor[] => {
      if (!short && !mode.recording) return [byKernel(dy, axis, log, y)];
      return [log ? logSoftmaxGradient(dy, y, axis) : y.mul(dy.sub(sums(dy.mul(y), axis)))];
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

function along(name: keyof typeof OPS, x: Tensor, axis: number): Tensor {
  checkFloating(name, x);
  const at = checkAxis(name, x.dims, axis);
  if (x.dtype === "bfloat16" && isShort(x, at)) return composite(() => OPS[name](x.to("float32"), at).to(x.dtype));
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
