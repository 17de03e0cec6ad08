// Cross-entropy with label smoothing (section 5.4 of the paper), alone and fused with the product that makes the logits.

import { defineOp, type Gradient } from "../autograd/graph.js";
import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { hasKernel } from "../native/devices.js";
import { launch } from "../native/launch.js";
import { countOperations } from "../native/observers.js";
import { tensor } from "../tensor/create.js";
import { accumulatorOf, BYTES, checkValue, type DType, isFloating } from "../tensor/dtype.js";
import * as kernels from "../tensor/kernels.js";
import { type Shape, sameShape, show } from "../tensor/layout.js";
import { rounded } from "../tensor/rounded.js";
import { scope } from "../tensor/scope.js";
import { checkFloating, checkIndices, checkTensor, checkTogether, type Tensor } from "../tensor/tensor.js";
import { where } from "./binary.js";
import { composite, fused } from "./fused.js";

/** The options of both cross-entropies. */
export interface CrossEntropyOptions {
  /** The share of each target's probability that is spread evenly over all classes. Default 0. */
  labelSmoothing?: number;
  /** Rows with this target count for nothing. Default −100. */
  ignoreIndex?: number;
  /** "mean", the default, divides by the number of rows that count, and gives 0 if none does. */
  reduction?: "mean" | "sum" | "none";
}

const KEYS = ["labelSmoothing", "ignoreIndex", "reduction"];

type Settings = Required<CrossEntropyOptions>;

function checkTargets(op: string, x: Tensor, logits: Shape, targets: Tensor): void {
  checkIndices(op, "the targets", targets);
  checkTogether(op, x, targets);
  if (logits.length === 0 || !sameShape(logits.slice(0, -1), targets.shape)) {
    throw new RangeError(
      `${op}: logits ${show(logits)} and targets ${show(targets.shape)} must be [..., classes] and [...]`,
    );
  }
}

function checkSettings(op: string, options: CrossEntropyOptions): Settings {
  const { labelSmoothing = 0, ignoreIndex = -100, reduction = "mean" } = checkOptions(op, options, KEYS);
  if (typeof labelSmoothing !== "number" || !(labelSmoothing >= 0 && labelSmoothing <= 1)) {
    throw new RangeError(`${op}: labelSmoothing must be from 0 to 1, got ${describe(labelSmoothing)}`);
  }
  if (!["mean", "sum", "none"].includes(reduction)) {
    throw new TypeError(`${op}: reduction must be "mean", "sum" or "none", got ${describe(reduction)}`);
  }
  return { labelSmoothing, ignoreIndex: checkValue(`${op}: ignoreIndex`, ignoreIndex, "int32"), reduction };
}

/** What the sum of the rows' losses is divided by. */
function divisor(targets: Tensor, { ignoreIndex, reduction }: Settings, dtype: DType): Tensor {
  if (reduction !== "mean") return tensor(1, { dtype, device: targets.device });
  const count = kernels.sumTo(kernels.map("ne", targets, ignoreIndex), { dims: [], dtype: "int32" });
  return kernels.mapInto(kernels.empty([], count, dtype), "maximum", count, 1);
}

function reduceLosses(losses: Tensor, targets: Tensor, settings: Settings, count?: Tensor): Tensor {
  if (settings.reduction === "none") return losses.reshape(targets.shape);
  return losses.sum().div(count ?? divisor(targets, settings, losses.dtype));
}

/** The gradient of each row's loss, given that of the reduced loss. */
function rowGradients(dy: Tensor, targets: Tensor, settings: Settings): Tensor {
  return dy
    .div(divisor(targets, settings, dy.dtype))
    .expand(targets.shape)
    .reshape([targets.size]);
}

const crossEntropyOp = fused(
  defineOp("crossEntropy", (context, input: Tensor, labels: Tensor, settings: Settings) => {
    const [logits, targets] = [context.save(kernels.rows(input)), context.save(labels)];
    const run = (losses?: Tensor, dlogits?: Tensor, dlosses?: Tensor): void => {
      const { labelSmoothing, ignoreIndex } = settings;
      launch(
        "crossEntropy",
        losses,
        dlogits,
        logits,
        targets.reshape([targets.size]),
        dlosses,
        labelSmoothing,
        ignoreIndex,
      );
    };
    const losses = kernels.empty([targets.size], logits, accumulatorOf(logits.dtype));
    run(losses);
    const backward = (dy: Tensor): Gradient[] => {
      const dlogits = kernels.empty(input.shape, logits);
      run(undefined, kernels.rows(dlogits), rowGradients(dy, targets, settings));
      return [dlogits, null];
    };
    return { value: reduceLosses(losses, targets, settings), backward };
  }),
  (logits, targets, settings) => {
    const { labelSmoothing, ignoreIndex } = settings;
    const counted = targets.ne(ignoreIndex);
    const logp = where(counted.unsqueeze(-1), logits, 0).to(accumulatorOf(logits.dtype)).logSoftmax();
    let losses = logp
      .gather(-1, where(counted, targets, 0).unsqueeze(-1))
      .squeeze(-1)
      .mul(labelSmoothing - 1);
    if (labelSmoothing > 0) losses = losses.sub(logp.mean(-1).mul(labelSmoothing));
    return reduceLosses(where(counted, losses, 0), targets, settings);
  },
);

