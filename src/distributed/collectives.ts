// All-reduce and broadcast. They are launched as kernels are, so `capture` records them and a GPU queues them.

import { describe } from "../checks/describe.js";
import { refuseExtra } from "../checks/options.js";
import { launch } from "../native/launch.js";
import { accumulatorOf, type DType } from "../tensor/dtype.js";
import { contiguous, converted, mapInto, type Reduction } from "../tensor/kernels.js";
import { show } from "../tensor/layout.js";
import { scope } from "../tensor/scope.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";
import { world } from "./world.js";

/** In the order of `Collective::Kind` in native/core/kernels.h. */
const KINDS = ["sum", "max", "min", "broadcast", "wait"] as const;

type Kind = (typeof KINDS)[number];

/**
 * Begins a collective on x, which is contiguous, and returns at once. x must be held and left alone until a "wait" on
 * any tensor of its device, which ends all that have begun.
 */
export function collective(op: string, kind: Kind, x: Tensor, root = 0): void {
  if (!world().connected) return;
  const { store, dtype, offset } = x;
  try {
    launch("collective", KINDS.indexOf(kind), { store, dtype, offset, dims: [x.size], strides: [1] }, root);
  } catch (cause) {
    throw new Error((cause as Error).message.replace(/^\w+: heed addon/, op), { cause });
  }
  if (kind !== "wait") store.version++;
}

function inPlace(op: string, kind: Kind, x: Tensor, dtype: DType, root?: number): Tensor {
  if (x.shape.some((size, axis) => size > 1 && x.strides[axis] === 0)) {
    throw new Error(`${op}: this ${show(x.shape)} is a broadcast view, whose elements share memory`);
  }
  scope(() => {
    const dense = contiguous(converted(x, dtype));
    collective(op, kind, dense, root);
    collective(op, "wait", dense);
    if (dense !== x) mapInto(x, "copy", dense);
  });
  return x;
}

/** Overwrites x, on every rank, with its sum, maximum or minimum over all ranks, and returns it. No gradient flows. */
export function allReduce(x: Tensor, reduction: Reduction = "sum"): Tensor {
  refuseExtra("allReduce", arguments, 2);
  checkTensor("allReduce", x);
  if (!KINDS.slice(0, 3).includes(reduction)) {
    throw new TypeError(`allReduce: expected "sum", "max" or "min", got ${describe(reduction)}`);
  }
  if (x.dtype === "bool") throw new TypeError('allReduce: bool cannot be reduced: use to("int32")');
  return inPlace("allReduce", reduction, x, accumulatorOf(x.dtype));
}

/** Overwrites x, on every rank, with the values that it has on rank `root`, and returns it. No gradient flows. */
export function broadcast(x: Tensor, root = 0): Tensor {
  refuseExtra("broadcast", arguments, 2);
  checkTensor("broadcast", x);
  const { size } = world();
  if (!Number.isInteger(root) || root < 0 || root >= size) {
    throw new RangeError(`broadcast: the root must be a rank from 0 to ${size - 1}, got ${describe(root)}`);
  }
  return inPlace("broadcast", "broadcast", x, x.dtype, root);
}
