// The chain rule, in reverse mode.
//
// The gradient of a value is the sum of what its users hand back for it. So go through the nodes newest first: by a
// node's turn, all of its users have had theirs, its sum is whole, and it can hand a share on to each of its inputs.
// With `createGraph` those steps are recorded like any other ops, and so can be differentiated in their turn.

import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { activity } from "../native/launch.js";
import { filled } from "../tensor/kernels.js";
import { sameShape, show } from "../tensor/layout.js";
import { precision } from "../tensor/precision.js";
import { closeScope, emptyScope, openScope, scope } from "../tensor/scope.js";
import { checkAlike, checkTensor, Tensor } from "../tensor/tensor.js";
import { join, unjoin } from "./higher-order.js";
import { withMode } from "./mode.js";
import { Node, nodesBelow, type Target, targetOf } from "./node.js";
import { notices } from "./notices.js";
import { Sums, unshared } from "./sums.js";

/** What becomes of the graph in a backward pass. */
export interface BackwardOptions {
  /** Record the pass itself, so that its gradients can be differentiated. */
  createGraph?: boolean;
  /** Keep what the ops saved, for another pass. By default, the same as `createGraph`. */
  retainGraph?: boolean;
}

/** The options of `grad`. */
export interface GradOptions extends BackwardOptions {
  /** The gradient of the output. Only a scalar can leave it out. */
  gradient?: Tensor;
}

/** One pass: which targets to hand gradients to, where those are added up, and what becomes of the graph. */
interface Pass {
  op: string;
  wanted: (target: Target) => boolean;
  sums: Sums;
  createGraph: boolean;
  retainGraph: boolean;
}

function passOf(op: string, options: BackwardOptions, sums: Sums, wanted: Pass["wanted"]): Pass {
  const createGraph = Boolean(options.createGraph);
  return { op, wanted, sums, createGraph, retainGraph: Boolean(options.retainGraph ?? createGraph) };
}

/** Gives the gradient of a node's value to its backward function, and offers the results to its inputs. */
function differentiate(node: Node, dy: unknown, { op, wanted, sums, createGraph }: Pass): void {
  node.checkpoint?.restore();
  node.check(op, createGraph); // again, in case it saved a leaf's gradient that this pass has added to
  if (createGraph) join(node);
  const { inputs, backward } = (createGraph && node.twin) || node;
  const gradients = backward?.(dy as never);
  if (!Array.isArray(gradients) || gradients.length < inputs.length) {
    throw new TypeError(`${node.name}: backward must return an array of ${inputs.length}, one for each tensor`);
  }
  for (let i = 0; i < inputs.length; i++) {
    const target = inputs[i];
    if (target && gradients[i] && wanted(target)) sums.offer(node.name, target, gradients[i]);
  }
}

/** One node's turn, which runs as an op does: under its name, in its precision, and in a scope of its own. */
function step(node: Node, pass: Pass): void {
  const outer = activity.op;
  const { autocast } = precision;
  const mark = openScope();
  activity.op = outer ?? node.backwardName;
  if (!outer) activity.call++;
  precision.autocast = node.autocast;
  node.lastUse = !pass.retainGraph;
  try {
    const dy = pass.sums.take(node);
    if (!dy) return;
    differentiate(node, dy, pass);
    // With the temporaries and saved values gone, most results have one holder and can become sums without a copy.
    emptyScope(mark);
    if (node.lastUse && node.saved) node.forget();
    pass.sums.settle();
  } finally {
    if (pass.createGraph) unjoin(node);
    activity.op = outer;
    precision.autocast = autocast;
    closeScope(mark);
  }
}

function propagate(
  y: Tensor,
  gradient: Tensor | undefined,
  nodes: readonly Node[],
  pass: Pass,
  passed?: (node: Node) => void,
): void {
  const { op, sums, createGraph } = pass;
  const root = targetOf(y) as Target;
  for (const node of nodes) node.check(op, createGraph); // before any gradient changes
  try {
    withMode(op, "recording", createGraph, () => {
      if (pass.wanted(root)) sums.start(op, root, () => (gradient ? unshared(gradient, nodes) : filled(y.dims, y, 1)));
      for (const node of nodes) {
        step(node, pass);
        passed?.(node);
      }
    });
  } finally {
    if (!pass.retainGraph && nodes[0] === root) nodes[0].forget();
  }
}

function checkRoot(op: string, y: Tensor, gradient: Tensor | undefined): Target {
  checkAlike(op, y, gradient);
  const root = targetOf(y);
  if (!root) throw new Error(`${op}: this tensor was not computed from any that has requiresGrad, or noGrad was on`);
  if (gradient ? sameShape(gradient.dims, y.dims) : y.size === 1) return root;
  const got = gradient ? show(gradient.dims) : "none";
  throw new RangeError(`${op}: a tensor of shape ${show(y.dims)} needs a gradient of that shape, got ${got}`);
}

function stillLearns(target: Target): boolean {
  return target instanceof Node || (target.requiresGrad && !target.disposed);
}

/** Adds the gradient of `y` to the `grad` of every leaf below it. `complete` hears of each as soon as it is whole. */
export function backward(y: Tensor, options: GradOptions = {}, complete?: (leaf: Tensor) => void): void {
  const root = checkRoot("backward", y, options.gradient);
  const nodes = nodesBelow([root]);
  using sums = new Sums(nodes);
  propagate(
    y,
    options.gradient,
    nodes,
    passOf("backward", options, sums, stillLearns),
    complete && notices(nodes, complete),
  );
}

function checkInput(x: Tensor, i: number): Target {
  checkTensor(`grad: input ${i}`, x);
  const target = targetOf(x);
  if (!target) throw new Error(`grad: input ${i} does not have requiresGrad`);
  return target;
}

/** The gradient of `output` for each of `inputs`, or null for one that it does not depend on. No `grad` is changed. */
export function grad(output: Tensor, inputs: Tensor | readonly Tensor[], options: GradOptions = {}): (Tensor | null)[] {
  refuseExtra("grad", arguments, 3);
  const { gradient, createGraph } = checkOptions("grad", options, ["gradient", "createGraph", "retainGraph"]);
  const root = checkRoot("grad", output, gradient);
  const list = inputs instanceof Tensor ? [inputs] : inputs;
  if (!Array.isArray(list)) throw new TypeError(`grad: expected an array of inputs, got ${describe(inputs)}`);
  const targets = Array.from(list, checkInput);
  // Only the nodes between the output and the inputs run: going up from the oldest input, those that use what is wanted.
  const oldest = targets.reduce((id, x) => Math.min(id, x instanceof Node ? x.id : 0), Infinity);
  const [asked, between] = [new Set(targets), new Set<Node>()];
  const wanted = (x: Target | null): boolean =>
    x !== null && (asked.has(x) || (x instanceof Node && between.has(x.producer)));
  for (const node of nodesBelow([root], oldest).reverse()) if (node.inputs.some(wanted)) between.add(node);
  const nodes = [...between].reverse();
  using sums = new Sums(nodes, asked);
  propagate(output, gradient, nodes, passOf("grad", options, sums, wanted));
  return withMode("grad", "recording", Boolean(createGraph), () => scope(() => targets.map((x) => sums.result(x))));
}