/** The cross-entropy against a distribution for each row, or with a weight for each class: rare enough to be made of ops. */
function generalCrossEntropy(logits: Tensor, targets: Tensor, weight: Tensor | undefined, settings: Settings): Tensor {
  const { labelSmoothing, ignoreIndex, reduction } = settings;
  const [dtype, classes] = [accumulatorOf(logits.dtype), logits.dims[logits.dims.length - 1]];
  const weighted = (x: Tensor): Tensor => (weight ? x.mul(weight.to(dtype)) : x);
  const reduced = (losses: Tensor, count: Tensor | number): Tensor =>
    reduction === "none" ? losses : losses.sum().div(reduction === "sum" ? 1 : count);
  // A class with no share counts for nothing, even if its logit is −∞.
  const against = (shares: Tensor, from: Tensor): Tensor => {
    const logp = from.to(dtype).logSoftmax();
    return where(logp.eq(-Infinity).logicalAnd(shares.eq(0)), 0, logp)
      .mul(shares)
      .sum(-1)
      .neg();
  };
  if (targets.dtype !== "int32") {
    const given = targets.to(dtype);
    const shares = labelSmoothing > 0 ? given.mul(1 - labelSmoothing).add(labelSmoothing / classes) : given;
    return reduced(against(weighted(shares), logits), Math.max(1, logits.size / classes || 0));
  }
  const counted = targets.ne(ignoreIndex);
  let losses = crossEntropyOp(logits, targets, { ignoreIndex, labelSmoothing: 0, reduction: "none" });
  const own = where(
    counted,
    (weight as Tensor)
      .to(dtype)
      .indexSelect(0, where(counted, targets, 0).flatten())
      .reshape(targets.dims),
    0,
  );
  losses = losses.mul(own.mul(1 - labelSmoothing));
  if (labelSmoothing > 0) {
    const even = against(
      weighted(kernels.filled([], losses, labelSmoothing / classes)),
      where(counted.unsqueeze(-1), logits, 0),
    );
    losses = losses.add(where(counted, even, 0));
  }
  const total = own.sum();
  return reduced(losses, where(total.eq(0), 1, total));
}

/**
 * The cross-entropy of softmax(logits) [..., classes] against int32 class numbers [...], or against probabilities
 * [..., classes]. `weight` [classes] scales each class's part.
 */
export function crossEntropy(
  logits: Tensor,
  targets: Tensor,
  options: CrossEntropyOptions & { weight?: Tensor } = {},
): Tensor {
  refuseExtra("crossEntropy", arguments, 3);
  const op = "crossEntropy";
  const { weight, labelSmoothing, ignoreIndex, reduction } = checkOptions(op, options, [...KEYS, "weight"]);
  checkFloating(op, logits);
  checkTensor(op, targets);
  const soft = isFloating(targets.dtype) && logits.dims.length > 0 && sameShape(targets.dims, logits.dims);
  if (!soft) checkTargets(op, logits, logits.dims, targets);
  const settings = checkSettings(op, { labelSmoothing, ignoreIndex, reduction });
  if (!soft && weight === undefined) return crossEntropyOp(logits, targets, settings);
  checkFloating(op, logits, weight, soft ? targets : undefined);
  if (soft && ignoreIndex !== undefined)
    throw new TypeError(`${op}: ignoreIndex is for class numbers, not probabilities`);
  if (weight && !sameShape(weight.dims, logits.dims.slice(-1))) {
    throw new RangeError(
      `${op}: weight ${show(weight.dims)} must have one number for each class of ${show(logits.dims)}`,
    );
  }
  return composite(() => generalCrossEntropy(logits, targets, weight, settings));
}

/** A GPU's cache line. Each row of logits starts at one, so that no tile of a product straddles two. */
const LINE_BYTES = 128;

/** Rows at a time: enough to pay for reading the weight and adding to its gradient, which takes more on a GPU. */
function chunkRows({ shape: [rows, width], device }: Tensor): number {
  return Math.ceil(rows / Math.ceil(rows / Math.max(256, device === "cpu" ? width : Math.min(16 * width, 8192))));
}

/** Up to this width the logits cost as much to store as to compute, and the kernel that keeps them in cache is quicker. */
const NARROW = 256;

function inTiles(x: Tensor, { shape: [classes, width], dtype }: Tensor): boolean {
  const fits = width > 0 && width <= NARROW && classes > 0 && classes <= 2 ** 24;
  return fits && x.dtype === dtype && hasKernel(x.device, "linearCrossEntropy");
}

