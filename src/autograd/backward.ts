// Reverse-mode differentiation. A node runs once every node that used its value has added to its gradient.
import { activity } from "../native/launch.js";
import { touchesGradient } from "../native/observers.js";
import { describe } from "../tensor/dtype.js";
import { converted, copy, filled, map, mapInto, sumTo } from "../tensor/kernels.js";
import { broadcastsTo, isContiguous, sameShape, show } from "../tensor/layout.js";
import { mixable, precision } from "../tensor/precision.js";
import { closeScope, openScope, scope } from "../tensor/scope.js";
import { checkAlike, Tensor } from "../tensor/tensor.js";
import { type Gradient, Node, type Target, targetOf } from "./graph.js";
import { noGrad } from "./mode.js";

/** Whether `x` can be added to in place without anyone else seeing it. */
function isPrivate(x: Tensor): boolean {
  return x.store.holders === 1 && isContiguous(x.dims, x.strides);
}

/** The sum so far, if it can be added to in place. A leaf's always is, as in PyTorch, whoever else is looking at it. */
function writableSum(target: Target): Tensor | null {
  if (target instanceof Tensor) touchesGradient(target, true);
  if (target.accumulated?.disposed) target.accumulated = null;
  const sum = target.accumulated;
  if (!sum || (target instanceof Node && !isPrivate(sum))) return null;
  sum.store.version++;
  return sum;
}

/** `held` is outside every scope, and the target takes it over. */
function setSum(target: Target, held: Tensor): void {
  target.accumulated?.dispose();
  target.accumulated = held;
}

/** Adds a gradient that is outside every scope to a target's sum, and disposes it unless it has become that sum. */
function addTo(target: Target, held: Tensor): void {
  const sum = writableSum(target);
  if (sum) mapInto(sum, "add", sum, held);
  else if (!target.accumulated) setSum(target, target instanceof Node || isPrivate(held) ? held : copy(held).hold());
  else if (isPrivate(held)) setSum(target, mapInto(held, "add", held, target.accumulated));
  else setSum(target, map("add", target.accumulated, held).hold());
  if (target.accumulated !== held) held.dispose();
}

/** Checks what an op returned for one argument, and sums it over the axes that broadcasting added. */
function fit(node: Node, target: Target, gradient: unknown): Tensor {
  if (gradient instanceof Tensor && mixable(gradient.dtype, target.dtype) && broadcastsTo(target.dims, gradient.dims)) {
    return sumTo(gradient, target);
  }
  const got = gradient instanceof Tensor ? `${gradient.dtype} ${show(gradient.dims)}` : describe(gradient);
  throw new TypeError(`${node.name}: backward gave ${got} for an argument of ${target.dtype} ${show(target.dims)}`);
}

function checkRunnable(node: Node): void {
  if (!node.backward) {
    throw new Error(`backward: it has already run through this ${node.name}, and freed it. Compute the value again.`);
  }
  for (let saved = node.saved; saved; saved = saved.next) {
    if (saved.tensor.store.version === saved.version) continue;
    const shape = show(saved.tensor.dims);
    throw new Error(`backward: a tensor of shape ${shape} that ${node.name} saved has since been changed in place`);
  }
}

/** Lets an op add its gradient to a target's sum itself. */
function addInPlace(node: Node, target: Target, add: (sum: Tensor | null) => Tensor): void {
  const sum = fit(node, target, add(writableSum(target) ?? (target.accumulated && copy(target.accumulated))));
  if (sum !== target.accumulated) setSum(target, sum.hold());
}

