// The running sums of one backward pass. Wherever nobody else can see a buffer, it is added to in place.

import { describe } from "../checks/describe.js";
import { touchesGradient } from "../native/observers.js";
import { copy, map, mapInto, sumTo } from "../tensor/kernels.js";
import { broadcastsTo, isContiguous, show } from "../tensor/layout.js";
import { mixable } from "../tensor/precision.js";
import { scope } from "../tensor/scope.js";
import { scoped, Tensor } from "../tensor/tensor.js";
import { copied, holdInGraph, plus, summedTo } from "./higher-order.js";
import { mode } from "./mode.js";
import { type Gradient, Node, type Target } from "./node.js";

/** Whether `x` can be added to in place without anyone else seeing it. */
function isPrivate(x: Tensor): boolean {
  return x.store.holders === 1 && isContiguous(x.dims, x.strides);
}

/** Checks what an op gave for one argument, and sums it over the axes that broadcasting added. */
function fit(op: string, target: Target, gradient: unknown): Tensor {
  if (gradient instanceof Tensor && mixable(gradient.dtype, target.dtype) && broadcastsTo(target.dims, gradient.dims)) {
    return mode.recording ? summedTo(gradient, { dims: target.dims, dtype: target.dtype }) : sumTo(gradient, target);
  }
  const got = gradient instanceof Tensor ? `${gradient.dtype} ${show(gradient.dims)}` : describe(gradient);
  throw new TypeError(`${op}: backward gave ${got} for an argument of ${target.dtype} ${show(target.dims)}`);
}

/** Each sum is outside every scope, and belongs to this or to a leaf. */
export class Sums {
  /** A node's sum is kept in the node, which is quicker, unless a pass around this one is using that place. */
  readonly #sums = new Map<Target, Tensor>();
  /** What one node has offered, and to whom. */
  readonly #offers: Tensor[] = [];
  readonly #offeredTo: Target[] = [];

  /** With `asked`, the sums of those targets are kept for `result`. Without, each leaf's sum is its `grad`. */
  constructor(
    readonly nodes: readonly Node[],
    readonly asked?: ReadonlySet<Target>,
  ) {
    for (const node of nodes) node.summedBy ??= this;
  }

  /** Gives the root its gradient. */
  start(op: string, root: Target, gradient: () => Tensor): void {
    scope(() => this.offer(op, root, gradient()));
    scope(() => this.settle());
  }

  /** Takes one of an op's gradients. It is added by `settle`, once the op's temporaries no longer share its memory. */
  offer(op: string, target: Target, gradient: Exclude<Gradient, null | undefined | false>): void {
    if (typeof gradient === "function" && !mode.recording) {
      const earlier = this.#get(target);
      const sum = fit(op, target, gradient(earlier && (this.#writable(target, earlier) ? earlier : copy(earlier))));
      if (sum !== earlier) this.#set(target, sum.hold(), earlier);
      return;
    }
    const fitted = fit(op, target, typeof gradient === "function" ? gradient(null) : gradient);
    this.#offers.push(mode.recording ? holdInGraph(fitted) : fitted.hold());
    this.#offeredTo.push(target);
  }

  settle(): void {
    while (this.#offers.length > 0) {
      this.#add(this.#offeredTo.pop() as Target, this.#offers[this.#offers.length - 1]);
      this.#offers.pop();
    }
  }

  /** The finished gradient of a node's value, in the open scope; or of each of its values. Null if there is none. */
  take(node: Node): Tensor | (Tensor | null)[] | null {
    if (!node.outputs) return this.#take(node);
    const all = node.outputs.map((output) => this.#take(output));
    return all.some(Boolean) ? all : null;
  }

  /** The gradient of a target that was asked for, in memory of its own. */
  result(target: Target): Tensor | null {
    const sum = this.#get(target);
    return sum ? (mode.recording || !isPrivate(sum) ? copied(sum) : sum.alias()) : null;
  }

  [Symbol.dispose](): void {
    for (const node of this.nodes) {
      if (node.summedBy !== this) continue;
      node.sum?.dispose();
      node.sum = node.summedBy = null;
    }
    for (const x of [...this.#sums.values(), ...this.#offers]) x.dispose();
  }

  #take(node: Node): Tensor | null {
    let sum = this.#get(node);
    if (!sum) return null;
    const share = mode.recording ? holdInGraph : hold;
    if (this.asked?.has(node)) sum = share(sum);
    else if (node.summedBy === this) node.sum = null;
    else this.#sums.delete(node);
    scoped.tensors.push(sum);
    if (node.retained?.disposed === false && !this.asked) this.#add(node.retained, share(sum));
    return sum;
  }

  #get(target: Target): Tensor | null {
    if (target instanceof Node && target.summedBy === this) return target.sum;
    if (target instanceof Node || this.asked) return this.#sums.get(target) ?? null;
    touchesGradient(target, true);
    return target.accumulated?.disposed === false ? target.accumulated : null;
  }

  #set(target: Target, held: Tensor, earlier: Tensor | null): void {
    earlier?.dispose();
    if (target instanceof Node && target.summedBy === this) target.sum = held;
    else if (target instanceof Node || this.asked) this.#sums.set(target, held);
    else target.accumulated = held;
  }

  /** Whether `sum` will now be changed in place. A `grad` always is, as in PyTorch, unless it is part of a graph. */
  #writable(target: Target, sum: Tensor): boolean {
    if (sum.node || !(target instanceof Node || this.asked ? isPrivate(sum) : true)) return false;
    sum.store.version++;
    return true;
  }

  /** Adds a gradient that is outside every scope, and disposes it unless it has become the sum. */
  #add(target: Target, held: Tensor): void {
    const earlier = this.#get(target);
    let sum: Tensor;
    if (!earlier)
      sum = target instanceof Node || (!mode.recording && isPrivate(held)) ? held : holdInGraph(copied(held));
    else if (mode.recording) sum = holdInGraph(plus(earlier, held));
    else if (this.#writable(target, earlier)) sum = mapInto(earlier, "add", earlier, held);
    else sum = isPrivate(held) ? mapInto(held, "add", held, earlier) : map("add", earlier, held).hold();
    if (sum !== earlier) this.#set(target, sum, earlier);
    if (sum !== held) held.dispose();
  }
}

function hold(x: Tensor): Tensor {
  return x.hold();
}

/** `gradient`, or a copy if it is the `grad` of a leaf that these nodes will add to while they read it. */
export function unshared(gradient: Tensor, nodes: readonly Node[]): Tensor {
  const owns = (x: Target | null): boolean =>
    x instanceof Tensor && x.accumulated?.disposed === false && x.accumulated.store === gradient.store;
  return nodes.some((node) => owns(node.retained) || node.inputs.some(owns)) ? copied(gradient) : gradient;
}
