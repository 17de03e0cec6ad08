// `defineOp`, which makes a function that records itself in the graph.

import { describe } from "../checks/describe.js";
import { checkFunction, checkOptions, refuseExtra } from "../checks/options.js";
import { activity } from "../native/launch.js";
import { isFloating } from "../tensor/dtype.js";
import { isContiguous, sameShape } from "../tensor/layout.js";
import { closeScope, openScope } from "../tensor/scope.js";
import { reads, scoped, Tensor } from "../tensor/tensor.js";
import { mode } from "./mode.js";
import { type Context, type Gradient, Node, targetOf } from "./node.js";

export type { Context, Gradient } from "./node.js";

/** An op's value, and the function from the gradient of that value to those of its tensor arguments. */
export interface OpResult {
  value: Tensor;
  backward: (gradient: Tensor) => readonly Gradient[];
}

/** What an op says of itself. */
export interface OpOptions {
  /** Its backward is made of ops, and reads only saved arguments and its saved value, so it can be differentiated. */
  higherOrder?: boolean;
}

type Define<Args extends unknown[]> = (context: Context, ...args: Args) => OpResult;

const NOT_RECORDING: Context = { needsGrad: [], save: (x) => x, lastUse: false };

const isTensor = (x: unknown): x is Tensor => x instanceof Tensor;
const isPresent = (x: unknown): boolean => x !== null;

/** An op's tensor arguments. Arrays of tensors count one by one. */
function tensorsAmong(args: readonly unknown[]): readonly Tensor[] {
  if (args.every(isTensor)) return args;
  const tensors: Tensor[] = [];
  for (const arg of args) {
    if (isTensor(arg)) tensors.push(arg);
    else if (Array.isArray(arg)) for (const x of arg) if (isTensor(x)) tensors.push(x);
  }
  return tensors;
}

/** Whether two tensors are the same elements of memory in the same order. */
function sameElements(a: Tensor, b: Tensor): boolean {
  if (a.store !== b.store || a.offset !== b.offset) return false;
  if (sameShape(a.dims, b.dims) && sameShape(a.strides, b.strides)) return true;
  return a.size === b.size && isContiguous(a.dims, a.strides) && isContiguous(b.dims, b.strides);
}

function isConstant({ dtype, store }: Tensor, args: readonly Tensor[]): boolean {
  return !isFloating(dtype) || args.some((x) => !x.requiresGrad && !x.disposed && x.store === store);
}

/** Finds the op's own value, and its constant arguments, among what it saved. */
function traceOrigins(node: Node, value: Tensor, tensors: readonly Tensor[]): void {
  for (let saved = node.saved; saved; saved = saved.next) {
    if (saved.origin !== undefined) continue;
    if (sameElements(saved.tensor, value)) saved.origin = node;
    else if (isConstant(saved.tensor, tensors)) saved.origin = null;
  }
}

/**
 * Makes a differentiable op. `define` computes the value, with nothing recorded and its temporaries freed afterwards,
 * and gives the backward function, which returns one gradient for each tensor argument.
 */
export function defineOp<Args extends unknown[]>(
  name: string,
  define: (context: Context, ...args: Args) => OpResult,
  options: OpOptions = {},
): (...args: Args) => Tensor {
  refuseExtra("defineOp", arguments, 3);
  if (typeof name !== "string") throw new TypeError(`defineOp: expected a name, got ${describe(name)}`);
  checkFunction("defineOp", define);
  return recorded(name, define, Boolean(checkOptions("defineOp", options, ["higherOrder"]).higherOrder), Infinity);
}

/** One of heed's own ops whose backward is made of ops. It refuses more arguments than `define` names. */
export function primitive<Args extends unknown[]>(name: string, define: Define<Args>): (...args: Args) => Tensor {
  return recorded(name, define, true, define.length - 1);
}

function recorded<Args extends unknown[]>(
  name: string,
  define: Define<Args>,
  higherOrder: boolean,
  most: number,
): (...args: Args) => Tensor {
  const backwardName = `${name} backward`;
  return (...args) => {
    if (args.length > most) {
      refuseExtra(name, args, most);
      args.length = most;
    }
    const { recording } = mode;
    const outer = activity.op;
    const tensors = recording ? tensorsAmong(args) : null;
    const targets = tensors?.map(targetOf);
    const node = targets?.some(isPresent) ? new Node(name, backwardName, targets, higherOrder) : null;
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
      // heed's own ops, which count their arguments, keep nothing that they make, so a new value needs no second tensor.
      // Under `checkpoint` it does, or being written would count as being read.
      const isNew = most < Infinity && !reads.noted && scoped.tensors.includes(made.value, mark);
      result = isNew ? made.value : made.value.alias();
      if (!node || !isFloating(result.dtype)) return result;
      if (higherOrder) traceOrigins(node, result, tensors as Tensor[]);
      return node.attach(result, made.backward);
    } finally {
      mode.recording = recording;
      activity.op = outer;
      if (!result?.node) node?.release();
      closeScope(mark, result);
    }
  };
}

/**
 * Records new tensors as the outputs of one op on `x`, and returns them. Its backward runs once, is given null for an
 * output that got no gradient, and must be made of ops under `createGraph`.
 */
export function recordOutputs(
  name: string,
  x: Tensor,
  outputs: Tensor[],
  backward: (gradients: (Tensor | null)[]) => Gradient,
): Tensor[] {
  if (!mode.recording || !x.requiresGrad) return outputs;
  const producer = new Node(name, `${name} backward`, [targetOf(x)], true);
  producer.backward = (gradients: (Tensor | null)[]) => [backward(gradients)];
  producer.outputs = outputs.map((y) => {
    const node = new Node(name, producer.backwardName, [producer], true);
    node.producer = producer;
    node.attach(y, null);
    return node;
  });
  producer.release();
  return outputs;
}
