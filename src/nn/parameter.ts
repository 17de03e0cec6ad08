// Which tensors are learned.

import { noGrad } from "../autograd/mode.js";
import { refuseExtra } from "../checks/options.js";
import { BYTES } from "../tensor/dtype.js";
import { isContiguous, sameShape, show } from "../tensor/layout.js";
import { keep } from "../tensor/scope.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";

const learned = new WeakSet<Tensor>();

/** Inputs that a `forward` has stored in a field. They are not its parameters, even if they want a gradient. */
export const storedInputs: WeakSet<Tensor> = new WeakSet();

function ownsItsMemory({ store, size, dtype, dims, strides }: Tensor): boolean {
  const whole = store.bytes === size * BYTES[dtype] && isContiguous(dims, strides);
  return whole && store.holders === 1 && !store.borrowed;
}

/** Marks `x` as learned, for a module to store in a field, and returns it. It belongs to no scope. */
export function parameter(x: Tensor): Tensor {
  refuseExtra("parameter", arguments, 1);
  checkFloating("parameter", x);
  if (learned.has(x)) return x;
  const leaf = x.node ? x.detach() : x;
  // So that a step changes nothing else.
  if (!ownsItsMemory(leaf)) {
    using own = noGrad(() => leaf.clone());
    leaf.become(own);
  }
  leaf.requiresGrad = true;
  leaf.store.learned = true;
  learned.add(leaf);
  return keep(leaf);
}

/** Whether a tensor that a module holds is learned. A leaf that wants a gradient is, from now on. */
export function isParameter(x: Tensor): boolean {
  if (x.requiresGrad && !x.node && !x.disposed && !storedInputs.has(x)) parameter(x);
  return learned.has(x);
}

/** `parameter`, for a tensor that a user gave to a module that needs this shape. */
export function checkedParameter(op: string, x: Tensor, shape: readonly number[]): Tensor {
  checkFloating(op, x);
  if (sameShape(x.shape, shape)) return parameter(x);
  throw new RangeError(`${op} must be ${show(shape)}, got ${show(x.shape)}`);
}
