// Checking derivatives against finite differences.

import { checkCount, checkFunction, checkOptions, refuseExtra } from "../checks/options.js";
import { tensor } from "../tensor/create.js";
import { checkValue } from "../tensor/dtype.js";
import { copy, filled, mapInto, type Operand } from "../tensor/kernels.js";
import { contiguousStrides, type Shape, show } from "../tensor/layout.js";
import { getRngState, randn, redraw, setRngState } from "../tensor/random.js";
import { scope } from "../tensor/scope.js";
import { checkTensor, Tensor } from "../tensor/tensor.js";
import { type GradOptions, grad } from "./backward.js";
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
  /** With 2, second derivatives are checked too, along a random direction. Default 1. */
  order?: 1 | 2;
}

/** A function that gives the same value whenever it is run, the leaves to move, and what to call them. */
interface Subject extends Required<Omit<GradcheckOptions, "order">> {
  run: () => Tensor;
  leaves: Tensor[];
  names: string[];
}

function agrees(found: number, expected: number, { atol, rtol }: Subject): boolean {
  return Math.abs(found - expected) <= atol + rtol * Math.abs(expected) && Number.isFinite(expected);
}

function mismatch(what: string, found: number, expected: number, source = "by finite differences"): Error {
  return new Error(`gradcheck: ${what} is ${found} by backward, but ${expected} ${source}`);
}

/** The index along each axis of the element at `flat` in row-major order. */
function position(flat: number, shape: Shape): number[] {
  return contiguousStrides(shape).map((stride, axis) => Math.floor(flat / stride) % shape[axis]);
}

/** The gradient of `y` for each of `leaves`, which is zeros where it does not depend on one. */
function gradientsOf(y: Tensor, leaves: Tensor[], options: GradOptions): Tensor[] {
  const found = y.requiresGrad ? grad(y, leaves, options) : [];
  return leaves.map((leaf, i) => found[i] ?? filled(leaf.dims, leaf, 0));
}

/** The slopes of some lists of values as `xs` move along `directions`. They are moved in place, and put back. */
function differences(values: () => ArrayLike<number>[], xs: Tensor[], directions: Operand[], eps: number): number[][] {
  return scope(() => {
    const starts = xs.map((x) => copy(x));
    const at = (step: number): ArrayLike<number>[] => {
      for (const [i, x] of xs.entries()) mapInto(x, "mulAdd", directions[i], step, starts[i]);
      return scope(values);
    };
    try {
      const [above, below] = [at(eps), at(-eps)];
      // An output that stays at −∞, as a masked score does, has not moved.
      const slope = (high: number, low: number): number => (high === low ? 0 : (high - low) / (2 * eps));
      return above.map((list, i) => Array.from(list, (high, j) => slope(high, below[i][j])));
    } finally {
      for (const [i, x] of xs.entries()) mapInto(x, "copy", starts[i]);
    }
  });
}

/** Compares the whole Jacobian: a row at a time by backward, and a column at a time by differences. */
function checkFirstOrder(subject: Subject, { dims, size }: Tensor): void {
  const { run, leaves, names, eps } = subject;
  const jacobian = Array.from({ length: size }, (_, output) =>
    scope(() => {
      const gradient = tensor(new Float64Array(size).with(output, 1), { shape: dims });
      return gradientsOf(run(), leaves, { gradient }).map((row) => row.data());
    }),
  );
  const values = (): ArrayLike<number>[] => [run().data()]; // recorded, since the function may itself call grad
  for (const [which, leaf] of leaves.entries()) {
    for (let element = 0; element < leaf.size; element++) {
      const steps = position(element, leaf.dims);
      using cell = leaf.alias(
        [],
        [],
        steps.reduce((offset, step, axis) => offset + step * leaf.strides[axis], leaf.offset),
      );
      for (const [output, expected] of differences(values, [cell], [1], eps)[0].entries()) {
        const found = jacobian[output][which][element];
        if (agrees(found, expected, subject)) continue;
        const what = `the derivative of output ${show(position(output, dims))} with respect to ${names[which]}`;
        throw mismatch(`${what} at ${show(steps)}`, found, expected);
      }
    }
  }
}

/**
 * @internal The gradient is Jᵀv, where v is the gradient that backward was handed. Take its part along a random direction w.
 * The derivative of that is Hw for the leaves, which is how the gradient changes along w, and Jw for v, which is how the
 * output does. Any wrong element of H shows in those, so a few passes check them all.
 */
export function checkSecondOrder(subject: Subject): void {
  const { run, leaves, names, eps } = subject;
  const y = run();
  const draw = (): Tensor[] => [y, ...leaves].map(({ dims }) => randn(dims, { dtype: "float64" }));
  const [gradient, ...directions] = redraw({ seed: 0, calls: 0 }, draw);
  gradient.requiresGrad = true;
  const plain = (): ArrayLike<number>[] => {
    const output = run();
    return [...gradientsOf(output, leaves, { gradient }), output].map((x) => x.data());
  };
  const compare = (tensors: Tensor[], expected: ArrayLike<number>[], what: string, source?: string): void => {
    for (const [i, x] of tensors.entries()) {
      const found = x.data();
      const bad = found.findIndex((value, j) => !agrees(value, expected[i][j], subject));
      if (bad < 0) continue;
      const where = `${names[i] ?? "the output's gradient"} at ${show(position(bad, x.dims))}`;
      throw mismatch(`${what} for ${where}`, found[bad], expected[i][bad], source);
    }
  };

  const recorded = gradientsOf(y, leaves, { gradient, createGraph: true });
  compare(recorded, plain(), "under createGraph, the gradient", "without it");
  const along = recorded.map((x, i) => x.mul(directions[i]).sum()).reduce((a, b) => a.add(b));
  const seconds = gradientsOf(along, [...leaves, gradient], {});
  compare(seconds, differences(plain, leaves, directions, eps), "along a random direction, the second derivative");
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
  refuseExtra("gradcheck", arguments, 3);
  checkOptions("gradcheck", options, ["eps", "atol", "rtol", "order"]);
  const { eps = 1e-6, atol = 1e-5, rtol = 1e-3, order = 1 } = options;
  checkFunction("gradcheck", fn);
  checkCount("gradcheck", "order", order, 1, 2);
  for (const value of [eps, atol, rtol]) checkValue("gradcheck", value, "float64");
  if (!Array.isArray(inputs)) throw new TypeError("gradcheck: the inputs must be given as an array");
  if (!(eps > 0 && atol >= 0 && rtol >= 0)) throw new RangeError("gradcheck: expected eps > 0, atol ≥ 0 and rtol ≥ 0");
  for (const x of inputs) if (x instanceof Tensor) checkTensor("gradcheck", x);
  const rng = getRngState();
  const check = (): void => {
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

    const subject = { run, leaves, names: leaves.map((leaf) => `input ${args.indexOf(leaf)}`), eps, atol, rtol };
    checkFirstOrder(subject, y);
    if (order === 2) checkSecondOrder(subject);
  };
  withMode("gradcheck", "recording", true, () => scope(check));
  return true;
}
