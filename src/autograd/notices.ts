// Telling `DataParallel` of each leaf as soon as its gradient is whole, so that it can be sent while the pass goes on.
import { Tensor } from "../tensor/tensor.js";
import type { Node } from "./node.js";

/** A function to call after each of `nodes` in turn. It calls `complete` on the leaves that no later node uses. */
export function notices(nodes: readonly Node[], complete: (leaf: Tensor) => void): (node: Node) => void {
  const lastUser = new Map<Tensor, Node>();
  for (const node of nodes) for (const x of node.inputs) if (x instanceof Tensor) lastUser.set(x, node);
  return (node) => {
    for (const x of node.inputs) if (x instanceof Tensor && lastUser.get(x) === node && lastUser.delete(x)) complete(x);
  };
}
