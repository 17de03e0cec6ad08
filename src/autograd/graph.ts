// The graph: a node for each recorded op, and `defineOp`, which records them.

import { activity } from "../native/launch.js";
import { type DType, describe } from "../tensor/dtype.js";
import type { Shape } from "../tensor/layout.js";
import { checkFunction } from "../tensor/options.js";
import { precision } from "../tensor/precision.js";
import { closeScope, openScope } from "../tensor/scope.js";
import { checkTensor, Tensor } from "../tensor/tensor.js";
import { mode } from "./mode.js";

/**
 * What an op hands back for one of its tensor arguments:
 * - a tensor with that argument's shape, or with a shape that it was broadcast to;
 * - nothing, for no gradient;
 * - or a function that adds the gradient to `sum` in place and returns it, which saves a pass over memory. `sum` is
 *   contiguous. If it is null, this is the first gradient, and the function returns a new tensor.
 */
export type Gradient = Tensor | null | undefined | false | ((sum: Tensor | null) => Tensor);

/** What an op can ask of the graph while it computes its value. */
export interface Context {
  /** Whether each tensor argument, in order, wants a gradient. */
  readonly needsGrad: readonly boolean[];
  /** Holds `x` until backward has run, and checks then that it has not changed. Backward reads what this returns. */
  save(x: Tensor): Tensor;
}

/** An op's value, and the function from the gradient of that value to those of its tensor arguments. */
export interface OpResult {
  value: Tensor;
  backward: (gradient: Tensor) => readonly Gradient[];
}

/** Where a gradient is summed: in the node that made a tensor, or in the tensor itself if it is a leaf. */
export type Target = Node | Tensor;

export function targetOf(x: Tensor): Target | null {
  return (x.node as Node | null) ?? (x.requiresGrad ? x : null);
}

/** A list of what a node has saved, each with the version that it had then. */
type Saved = { tensor: Tensor; version: number; next: Saved } | null;

export class Node implements Context {
  dims: Shape = [];
  dtype: DType = "float32";
  /** Backward runs in the precision that forward did. */
  readonly autocast = precision.autocast;
  /** Null once it has run and let go of what it saved. */
  backward: OpResult["backward"] | null = null;
  saved: Saved = null;
  /** During backward: the sum so far, which pass this is, and how many of its users have yet to add to the sum. */
  accumulated: Tensor | null = null;
  pass = 0;
  waiting = 0;
  /** The tensor that this node made, and the nodes that used it. */
  #holders = 1;

  constructor(
    readonly name: string,
    readonly backwardName: string,
    readonly inputs: readonly (Target | null)[],
  ) {
    for (const input of inputs) if (input instanceof Node) input.#holders++;
  }

  get needsGrad(): boolean[] {
    return this.inputs.map((input) => input !== null);
  }

  save(x: Tensor): Tensor {
    checkTensor(`${this.name}: save`, x);
    const tensor = x.hold();
    this.saved = { tensor, version: tensor.store.version, next: this.saved };
    return tensor;
  }

  forget(): void {
    this.backward = null;
    for (; this.saved; this.saved = this.saved.next) this.saved.tensor.dispose();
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

const NOT_RECORDING: Context = { needsGrad: [], save: (x) => x };

const isTensor = (x: unknown): x is Tensor => x instanceof Tensor;

/** Where the gradients of an op's tensor arguments go, if any is wanted. Arrays of tensors count one by one. */
function targetsOf(args: readonly unknown[]): (Target | null)[] | null {
  let tensors = args as Tensor[];
  if (!args.every(isTensor)) {
    tensors = [];
    for (const arg of args) {
      if (isTensor(arg)) tensors.push(arg);
      else if (Array.isArray(arg)) for (const x of arg) if (isTensor(x)) tensors.push(x);
    }
  }
  return tensors.some((x) => x.requiresGrad) ? tensors.map(targetOf) : null;
}

/**
 * Makes a differentiable op. `define` computes the value, with nothing recorded and its temporaries freed afterwards,
 * and gives the backward function, which returns one gradient for each tensor argument.
 */
export function defineOp<Args extends unknown[]>(
  name: string,
  define: (context: Context, ...args: Args) => OpResult,
  _options: { higherOrder?: boolean } = {},
): (...args: Args) => Tensor {
  if (typeof name !== "string") throw new TypeError(`defineOp: expected a name, got ${describe(name)}`);
  checkFunction("defineOp", define);
  const backwardName = `${name} backward`;
  return (...args) => {
    const { recording } = mode;
    const outer = activity.op;
    const inputs = recording && targetsOf(args);
    const node = inputs ? new Node(name, backwardName, inputs) : null;
    const mark = openScope();
    let result: Tensor | undefined;
    mode.recording = false;
    activity.op = outer ?? name;
    if (!outer) activity.call++;
    try {
      const made = define(node ?? NOT_RECORDING, ...args);
      if (!(made?.value instanceof Tensor) || typeof made.backward !== "function") {
        throw new TypeError(`${name}: an op must return { value: a tensor, backward: a function }`);
      }
      result = made.value.alias();
      if (node && result.dtype !== "int32" && result.dtype !== "bool") {
        node.dims = result.dims;
        node.dtype = result.dtype;
        node.backward = made.backward;
        result.node = node;
      }
      return result;
    } finally {
      mode.recording = recording;
      activity.op = outer;
      if (!result?.node) node?.release();
      closeScope(mark, result);
    }
  };
}