/** The losses of x · weightᵀ a chunk of rows at a time, and, given each row's gradient, those of x and weight. */
function sweep(
  [input, table, targets]: readonly Tensor[],
  settings: Settings,
  wants: readonly boolean[] = [],
  dlosses?: Tensor,
): { losses: Tensor; gradients: (Tensor | null)[] } {
  const [x, weight] = [kernels.matrix(rounded(input)), rounded(table)];
  const [rows, classes] = [x.shape[0], weight.shape[0]];
  const wide = { dtype: accumulatorOf(x.dtype), device: x.device };
  const losses = kernels.empty([rows], wide);
  const tiled = inTiles(x, weight);
  const dx = wants[0] ? kernels.empty(x.shape, tiled ? wide : input) : null;
  const dweight = wants[1]
    ? rows > 0
      ? kernels.empty(weight.shape, wide)
      : kernels.filled(weight.shape, wide, 0)
    : null;
  const labels = targets.reshape([rows]);
  const pitch = (Math.ceil((classes * BYTES[x.dtype]) / LINE_BYTES) * LINE_BYTES) / BYTES[x.dtype];
  const { labelSmoothing, ignoreIndex } = settings;
  if (tiled) {
    countOperations(() => 2 * rows * weight.size * (1 + Number(Boolean(dx)) + Number(Boolean(dweight))));
    const operands = [dx ?? undefined, dweight ?? undefined, kernels.rows(x), kernels.rows(weight), labels, dlosses];
    launch("linearCrossEntropy", losses, ...operands, labelSmoothing, ignoreIndex);
  }
  for (let first = 0, step = chunkRows(x); !tiled && first < rows; first += step) {
    scope(() => {
      const chunk = (whole: Tensor): Tensor => kernels.narrow(whole, 0, first, Math.min(step, rows - first));
      const padded = kernels.empty([chunk(x).shape[0], pitch], x);
      const logits = kernels.gemm(kernels.narrow(padded, 1, 0, classes), chunk(x), kernels.transposed(weight));
      const [dlogits, scales] = dlosses ? [logits, chunk(dlosses)] : [];
      launch("crossEntropy", chunk(losses), dlogits, logits, chunk(labels), scales, labelSmoothing, ignoreIndex);
      if (dx) kernels.gemm(chunk(dx), logits, weight);
      if (dweight) kernels.gemm(dweight, kernels.transposed(logits), chunk(x), { accumulate: first > 0 });
    });
  }
  return { losses, gradients: [dx?.reshape(input.shape).to(input.dtype) ?? null, dweight?.to(table.dtype) ?? null] };
}

const linearCrossEntropyOp = fused(
  defineOp("linearCrossEntropy", (context, x: Tensor, weight: Tensor, targets: Tensor, settings: Settings) => {
    const wants = context.needsGrad;
    if (settings.reduction === "none" || wants.length === 0) {
      const operands = [x, weight, targets].map((operand) => context.save(operand));
      return {
        value: reduceLosses(sweep(operands, settings).losses, targets, settings),
        backward: (dy) => [...sweep(operands, settings, wants, dy.reshape([dy.size])).gradients, null],
      };
    }
    // The gradients of a scalar are known up to a factor, so take them now, while each chunk's logits are at hand.
    const count = divisor(targets, settings, accumulatorOf(x.dtype));
    const share = kernels.mapInto(kernels.empty([], count), "div", 1, count).expand([targets.size]);
    const { losses, gradients } = sweep([x, weight, targets], settings, wants, share);
    const saved = gradients.map((gradient) => gradient && context.save(gradient));
    const scaled = (gradient: Tensor, dy: Tensor, sum: Tensor | null): Tensor =>
      kernels.mapInto(
        sum ?? (context.lastUse ? gradient : kernels.empty(gradient.dims, gradient)),
        "mulAdd",
        gradient,
        dy,
        sum ?? 0,
      );
    return {
      value: reduceLosses(losses, targets, settings, count),
      backward: (dy) => [...saved.map((gradient): Gradient => gradient && ((sum) => scaled(gradient, dy, sum))), null],
    };
  }),
  (x, weight, targets, settings) => crossEntropy(x.linear(weight), targets, settings),
);

/** crossEntropy(linear(x, weight), targets), computed a chunk of rows at a time so that it never holds all the logits. */
export function linearCrossEntropy(
  x: Tensor,
  weight: Tensor,
  targets: Tensor,
  options: CrossEntropyOptions = {},
): Tensor {
  refuseExtra("linearCrossEntropy", arguments, 4);
  const op = "linearCrossEntropy";
  checkTensor(op, weight);
  checkFloating(op, x, weight);
  if (weight.shape.length !== 2 || x.shape.at(-1) !== weight.shape[1]) {
    throw new RangeError(
      `${op}: x ${show(x.shape)} and weight ${show(weight.shape)} must be [..., in] and [classes, in]`,
    );
  }
  checkTargets(op, x, x.shape.with(-1, weight.shape[0]), targets);
  return linearCrossEntropyOp(x, weight, targets, checkSettings(op, options));
}
