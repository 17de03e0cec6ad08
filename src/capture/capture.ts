// `capture`: run a function once for each shape of its arguments, and from then on only the kernels that it launched.

import { mode } from "../autograd/mode.js";
import { checkFunction, refuseExtra } from "../checks/options.js";
import { observers, recordInto } from "../native/observers.js";
import { copy, mapInto } from "../tensor/kernels.js";
import { mapLeaves, mapTensors, tensorsIn } from "../tensor/nested.js";
import { precision } from "../tensor/precision.js";
import { callSynchronous, type Synchronous, scope, scopeHolding } from "../tensor/scope.js";
import { checkTensor, Tensor } from "../tensor/tensor.js";
import { Arena } from "./arena.js";
import { Recording } from "./recording.js";

/** A captured function. Disposing it frees its recordings now; a later call records again. */
export type Captured<Args extends unknown[], Result> = ((...args: Args) => Result) & Disposable & { dispose(): void };

/** The one that has gone longest unused makes way. */
const MOST_RECORDINGS = 64;

const identities = new WeakMap<object, number>();
let nextIdentity = 0;

/** Tensors count by type and shape, plain data by value, and other objects by identity. */
function describeLeaf(leaf: unknown): string {
  if (leaf instanceof Tensor) return `${leaf.device} ${leaf.dtype} ${leaf.shape}`;
  if (Object(leaf) !== leaf) return `${typeof leaf} ${Object.is(leaf, -0) ? "-0" : String(leaf)}`;
  if (ArrayBuffer.isView(leaf)) {
    const { buffer, byteOffset, byteLength } = leaf;
    return `${leaf.constructor.name} ${byteLength && Buffer.from(buffer, byteOffset, byteLength).toString("base64")}`;
  }
  if (!identities.has(leaf as object)) identities.set(leaf as object, nextIdentity++);
  return `#${identities.get(leaf as object)}`;
}

function keyOf(args: unknown[]): string {
  const all = [mode, precision.autocast, mapLeaves("capture", args, describeLeaf)];
  return JSON.stringify(all, (_, value) =>
    value instanceof Map ? [...value].map(([key, member]) => [`key ${describeLeaf(key)}`, member]) : value,
  );
}

function tensorsOf(args: unknown[]): Tensor[] {
  const found = tensorsIn("capture", args);
  for (const x of found) checkTensor("capture", x);
  if (!mode.recording || !found.some((x) => x.requiresGrad)) return found;
  throw new TypeError("capture: no gradient can reach an argument. Detach it, or let the function close over it.");
}

/**
 * @internal `capture`, where `cannotRepeat` hears of anything that a replay could not do. If it returns, the function is
 * from then on simply called. The results are not copied, so the next call overwrites them.
 */
export function captureOr<Args extends unknown[], Result>(
  fn: (...args: Args) => Result,
  cannotRepeat: (what: string) => void = () => {},
): Captured<Args, Result> {
  let entries: { key: string; recording: Recording; inputs: Tensor[]; result: Result }[] = [];
  let arena = new Arena();
  let hopeless = false;
  /** The leaves whose gradients some recording touches. */
  const leaves = new Set<Tensor>();

  const drop = (unwanted: (entry: (typeof entries)[number], i: number) => boolean): void => {
    entries = entries.filter((entry, i) => !unwanted(entry, i) || void entry.recording.dispose());
  };
  const dispose = (): void => {
    drop(() => true);
    leaves.clear();
    arena.close();
    arena = new Arena();
  };

  const run = (args: () => Args, detach: (x: Tensor) => Tensor): Result =>
    scopeHolding("capture", undefined, () => mapTensors("capture", callSynchronous("capture", fn, ...args()), detach));

  const record = (key: string, args: Args): Result => {
    const recording = new Recording(arena, (what) => {
      cannotRepeat(what);
      hopeless = true;
    });
    const own = (x: Tensor): Tensor => recording.owned[recording.owned.push(x.hold()) - 1];
    const before = new Set(arena.borrowers.values());
    let sound = false;
    try {
      const fixed = scope(() => mapTensors("capture", args, (x) => own(copy(x))) as never) as Args;
      const inputs = [...recording.owned];
      const result = recordInto(recording, () => run(() => mapTensors("capture", fixed, view), own));
      sound = recording.finish(before) && !hopeless;
      if (sound) entries.push({ key, recording, inputs, result });
      for (const leaf of recording.leaves) leaves.add(leaf);
      return mapTensors("capture", result, view);
    } finally {
      if (!sound) {
        recording.dispose();
        dispose();
      }
    }
  };

  const call = (...args: Args): Result => {
    // An outer recording takes these kernels in with its own, and a profile wants to see the ops.
    if (hopeless || observers.recorder || observers.timer) return run(() => args, view);
    const [key, given] = [keyOf(args), tensorsOf(args)];
    drop((entry) => entry.key === key && entry.recording.stale);
    const entry = entries.find((each) => each.key === key && each.recording.applies);
    if (!entry) {
      drop(({ recording }, i) => recording.stale || i <= entries.length - MOST_RECORDINGS);
      return record(key, args);
    }
    entries.push(...entries.splice(entries.indexOf(entry), 1));
    scope(() => {
      // An earlier result may be one of the fixed buffers themselves.
      const shared = (x: Tensor): boolean => entry.inputs.some(({ store }) => store === x.store);
      const sources = given.map((x) => (shared(x) ? copy(x) : x));
      for (const [i, x] of sources.entries()) mapInto(entry.inputs[i], "copy", x);
    });
    for (const leaf of leaves) {
      if (leaf.disposed) leaves.delete(leaf);
      else entry.recording.spare(leaf);
    }
    entry.recording.replay();
    return mapTensors("capture", entry.result, view);
  };
  return Object.assign(call, { dispose, [Symbol.dispose]: dispose });
}

function view(x: Tensor): Tensor {
  return x.alias();
}

/**
 * A function that does what `fn` does, but runs its JavaScript only once for each shape of its arguments. Later calls copy
 * their tensors into fixed buffers and replay the kernels, on a GPU as one CUDA graph. Dropout is fresh on each call, and
 * an optimiser's step count and learning rate are current. The results are copies, outside the graph.
 */
export function capture<Args extends unknown[], Result>(
  fn: (...args: Args) => Synchronous<Result>,
): Captured<Args, Result> {
  refuseExtra("capture", arguments, 1);
  checkFunction("capture", fn);
  const inner = captureOr(fn as (...args: Args) => Result, (what) => {
    throw new Error(`capture: a replay runs no JavaScript, so the function cannot ${what}. Do that outside it.`);
  });
  const call = (...args: Args): Result =>
    scopeHolding("capture", undefined, () => mapTensors("capture", inner(...args), (x) => copy(x)));
  return Object.assign(call, { dispose: inner.dispose, [Symbol.dispose]: inner.dispose });
}
