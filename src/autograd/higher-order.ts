// What `createGraph` needs beyond the ops' own backward functions: saved tensors that are part of the graph again, and
// the engine's own sums and copies as ops.
import type { DType } from "../tensor/dtype.js";
import { converted, copy, expand, map, reshape, sumTo } from "../tensor/kernels.js";
import { type Shape, sameShape } from "../tensor/layout.js";
import type { Tensor } from "../tensor/tensor.js";
import { defineOp, type OpResult } from "./graph.js";
import { Node, type Target, targetOf } from "./node.js";

type Like = { dims: Shape; dtype: DType };

function linearOp<Args extends unknown[]>(
  name: string,
  define: (...args: Args) => OpResult,
): (...args: Args) => Tensor {
  return defineOp(name, (_, ...args: Args) => define(...args), { higherOrder: true });
}

export const plus = linearOp("add", (a: Tensor, b: Tensor) => ({
  value: map("add", a, b),
  backward: (dy) => [dy, dy],
}));

export const copied = linearOp("clone", (x: Tensor) => ({ value: copy(x), backward: (dy) => [dy] }));

/** `sumTo`, whose gradient is `spread`, whose gradient the engine sums. */
export const summedTo = linearOp("sum", (x: Tensor, like: Like) => ({
  value: sumTo(x, like),
  backward: (dy) => [spread(dy, x.dims, x.dtype)],
}));

const spread = linearOp("expand", (x: Tensor, dims: Shape, dtype: DType) => ({
  value: expand(converted(x, dtype), dims),
  backward: (dy) => [dy],
}));

const reshaped: (x: Tensor, dims: Shape) => Tensor = linearOp("reshape", (x: Tensor, dims: Shape) => ({
  value: reshape(x, dims),
  backward: (dy) => [reshaped(dy, x.dims)],
}));

/** Puts `x`, which is outside the graph and holds the values of `target`, back in it. */
function link(x: Tensor, target: Target): Tensor {
  const node = new Node("saved value", "saved value backward", [target], true);
  return node.attach(x, (dy: Tensor) => [sameShape(dy.dims, target.dims) ? dy : reshaped(dy, target.dims)]);
}

/** `x.hold()`, but inside the graph. */
export function holdInGraph(x: Tensor): Tensor {
  const target = targetOf(x);
  return target ? link(x.hold(), target) : x.hold();
}

/** How a value that an op made on its way depends on the op's inputs was never recorded, so to ask is an error. */
function refuse(x: Tensor, { name, backwardName, inputs }: Node): void {
  new Node(name, backwardName, inputs, true).attach(x, () => {
    throw new Error(
      `${name}: a second derivative reached a saved tensor that is neither an argument nor the op's value. ` +
        "Save the arguments, and compute it from them in backward.",
    );
  });
}

/** Joins what a node saved to the graph while its backward reads it. Any longer, and a saved value would hold its node. */
export function join(node: Node): void {
  for (let saved = node.saved; saved; saved = saved.next) {
    if (saved.origin) link(saved.tensor, saved.origin);
    else if (saved.origin === undefined && !node.twin) refuse(saved.tensor, node);
  }
}

export function unjoin(node: Node): void {
  for (let saved = node.saved; saved; saved = saved.next) {
    saved.tensor.node?.release();
    saved.tensor.node = null;
  }
}
