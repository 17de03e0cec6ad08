// Elementwise arithmetic. The engine sums each gradient over the axes along which its operand was broadcast.
import { type Context, type Gradient, primitive } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { empty, emptyLike, map, mapInto, type Operand } from "../tensor/kernels.js";
import { broadcastShapes, type Shape, sameShape } from "../tensor/layout.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";
import { ofTensors, wanted } from "./fused.js";
import { eq, ge, gt, le, lt } from "./logic.js";
import { checkOperands, combine, type Domain } from "./operands.js";

type Binary = (a: Tensor | number, b: Tensor | number) => Tensor;

/** The gradient of one operand. `uses` names the operands that it reads, which are saved only if it is wanted. */
type Slope = [uses: "" | "a" | "b" | "ab", gradient: (dy: Tensor, a: Operand, b: Operand) => Gradient];

/** Powers that have a scalar function of their own, which is many times as fast. */
const POWERS = new Map<Operand, string>([
  [1, "copy"],
  [2, "square"],
  [3, "cube"],
  [-1, "reciprocal"],
  [-2, "inverseSquare"],
  [0.5, "sqrt"],
  [-0.5, "rsqrt"],
]);

function binary(name: string, domain: Domain, [usesA, slopeA]: Slope, [usesB, slopeB]: Slope): Binary {
  const reads = (uses: string): number => (uses.includes("a") ? 1 : 0) | (uses.includes("b") ? 2 : 0);
  const [readsA, readsB] = [reads(usesA), reads(usesB)];
  return primitive(name, (context: Context, a: Operand, b: Operand) => {
    const value = combine(name, (name === "pow" && POWERS.get(b)) || name, a, b, domain);
    const { needsGrad } = context;
    const wantsA = typeof a === "object" && needsGrad[0];
    const wantsB = typeof b === "object" && needsGrad[needsGrad.length - 1];
    const read = (wantsA ? readsA : 0) | (wantsB ? readsB : 0);
    const left = typeof a === "object" && read & 1 ? context.save(a) : a;
    const right = typeof b === "object" && read & 2 ? context.save(b) : b;
    const backward = (dy: Tensor): Gradient[] => {
      const da = wantsA && slopeA(dy, left, right);
      const db = wantsB && slopeB(dy, left, right);
      return typeof left === "object" ? [da, db] : [db];
    };
    return { value, backward };
  });
}

/** a + b. */
export const add: Binary = binary("add", "numeric", ["", (dy) => dy], ["", (dy) => dy]);

/** a − b. */
export const sub: Binary = binary("sub", "numeric", ["", (dy) => dy], ["", (dy) => dy.neg()]);

/** dy · factor, as the gradient of x. Unless x was broadcast, the product is added to x's sum as it is made. */
function times(dy: Tensor, factor: Operand, x: Tensor): Gradient {
  if (mode.recording) return mul(dy, factor);
  if (x.dtype !== dy.dtype || !sameShape(x.dims, dy.dims)) return map("mul", dy, factor);
  return (sum) => (sum ? mapInto(sum, "mulAdd", dy, factor, sum) : map("mul", dy, factor));
}

/** a · b, element by element. */
export const mul: Binary = binary(
  "mul",
  "numeric",
  ["b", (dy, a, b) => times(dy, b, a as Tensor)],
  ["a", (dy, a, b) => times(dy, a, b as Tensor)],
);

/** a / b. */
export const div: Binary = binary(
  "div",
  "floating",
  ["b", (dy, _, b) => dy.div(b)],
  ["ab", (dy, a, b) => dy.mul(div(a, b).div(b)).neg()],
);

/** a to the power b. Where a or b is 0, a gradient that would be 0 · ∞ is 0. */
export const pow: Binary = binary(
  "pow",
  "floating",
  [
    "ab",
    (dy, a, b) => {
      if (typeof b === "number") return b === 0 ? dy.mul(0) : dy.mul(b === 2 ? a : pow(a, b - 1)).mul(b);
      return dy.mul(where(eq(b, 0), 0, pow(a, b.sub(1)).mul(b)));
    },
  ],
  [
    "ab",
    (dy, a, b) => {
      const logarithm = typeof a === "number" ? Math.log(a || 1) : where(eq(a, 0), 1, a).log();
      return dy.mul(pow(a, b)).mul(logarithm);
    },
  ],
);

