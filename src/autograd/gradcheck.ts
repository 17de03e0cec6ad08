// Checking derivatives against finite differences.
import { tensor } from "../tensor/create.js";
import { checkValue } from "../tensor/dtype.js";
import { copy, filled, mapInto } from "../tensor/kernels.js";
import { contiguousStrides, type Shape, show } from "../tensor/layout.js";
import { checkCount, checkFunction, checkOptions } from "../tensor/options.js";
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
  /** With 2, second derivatives are checked too, along random directions. Default 1. */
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

/** The slope of each of some values as `x` moves along `direction`. It is moved in place, and put back. */
function differences(values: () => ArrayLike<number>, x: Tensor, direction: Tensor | number, eps: number): number[] {
  using start = copy(x);
  const at = (step: number): ArrayLike<number> => {
    mapInto(x, "mulAdd", direction, step, start);
    return scope(values);
  };
  try {
    const [above, below] = [at(eps), at(-eps)];
    // An output that stays at −∞, as a masked score does, has not moved.
    return Array.from(above, (high, i) => (high === below[i] ? 0 : (high - below[i]) / (2 * eps)));
  } finally {
    mapInto(x, "copy", start);
  }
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
  const values = (): ArrayLike<number> => run().data(); // recorded, since the function may itself call grad
  for (const [which, leaf] of leaves.entries()) {
    for (let element = 0; element < leaf.size; element++) {
      const steps = position(element, leaf.dims);
      using cell = leaf.alias(
        [],
        [],
        steps.reduce((offset, step, axis) => offset + step * leaf.strides[axis], leaf.offset),
      );
      for (const [output, expected] of differences(values, cell, 1, eps).entries()) {
        const found = jacobian[output][which][element];
        if (agrees(found, expected, subject)) continue;
        const what = `the derivative of output ${show(position(output, dims))} with respect to ${names[which]}`;
        throw mismatch(`${what} at ${show(steps)}`, found, expected);
      }
    }
  }
}

function dot(a: Tensor, b: Tensor): number {
  const [left, right] = [a.data(), b.data()];
  let sum = 0;
  for (let i = 0; i < left.length; i++) sum += left[i] * right[i];
  return sum;
}

/**
 * @internal A leaf's gradient is a function of every leaf, and of the gradient that backward was handed. Its part along a
 * random direction is differentiated along another, for each of those in turn. So one wrong element shows, in few passes.
 */
export function checkSecondOrder(subject: Subject): void {
  const { run, leaves, names, eps } = subject;
  let seed = 0;
  const direction = ({ dims }: Tensor): Tensor =>
    redraw({ seed: seed++, calls: 0 }, () => randn(dims, { dtype: "float64" }));
  const gradient = Object.assign(direction(run()), { requiresGrad: true });
  const variables = [...leaves, gradient];
  const [weights, moves] = [leaves.map(direction), variables.map(direction)];
  const project = (gradients: Tensor[]): number[] => gradients.map((each, i) => dot(each, weights[i]));
  const plain = (): number[] => project(gradientsOf(run(), leaves, { gradient }));
  const [expected, slopes] = [plain(), variables.map((x, j) => differences(plain, x, moves[j], eps))];

  const recorded = gradientsOf(run(), leaves, { gradient, createGraph: true });
  for (const [i, found] of project(recorded).entries()) {
    if (!agrees(found, expected[i], subject)) {
      throw mismatch(
        `under createGraph, the gradient of ${names[i]} along a random direction`,
        found,
        expected[i],
        "without",
      );
    }
    const seconds = scope(() =>
      gradientsOf(recorded[i], variables, { gradient: weights[i], retainGraph: true }).map((x, j) => dot(x, moves[j])),
    );
    const j = seconds.findIndex((second, k) => !agrees(second, slopes[k][i], subject));
    if (j < 0) continue;
    const pair = `${names[i]} and ${names[j] ?? "the output's gradient"}`;
    throw mismatch(`the second derivative for ${pair}, along random directions,`, seconds[j], slopes[j][i]);
  }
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
