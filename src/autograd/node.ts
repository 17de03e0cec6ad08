// The graph: a node for each recorded op, which knows where its gradients go and holds what its backward reads.

import type { DType } from "../tensor/dtype.js";
import { type Shape, show } from "../tensor/layout.js";
import { precision } from "../tensor/precision.js";
import type { Storage } from "../tensor/storage.js";
import { checkTensor, Tensor } from "../tensor/tensor.js";

/**
 * What an op hands back for one of its tensor arguments:
 * - a tensor with that argument's shape, or with a shape that it was broadcast to;
 * - nothing, for no gradient;
 * - or a function that adds the gradient to `sum` in place and returns it, which saves a pass over memory. `sum` is
 *   contiguous. If it is null, as it always is under `createGraph`, the function returns a new tensor.
 */
export type Gradient = Tensor | null | undefined | false | ((sum: Tensor | null) => Tensor);

/** What an op can ask of the graph. */
export interface Context {
  /** Whether each tensor argument, in order, wants a gradient. */
  readonly needsGrad: readonly boolean[];
  /**
   * Holds `x` until backward has run, and checks then that it has not changed. Backward reads what this returns.
   * Second derivatives flow through a saved argument or value. If `x` is an argument reshaped or rounded, name that
   * argument as `of`; if it is a constant, pass null.
   */
  save(x: Tensor, of?: Tensor | null): Tensor;
  /** @internal During backward: whether what was saved will never be read again, and so may be overwritten. */
  readonly lastUse: boolean;
}

/** Where a gradient is summed: in the node that made a tensor, or in the tensor itself if it is a leaf. */
export type Target = Node | Tensor;

export function targetOf(x: Tensor): Target | null {
  return (x.node as Node | null) ?? (x.requiresGrad ? x : null);
}

/** One link of the chain rule: from the gradient of a value to those of its inputs. */
export interface Step {
  readonly inputs: readonly (Target | null)[];
  readonly backward: ((dy: never) => readonly Gradient[]) | null;
}

/** An entry in the list of what a node has saved. */
export interface Saved {
  readonly tensor: Tensor;
  store: Storage;
  version: number;
  /** Whose values these are. It is null for a constant, and undefined for something that the op made on its way. */
  origin: Target | null | undefined;
  /** Only `createGraph` reads it. */
  forTwin: boolean;
  readonly next: Saved | null;
}

/** Nodes are numbered as they are made, so each has a higher number than any that it was computed from. */
export const numbering = { next: 0, walks: 0 };

const SCALAR: Shape = [];

export class Node implements Context, Step {
  readonly id = numbering.next++;
  dims: Shape = SCALAR;
  dtype: DType = "float32";
  /** Backward runs in the precision that forward did. */
  readonly autocast = precision.autocast;
  /** Null once it has run and let go of what it saved. */
  backward: Step["backward"] = null;
  saved: Saved | null = null;
  lastUse = false;
  /** An op with several outputs has a node for each, where its gradient is summed, and one that produces them all. */
  producer: Node = this;
  outputs: readonly Node[] | null = null;
  /** What takes the place of `backward` under `createGraph`. See twin.ts. */
  twin: Step | null = null;
  /** Who can compute again what it saved. See checkpoint.ts. */
  checkpoint: { restore(): void; release(): void } | null = null;
  /** The tensor that it made, if `retainGrad` has asked for that tensor's gradient. */
  retained: Tensor | null = null;
  /** A place for one backward pass to keep the sum of its gradients so far. See sums.ts. */
  sum: Tensor | null = null;
  summedBy: object | null = null;
  /** The last walk of `nodesBelow` that found it. */
  walk = 0;
  /** The tensor that this node made, and the nodes that used it. */
  #holders = 1;

  constructor(
    readonly name: string,
    readonly backwardName: string,
    readonly inputs: readonly (Target | null)[],
    /** Whether it can take part in `createGraph`. */
    public higherOrder: boolean,
  ) {
    for (let i = 0; i < inputs.length; i++) {
      const input = inputs[i];
      if (input instanceof Node) input.#holders++;
    }
  }

  get needsGrad(): boolean[] {
    return this.inputs.map((input) => input !== null);
  }

  /** Makes `x` the value of this node. */
  attach(x: Tensor, backward: Step["backward"]): Tensor {
    this.dims = x.dims;
    this.dtype = x.dtype;
    this.backward = backward;
    x.node = this;
    return x;
  }

  save(x: Tensor, of?: Tensor | null): Tensor {
    if (!(x instanceof Tensor) || x.disposed) checkTensor(`${this.name}: save`, x);
    const tensor = x.hold();
    const { store } = tensor;
    const origin = of instanceof Tensor ? targetOf(of) : of === null ? null : (targetOf(x) ?? undefined);
    this.saved = { tensor, store, version: store.version, origin, forTwin: false, next: this.saved };
    return tensor;
  }

  /** Throws unless its backward can run. */
  check(op: string, createGraph: boolean): void {
    if (!this.backward) {
      const cure = "Compute the value again, or pass retainGraph the first time.";
      throw new Error(`${op}: it has already run through this ${this.name}, and freed it. ${cure}`);
    }
    if (createGraph && !this.higherOrder) {
      const cure = "If its backward is made of ops, define it with { higherOrder: true }.";
      throw new Error(`${op}: createGraph cannot pass through ${this.name}, which has no second derivative. ${cure}`);
    }
    for (let saved = this.saved; saved; saved = saved.next) {
      if (saved.store.version === saved.version || saved.tensor.disposed || (saved.forTwin && !createGraph)) continue;
      const shape = show(saved.tensor.dims);
      throw new Error(`${op}: a tensor of shape ${shape} that ${this.name} saved has since been changed in place`);
    }
  }

  forget(): void {
    this.backward = this.twin = null;
    for (; this.saved; this.saved = this.saved.next) this.saved.tensor.dispose();
    this.checkpoint?.release();
    this.checkpoint = null;
  }

  /** Frees this node if nothing else holds it, and so on down the graph: in a loop, since a graph can be very deep. */
  release(): void {
    if (--this.#holders > 0) return;
    const freed: Node[] = [this];
    for (let node = freed.pop(); node; node = freed.pop()) {
      node.forget();
      for (const input of node.inputs) if (input instanceof Node && --input.#holders === 0) freed.push(input);
    }
  }
}

/** The nodes that `roots` were computed from, down to number `oldest`, each before all of those that it used. */
export function nodesBelow(roots: readonly (Target | null)[], oldest = 0): Node[] {
  const nodes: Node[] = [];
  const walk = ++numbering.walks;
  let sorted = true;
  for (let i = -1; i < nodes.length; i++) {
    const targets = i < 0 ? roots : nodes[i].inputs;
    for (let j = 0; j < targets.length; j++) {
      const target = targets[j];
      if (!(target instanceof Node)) continue;
      const node = target.producer;
      if (node.walk === walk || node.id < oldest) continue;
      node.walk = walk;
      sorted &&= nodes.length === 0 || node.id < nodes[nodes.length - 1].id;
      nodes.push(node);
    }
  }
  return sorted ? nodes : nodes.sort((a, b) => b.id - a.id);
}
