// Second derivatives for a fused kernel, whose backward is a kernel too. Under `createGraph` its twin, which is made of
// ops, is run again on the same arguments with the same dropout, and is differentiated in the kernel's place.
import { mapTensors } from "../tensor/nested.js";
import { getRngState, type RngState, redraw } from "../tensor/random.js";
import type { Tensor } from "../tensor/tensor.js";
import { grad } from "./backward.js";
import { type Node, nodesBelow, numbering, type Saved, type Target, targetOf } from "./node.js";

/** `kernel(...args)`, while a graph is being recorded. */
export function withTwin<Args extends unknown[]>(
  kernel: (...args: Args) => Tensor,
  twin: (...args: Args) => Tensor,
  args: Args,
): Tensor {
  const [first, rng] = [numbering.next, getRngState()];
  const y = kernel(...args);
  if (!y.node) return y;
  const nodes = nodesBelow([targetOf(y)], first);
  if (nodes.every((node) => node.higherOrder)) return y;
  // Under createGraph the gradient goes straight from the last of these nodes to the arguments.
  for (const node of nodes) node.higherOrder = true;
  const last = y.node as Node;
  const [variables, inputs]: [Tensor[], Target[]] = [[], []];
  const held = mapTensors(last.name, args, (x) => {
    const [copy, target] = [last.save(x, x), targetOf(x)];
    (last.saved as Saved).forTwin = true;
    if (target) {
      variables.push(copy);
      inputs.push(target);
    }
    return copy;
  });
  last.twin = { inputs, backward: twinBackward(twin, held, variables, rng) };
  return y;
}

/** It is apart, so as to close over no tensor that the node does not free. */
function twinBackward<Args extends unknown[]>(
  twin: (...args: Args) => Tensor,
  args: Args,
  variables: Tensor[],
  rng: RngState,
) {
  return (gradient: Tensor): (Tensor | null)[] => {
    const y = redraw(rng, () => twin(...args));
    return y.requiresGrad ? grad(y, variables, { gradient, createGraph: true }) : variables.map(() => null);
  };
}
