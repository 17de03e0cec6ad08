import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { eye } from "../tensor/create.js";
import { empty, expand, gemm, map, mapInto, narrow, reshape, transposed } from "../tensor/kernels.js";
import { show, sizeOf } from "../tensor/layout.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { checkRange, Optimizer, type OptimizerOptions, type Parameters, type Slot } from "./optimizer.js";

/** The options of `Muon`. */
export interface MuonOptions extends OptimizerOptions {
  /** Default 0.95. */
  momentum?: number;
  /** The type of the products that orthogonalise a float32 update: by default float32, but they need little accuracy. */
  precision?: "float32" | "bfloat16";
}

/** Five applications of σ → Aσ + Bσ³ + Cσ⁵ bring a singular value from anywhere in (0.002, 1] to between 0.68 and 1.2. */
const [A, B, C, ITERATIONS] = [3.4445, -4.775, 2.0315, 5];

/** Matrices of one shape are updated together, up to this many elements, which bounds the working memory. */
const BATCH_ELEMENTS = 2 ** 23;

/** Newton and Schulz's iteration, for a batch of matrices whose singular values are at most 1. It spends `start`. */
function orthogonalise(start: Tensor): Tensor {
  const [count, rows, columns] = start.dims;
  const side = Math.min(rows, columns);
  const [gram, inner, factor] = [0, 1, 2].map(() => empty([count, side, side], start));
  const identity = eye(side, { dtype: start.dtype, device: start.device });
  const [a, b] = [A, B].map((weight) => expand(map("mul", identity, weight), gram.dims));
  let [x, next] = [start, empty(start.dims, start)];
  for (let i = 0; i < ITERATIONS; i++, [x, next] = [next, x]) {
    // x ← (A + (B + C g) g) x, where g = x xᵀ; or the mirror of that, if xᵀ x is the smaller.
    if (rows <= columns) gemm(gram, x, transposed(x));
    else gemm(gram, transposed(x), x);
    gemm(factor, mapInto(inner, "mulAdd", gram, C, b), gram, { activation: "add", operand: a });
    if (rows <= columns) gemm(next, factor, x);
    else gemm(next, x, factor);
  }
  return x;
}

/**
 * Muon (Jordan et al., 2024), for the matrices inside a network: Nesterov's momentum, made nearly orthogonal and scaled
 * to the usual size of Adam's step. `weightDecay` is decoupled, and 0.1 by default.
 */
export class Muon extends Optimizer {
  readonly momentum: number;
  readonly precision: "float32" | "bfloat16";

  constructor(parameters: Parameters, options: MuonOptions = {}) {
    refuseExtra("Muon", arguments, 2);
    checkOptions("Muon", options, ["lr", "momentum", "weightDecay", "precision"]);
    const { lr, momentum = 0.95, weightDecay = 0.1, precision = "float32" } = options;
    super(parameters, { lr, weightDecay }, ["velocity"]);
    this.momentum = checkRange("Muon", "momentum", momentum, 1);
    if (precision !== "float32" && precision !== "bfloat16") {
      throw new TypeError(`Muon: precision must be "float32" or "bfloat16", got ${describe(precision)}`);
    }
    this.precision = precision;
    const vector = this.groups.flatMap((group) => group.params).find((parameter) => parameter.dims.length < 2);
    if (vector) throw new RangeError(`Muon: ${show(vector.dims)} is no matrix: give biases and gains to AdamW`);
  }

  protected update(slots: readonly Slot[]): void {
    const alike = new Map<string, Slot[]>();
    for (const slot of slots) {
      const shape = slot.parameter.dims.join();
      if (!alike.get(shape)?.push(slot)) alike.set(shape, [slot]);
    }
    for (const all of alike.values()) {
      const most = Math.ceil(BATCH_ELEMENTS / all[0].parameter.size);
      for (let i = 0; i < all.length; i += most) scope(() => this.#descend(all.slice(i, i + most)));
    }
  }

  /** For parameters of one shape. The axes after the first count as the columns of a matrix. */
  #descend(slots: readonly Slot[]): void {
    const { dims } = slots[0].parameter;
    const [rows, columns] = [dims[0], sizeOf(dims.slice(1))];
    const settings = this.settings(slots, 2, ({ rate, group }) => [
      -0.2 * Math.sqrt(Math.max(rows, columns)) * rate,
      1 - rate * group.weightDecay,
    ]);
    const batch = empty([slots.length, rows, columns], settings);
    const parts = slots.map((_, i) => reshape(narrow(batch, 0, i, 1), dims));
    for (const [i, slot] of slots.entries()) {
      const [velocity, gradient] = [this.moment(slot, "velocity"), slot.parameter.grad as Tensor];
      mapInto(velocity, "mulAdd", velocity, this.momentum, gradient);
      mapInto(parts[i], "mulAdd", velocity, this.momentum, gradient);
    }
    const norms = scope(() => batch.mul(batch).sum([1, 2], { keepDims: true }).sqrt().add(1e-7));
    const unit =
      batch.dtype === "float32" && this.precision === "bfloat16" ? empty(batch.dims, batch, "bfloat16") : batch;
    mapInto(batch, "mul", orthogonalise(mapInto(unit, "div", batch, norms)), settings.alias(norms.dims, [2, 0, 0]));
    for (const [i, { parameter }] of slots.entries()) {
      mapInto(parameter, "mulAdd", parameter, settings.alias([], [], 2 * i + 1), parts[i]);
    }
  }
}
