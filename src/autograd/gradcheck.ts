import { tensor } from "../tensor/create.js";
import { checkValue } from "../tensor/dtype.js";
import { copy } from "../tensor/kernels.js";
import { contiguousStrides, type Shape, show } from "../tensor/layout.js";
import { checkFunction, checkOptions } from "../tensor/options.js";
import { getRngState, setRngState } from "../tensor/random.js";
import { scope } from "../tensor/scope.js";
import { checkTensor, Tensor } from "../tensor/tensor.js";
import { backward } from "./backward.js";
import "./methods.js";
import { withMode } from "./mode.js";

/** A derivative passes if |backward − differences| ≤ atol + rtol · |differences|. */
export interface GradcheckOptions {
  /** The step of the central differences. Default 1e-6. */
  eps?: number;
  /** Default 1e-5. */
  atol?: number;
  /** Default 1e-3. */
  rtol?: number;
}

/** The index along each axis of the element at `flat` in row-major order. */
function position(flat: number, shape: Shape): number[] {
  return contiguousStrides(shape).map((stride, axis) => Math.floor(flat / stride) % shape[axis]);
}

/** For each element of the output, its gradient with respect to each leaf, by `backward`. */
function jacobianByBackward(run: () => Tensor, shape: Shape, size: number, leaves: Tensor[]): ArrayLike<number>[][] {
  const gradients = leaves.map((leaf) => leaf.accumulated);
  try {
    return Array.from({ length: size }, (_, output) =>
      scope(() => {
        for (const leaf of leaves) leaf.accumulated = null;
        const y = withMode("gradcheck", "recording", true, run);
        const seed = tensor(new Float64Array(size).with(output, 1), { shape, dtype: y.dtype });
        if (y.requiresGrad) backward(y, seed, new Set(leaves));
        const row = leaves.map((leaf) => leaf.grad?.data() ?? new Float64Array(leaf.size));
        for (const leaf of leaves) leaf.dropGradient();
        return row;
      }),
    );
  } finally {
    for (const [i, leaf] of leaves.entries()) leaf.accumulated = gradients[i];
  }
}

/** The derivative of every output with respect to one element of a leaf, which is moved in place and put back. */
function differences(run: () => Tensor, leaf: Tensor, element: number, eps: number): number[] {
  return withMode("gradcheck", "recording", false, () =>
    scope(() => {
      const steps = position(element, leaf.shape);
      const cell = leaf.alias(
        [],
        [],
        leaf.offset + steps.reduce((sum, step, axis) => sum + step * leaf.strides[axis], 0),
      );
      const value = cell.item();
      const at = (moved: number): ArrayLike<number> => {
        cell.assign(moved);
        return run().data();
      };
      try {
        const [above, below] = [at(value + eps), at(value - eps)];
        // An output that stays at −∞, as a masked score does, has not moved.
        return Array.from(above, (high, i) => (high === below[i] ? 0 : (high - below[i]) / (2 * eps)));
      } finally {
        cell.assign(value);
      }
    }),
  );
}

/**
 * Compares the whole Jacobian of `fn(...inputs)` from `backward` with central differences, for each input that has
 * `requiresGrad`. Those must be float64, and may be a module's parameters. Every call of `fn` sees the same random
 * numbers. Throws at the first mismatch, and otherwise returns true. The inputs and their `grad` are left as they were.
 */
export function gradcheck<const Inputs extends readonly unknown[]>(
  fn: (...inputs: Inputs) => Tensor,
  inputs: Inputs,
  options: GradcheckOptions = {},
): true {
  const { eps = 1e-6, atol = 1e-5, rtol = 1e-3 } = checkOptions("gradcheck", options, ["eps", "atol", "rtol"]);
  checkFunction("gradcheck", fn);
  for (const value of [eps, atol, rtol]) checkValue("gradcheck", value, "float64");
  if (!Array.isArray(inputs)) throw new TypeError("gradcheck: the inputs must be given as an array");
  if (!(eps > 0 && atol >= 0 && rtol >= 0)) throw new RangeError("gradcheck: expected eps > 0, atol ≥ 0 and rtol ≥ 0");
  for (const x of inputs) if (x instanceof Tensor) checkTensor("gradcheck", x);
  const rng = getRngState();
  return scope(() => {
    // An input that an op made is checked as a leaf of its own.
    const args = inputs.map((x) =>
      x instanceof Tensor && x.node ? Object.assign(copy(x), { requiresGrad: true }) : x,
    );
    const leaves = [...new Set(args.filter((x): x is Tensor => x instanceof Tensor && x.requiresGrad))];
    if (leaves.length === 0) throw new Error("gradcheck: no input has requiresGrad, so there is nothing to check");
    const run = (): Tensor => {
      setRngState(rng);
      return fn(...(args as readonly unknown[] as Inputs));
    };
    const y = run();
    checkTensor("gradcheck: the function's result", y);
    const coarse = [...leaves, y].find((x) => x.dtype !== "float64");
    if (coarse) throw new TypeError(`gradcheck: finite differences need float64, got ${coarse.dtype}`);

    const jacobian = jacobianByBackward(run, y.shape, y.size, leaves);
    for (const [which, leaf] of leaves.entries()) {
      for (let element = 0; element < leaf.size; element++) {
        differences(run, leaf, element, eps).forEach((expected, output) => {
          const found = jacobian[output][which][element];
          if (Math.abs(found - expected) <= atol + rtol * Math.abs(expected) && Number.isFinite(expected)) return;
          throw new Error(
            `gradcheck: the derivative of output ${show(position(output, y.shape))} with respect to input ` +
              `${args.indexOf(leaf)} at ${show(position(element, leaf.shape))} is ${found} by backward, ` +
              `but ${expected} by finite differences`,
          );
        });
      }
    }
    return true as const;
  });
}