/** dy, but nothing where an operand lost, and half where it tied. */
function share(dy: Tensor, lost: Tensor, tied: Tensor): Tensor {
  return where(lost, 0, where(tied, dy.mul(0.5), dy));
}

/** The larger of a and b, or NaN if either is. Equals share the gradient. */
export const maximum: Binary = binary(
  "maximum",
  "any",
  ["ab", (dy, a, b) => share(dy, lt(a, b), eq(a, b))],
  ["ab", (dy, a, b) => share(dy, gt(a, b), eq(a, b))],
);

/** The smaller of a and b, or NaN if either is. Equals share the gradient. */
export const minimum: Binary = binary(
  "minimum",
  "any",
  ["ab", (dy, a, b) => share(dy, gt(a, b), eq(a, b))],
  ["ab", (dy, a, b) => share(dy, lt(a, b), eq(a, b))],
);

const clampOp = primitive("clamp", (context, input: Tensor, low: Operand, high: Operand) => {
  const operands = [input, low, high];
  const shape = operands.reduce(
    (all: Shape, x) => (typeof x === "number" ? all : broadcastShapes("clamp", all, x.dims)),
    input.dims,
  );
  const [wantsX, wantsMin, wantsMax] = wanted(context.needsGrad, operands);
  const [x, min, max] = operands.map((each) => (typeof each === "number" ? each : context.save(each)));
  // Where the bounds cross, the upper one wins.
  const backward = (dy: Tensor): Gradient[] =>
    ofTensors(operands, [
      wantsX && where(ge(x, min).logicalAnd(le(x, max)), dy, 0),
      wantsMin && where(lt(x, min).logicalAnd(lt(min, max)), dy, 0),
      wantsMax && where(gt(x, max).logicalOr(gt(min, max)), dy, 0),
    ]);
  return {
    value: mapInto(sameShape(shape, input.dims) ? emptyLike(input) : empty(shape, input), "clamp", x, min, max),
    backward,
  };
});

/** x, raised to `min` and then lowered to `max`. Each is a number or a tensor, and one may be left out. */
export function clamp(x: Tensor, bounds: { min?: Tensor | number; max?: Tensor | number }): Tensor {
  refuseExtra("clamp", arguments, 2);
  const { min, max } = checkOptions("clamp", bounds, ["min", "max"]);
  checkTensor("clamp", x);
  if (min === undefined && max === undefined) throw new TypeError("clamp: give min, max or both");
  for (const bound of [min, max]) if (bound !== undefined) checkOperands("clamp", x, bound, "numeric");
  return clampOp(x, min ?? -Infinity, max ?? Infinity);
}

/** a where the bool `condition` is true, and b elsewhere. Two plain numbers give float32. */
export const where: (condition: Tensor, a: Tensor | number, b: Tensor | number) => Tensor = primitive(
  "where",
  (context, condition: Tensor, a: Operand, b: Operand) => {
    checkTensor("where", condition);
    if (condition.dtype !== "bool") throw new TypeError(`where: the condition must be bool, got ${condition.dtype}`);
    const dtype =
      typeof a === "number" && typeof b === "number" ? "float32" : checkOperands("where", a, b, "any").dtype;
    let { shape } = condition;
    for (const x of [a, b]) if (typeof x === "object") shape = broadcastShapes("where", shape, x.shape);
    const [, wantsA, wantsB] = wanted(context.needsGrad, [condition, a, b]);
    const chosen = context.save(condition);
    return {
      value: mapInto(
        sameShape(shape, condition.dims) ? emptyLike(condition, dtype) : empty(shape, condition, dtype),
        "where",
        condition,
        a,
        b,
      ),
      backward: (dy) => [null, ...ofTensors([a, b], [wantsA && where(chosen, dy, 0), wantsB && where(chosen, 0, dy)])],
    };
  },
);
