// Elementwise functions of one tensor. Their scalar forms are in native/core/functions.h.
import { primitive } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { empty, emptyLike, filled, map, mapInto } from "../tensor/kernels.js";
import { checkFloating, checkTensor, type Tensor } from "../tensor/tensor.js";

type Unary = (x: Tensor) => Tensor;
type Slope = (dy: Tensor, saved: Tensor) => Tensor;

/** An op whose gradient is `slope(dy, saved)`, where `saved` is its input x or its output y. */
function unary(name: string, saves: "x" | "y", slope: Slope, integers = false): Unary {
  return primitive(name, (context, x: Tensor) => {
    checkTensor(name, x);
    if (!integers || x.dtype !== "int32") checkFloating(name, x);
    const y = mapInto(emptyLike(x), name, x);
    const saved = context.save(saves === "x" ? x : y);
    return { value: y, backward: (dy) => [slope(dy, saved)] };
  });
}

/** An op whose gradient has a scalar function of its own. `slope` is the same in ops, for `createGraph`. */
function activation(name: string, saves: "x" | "y", slope: Slope, integers = false): Unary {
  const backward = `${name}Backward`;
  return unary(name, saves, (dy, saved) => (mode.recording ? slope(dy, saved) : map(backward, dy, saved)), integers);
}

/** An op that is constant between its jumps, and so has a gradient of 0. */
function stepwise(name: string): Unary {
  return primitive(name, (_, x: Tensor) => {
    checkTensor(name, x);
    if (x.dtype !== "int32") checkFloating(name, x);
    const value = mapInto(emptyLike(x), x.dtype === "int32" && name !== "sign" ? "copy" : name, x);
    return { value, backward: (dy) => [filled(dy.dims, dy, 0)] };
  });
}

/** −1, 0 or 1. NaN gives 0. */
export const sign: Unary = stepwise("sign");
/** Rounds down. */
export const floor: Unary = stepwise("floor");
/** Rounds up. */
export const ceil: Unary = stepwise("ceil");
/** Rounds to the nearest whole number, and a half to the even one. */
export const round: Unary = stepwise("round");
/** −x. */
export const neg: Unary = primitive("neg", (_, x: Tensor) => {
  checkTensor("neg", x);
  if (x.dtype !== "int32") checkFloating("neg", x);
  return { value: mapInto(emptyLike(x), "neg", x), backward: (dy) => [dy.neg()] };
});
/** |x|. Its gradient at 0 is 0. */
export const abs: Unary = unary("abs", "x", (dy, x) => dy.mul(map("sign", x)), true);
/** eˣ. */
export const exp: Unary = unary("exp", "y", (dy, y) => dy.mul(y));
/** The natural logarithm. */
export const log: Unary = unary("log", "x", (dy, x) => dy.div(x));
/** eˣ − 1, which is accurate near 0. */
export const expm1: Unary = unary("expm1", "y", (dy, y) => dy.mul(y.add(1)));
/** log(1 + x), which is accurate near 0. */
export const log1p: Unary = unary("log1p", "x", (dy, x) => dy.div(x.add(1)));
/** log(1 + eˣ), or x itself above 20. */
export const softplus: Unary = unary("softplus", "x", (dy, x) => dy.mul(sigmoid(x)));
/** The error function. */
export const erf: Unary = unary("erf", "x", (dy, x) =>
  dy.mul(
    x
      .pow(2)
      .neg()
      .exp()
      .mul(2 / Math.sqrt(Math.PI)),
  ),
);
/** 1 / √x. */
export const rsqrt: Unary = unary("rsqrt", "y", (dy, y) => dy.mul(y.pow(3).mul(-0.5)));
/** √x. */
export const sqrt: Unary = unary("sqrt", "y", (dy, y) => dy.div(y.mul(2)));
/** The sine of x in radians. */
export const sin: Unary = unary("sin", "x", (dy, x) => dy.mul(x.cos()));
/** The cosine of x in radians. */
export const cos: Unary = unary("cos", "x", (dy, x) => dy.mul(x.sin().neg()));
/** The hyperbolic tangent. */
export const tanh: Unary = activation("tanh", "y", (dy, y) => dy.mul(y.mul(y).neg().add(1)));
/** 1 / (1 + e⁻ˣ). */
export const sigmoid: Unary = activation("sigmoid", "y", (dy, y) => dy.mul(y).mul(y.neg().add(1)));
/** max(0, x). */
export const relu: Unary = activation("relu", "y", (dy, y) => y.le(0).where(0, dy), true);
/** x · sigmoid(x). */
export const silu: Unary = activation("silu", "x", (dy, x) => dy.mul(sigmoid(x)).mul(x.mul(sigmoid(x.neg())).add(1)));

/** Φ(x) + x φ(x), whose own slope is (2 − x²) φ(x). */
const geluSlope = primitive("gelu slope", (context, input: Tensor) => {
  const x = context.save(input);
  const curvature = (square: Tensor): Tensor =>
    square
      .sub(2)
      .mul(square.mul(-0.5).exp())
      .div(-Math.sqrt(2 * Math.PI));
  return { value: mapInto(empty(x.dims, x), "geluBackward", 1, x), backward: (dy) => [dy.mul(curvature(x.mul(x)))] };
});

/** The approximation is x · sigmoid(u), for u = √(8 / π) (x + 0.044715 x³). */
function geluTanhSlope(x: Tensor): Tensor {
  const [linear, cubic] = [x.mul(Math.sqrt(8 / Math.PI)), x.mul(x).mul(0.044715)];
  const u = linear.mul(cubic.add(1));
  return sigmoid(u).mul(sigmoid(u.neg()).mul(linear).mul(cubic.mul(3).add(1)).add(1));
}

const GELUS = new Map([
  ["none", activation("gelu", "x", (dy, x) => dy.mul(geluSlope(x)))],
  ["tanh", activation("geluTanh", "x", (dy, x) => dy.mul(geluTanhSlope(x)))],
]);

/** x · Φ(x), where Φ is the normal distribution function: exact, or GPT-2's approximation of it by tanh. */
export function gelu(x: Tensor, options: { approximate?: "none" | "tanh" } = {}): Tensor {
  refuseExtra("gelu", arguments, 2);
  const byMap = typeof options === "number" && Array.isArray(Array.from(arguments)[2]);
  const { approximate = "none" } = checkOptions("gelu", byMap ? {} : options, ["approximate"]);
  const op = GELUS.get(approximate);
  if (!op) throw new TypeError(`gelu: approximate must be "none" or "tanh", got ${describe(approximate)}`);
  checkFloating("gelu", x);
  return op(x);
}