function runNode(node: Node, dy: Tensor, wanted: (target: Target) => boolean): void {
  checkRunnable(node); // again, in case it saved a leaf's gradient that this pass has added to
  const { inputs } = node;
  const results = new Array<Tensor | undefined>(inputs.length);
  const outer = activity.op;
  const { autocast } = precision;
  const mark = openScope();
  precision.autocast = node.autocast;
  activity.op = outer ?? node.backwardName;
  if (!outer) activity.call++;
  try {
    const gradients: readonly Gradient[] | undefined = node.backward?.(dy);
    if (!Array.isArray(gradients) || gradients.length < inputs.length) {
      throw new TypeError(`${node.name}: backward must return an array of ${inputs.length}, one for each tensor`);
    }
    for (let i = 0; i < inputs.length; i++) {
      const target = inputs[i];
      if (!target || !gradients[i] || !wanted(target)) continue;
      if (typeof gradients[i] === "function") addInPlace(node, target, gradients[i]);
      else results[i] = fit(node, target, gradients[i]).hold();
    }
    // With the temporaries and saved values gone, most results have one holder and can become sums without a copy.
    closeScope(mark);
    openScope();
    dy.dispose();
    if (node.saved) node.forget();
    for (let i = 0; i < inputs.length; i++) {
      const result = results[i];
      if (result) addTo(inputs[i] as Target, result);
    }
  } catch (error) {
    for (const [i, result] of results.entries()) if (result !== inputs[i]?.accumulated) result?.dispose();
    throw error;
  } finally {
    activity.op = outer;
    precision.autocast = autocast;
    closeScope(mark);
  }
}

let passes = 0;

/** The nodes below `root`, each now waiting for its users. Throws before any gradient changes if one cannot run. */
function nodesBelow(root: Node): Node[] {
  const [nodes, pass] = [[root], ++passes];
  for (const node of nodes) {
    checkRunnable(node);
    for (const input of node.inputs) {
      if (!(input instanceof Node)) continue;
      if (input.pass !== pass) nodes.push(input);
      input.waiting = input.pass === pass ? input.waiting + 1 : 1;
      input.pass = pass;
    }
  }
  return nodes;
}

/** A view of `gradient`, or a copy if it is the `grad` of a leaf that these nodes will add to while they read it. */
function unshared(gradient: Tensor, nodes: readonly Node[]): Tensor {
  const owns = (input: Target | null): boolean =>
    input instanceof Tensor && input.accumulated?.disposed === false && input.accumulated.store === gradient.store;
  return nodes.some((node) => node.inputs.some(owns)) ? copy(gradient) : gradient.alias();
}

/**
 * Adds the gradient of `y` to the `grad` of every leaf below it, or only of those in `leaves`.
 * `complete` is told of each leaf as soon as the last node that uses it has run.
 */
export function backward(
  y: Tensor,
  gradient?: Tensor,
  leaves?: ReadonlySet<Tensor>,
  complete?: (leaf: Tensor) => void,
): void {
  checkAlike("backward", y, gradient);
  const root = targetOf(y);
  if (!root) throw new Error("backward: this tensor was not computed from any that has requiresGrad, or noGrad was on");
  if (gradient ? !sameShape(gradient.dims, y.dims) : y.size !== 1) {
    const got = gradient ? show(gradient.dims) : "none";
    throw new RangeError(`backward: a tensor of shape ${show(y.dims)} needs a gradient of that shape, got ${got}`);
  }
  const wanted = (target: Target): boolean =>
    target instanceof Node || (target.requiresGrad && !target.disposed && (leaves?.has(target) ?? true));
  const nodes = root instanceof Node ? nodesBelow(root) : [];
  const seed = (): Tensor => (gradient ? converted(unshared(gradient, nodes), y.dtype) : filled(y.dims, y, 1));
  if (wanted(root)) scope(() => addTo(root, seed().hold()));
  if (!(root instanceof Node)) return;

  const uses = new Map<Target | null, number>();
  if (complete) for (const node of nodes) for (const x of node.inputs) uses.set(x, (uses.get(x) ?? 0) + 1);
  const ready = [root];
  try {
    noGrad(() => {
      for (let node = ready.pop(); node; node = ready.pop()) {
        if (node.accumulated) runNode(node, node.accumulated, wanted);
        node.accumulated = null;
        // Below 0, a backward function has started a pass of its own through that node, which must not go unnoticed.
        for (const input of node.inputs) if (input instanceof Node && --input.waiting <= 0) ready.push(input);
        if (!complete) continue;
        for (const x of node.inputs) {
          uses.set(x, (uses.get(x) ?? 0) - 1);
          if (x instanceof Tensor && uses.get(x) === 0) complete(x);
        }
      }
    });
  } catch (error) {
    for (const node of nodes) {
      node.accumulated?.dispose();
      node.accumulated = null;
    }
    throw error;
  } finally {
    root.forget();
  }
}
