// Elementwise functions of one tensor. Their scalar forms are in native/core/functions.h.
import { defineOp } from "../autograd/graph.js";
import { describe } from "../tensor/dtype.js";
import { map } from "../tensor/kernels.js";
import { checkOptions } from "../tensor/options.js";
import { checkFloating, checkTensor, type Tensor } from "../tensor/tensor.js";

type Unary = (x: Tensor) => Tensor;

/** An op whose gradient is `slope(dy, saved)`, where `saved` is its input x or its output y. */
function unary(name: string, saves: "x" | "y", slope: (dy: Tensor, saved: Tensor) => Tensor, integers = false): Unary {
  return defineOp(name, (context, x: Tensor) => {
    checkTensor(name, x);
    if (!integers || x.dtype !== "int32") checkFloating(name, x);
    const y = map(name, x);
    const saved = context.save(saves === "x" ? x : y);
    return { value: y, backward: (dy) => [slope(dy, saved)] };
  });
}

/** −x. */
export const neg: Unary = defineOp("neg", (_, x: Tensor) => {
  checkTensor("neg", x);
  if (x.dtype !== "int32") checkFloating("neg", x);
  return { value: map("neg", x), backward: (dy) => [dy.neg()] };
});
/** |x|. Its gradient at 0 is 0. */
export const abs: Unary = unary("abs", "x", (dy, x) => dy.mul(map("sign", x)), true);
/** eˣ. */
export const exp: Unary = unary("exp", "y", (dy, y) => dy.mul(y));
/** The natural logarithm. */
export const log: Unary = unary("log", "x", (dy, x) => dy.div(x));
/** √x. */
export const sqrt: Unary = unary("sqrt", "y", (dy, y) => dy.div(y.mul(2)));
/** The sine of x in radians. */
export const sin: Unary = unary("sin", "x", (dy, x) => dy.mul(x.cos()));
/** The cosine of x in radians. */
export const cos: Unary = unary("cos", "x", (dy, x) => dy.mul(x.sin().neg()));
/** The hyperbolic tangent. */
export const tanh: Unary = unary("tanh", "y", (dy, y) => map("tanhBackward", dy, y));
/** 1 / (1 + e⁻ˣ). */
export const sigmoid: Unary = unary("sigmoid", "y", (dy, y) => map("sigmoidBackward", dy, y));
/** max(0, x). */
export const relu: Unary = unary("relu", "y", (dy, y) => map("reluBackward", dy, y), true);
/** x · sigmoid(x). */
export const silu: Unary = unary("silu", "x", (dy, x) => map("siluBackward", dy, x));

const GELUS = new Map([
  ["none", unary("gelu", "x", (dy, x) => map("geluBackward", dy, x))],
  ["tanh", unary("geluTanh", "x", (dy, x) => map("geluTanhBackward", dy, x))],
]);

/** x · Φ(x), where Φ is the normal distribution function: exact, or GPT-2's approximation of it by tanh. */
export function gelu(x: Tensor, options: { approximate?: "none" | "tanh" } = {}): Tensor {
  const { approximate = "none" } = checkOptions("gelu", options, ["approximate"]);
  const op = GELUS.get(approximate);
  if (!op) throw new TypeError(`gelu: approximate must be "none" or "tanh", got ${describe(approximate)}`);
  checkFloating("gelu", x);
  return op(x);
}
