// `checkpoint`: trading time for memory. The function is recorded as usual, so gradients reach whatever it used, but the
// tensors that only its nodes hold are freed. When backward comes to one of those nodes, the function runs again, and
// what that run saves takes their place.

import { checkFunction } from "../checks/options.js";
import { activity } from "../native/launch.js";
import { sameShape, show } from "../tensor/layout.js";
import { tensorsIn } from "../tensor/nested.js";
import { precision } from "../tensor/precision.js";
import { getRngState, redraw } from "../tensor/random.js";
import { callSynchronous, type Synchronous, scope, scopeHolding } from "../tensor/scope.js";
import type { Storage } from "../tensor/storage.js";
import { reads, type Tensor } from "../tensor/tensor.js";
import { mode } from "./mode.js";
import { Node, nodesBelow, numbering, type Saved, targetOf } from "./node.js";

/** One run of the function: its result, the tensors that it read, what its nodes saved, and what else marks its path. */
interface Run<T> {
  result: T;
  read: Set<Tensor>;
  saved: { node: Node; entry: Saved }[];
  path: string;
}

function record<T>(fn: () => T): Run<T> {
  const [first, { calls }, read] = [numbering.next, getRngState(), new Set<Tensor>()];
  const outer = reads.noted;
  let result: T;
  reads.noted = read;
  try {
    result = scopeHolding("checkpoint", undefined, fn);
  } finally {
    reads.noted = outer;
  }
  const results = tensorsIn("checkpoint", result);
  const nodes = nodesBelow(results.map(targetOf), first);
  const saved: Run<T>["saved"] = [];
  for (const node of nodes) for (let entry = node.saved; entry; entry = entry.next) saved.push({ node, entry });
  for (const x of [...results, ...saved.map(({ entry }) => entry.tensor)]) read.delete(x);
  return {
    result,
    read,
    saved,
    path: `${nodes.map(({ name }) => name)} ${saved.length} ${getRngState().calls - calls}`,
  };
}

function sameLayout(a: Tensor, b: Tensor): boolean {
  return a.dtype === b.dtype && a.offset === b.offset && sameShape(a.dims, b.dims) && sameShape(a.strides, b.strides);
}

/** A tensor from outside that the function read. Its scope may end before backward, so its memory is held. */
class Input {
  readonly #held: Tensor;
  readonly #version: number;
  readonly #wasComputed: boolean;

  constructor(readonly x: Tensor) {
    this.#held = x.hold();
    this.#version = x.store.version;
    this.#wasComputed = x.node !== null;
  }

  /** Makes it usable again. Returns it if it had been disposed, and so must be again. */
  revive(): Tensor[] {
    const { x } = this;
    const { store } = this.#held;
    if (store.version !== this.#version || !(x.disposed || x.store === store)) {
      throw new Error(
        `checkpoint: a tensor of shape ${show(x.dims)} that the function read has since been changed in place`,
      );
    }
    if (!x.disposed) return [];
    x.revive(store);
    return [this.#wasComputed ? new Node("checkpoint", "checkpoint", [], false).attach(x, null) : x];
  }

  dispose(): void {
    this.#held.dispose();
  }
}

class Checkpoint {
  readonly #switches = { ...mode };
  readonly #autocast = precision.autocast;
  readonly #rng = getRngState();
  #path = "";
  #inputs: Input[] = [];
  /** What was freed, each with its place among all that was saved; and the nodes that may still ask for it. */
  #freed: { node: Node; entry: Saved; place: number }[] = [];
  #waiting = 0;

  constructor(readonly fn: () => unknown) {}

  /** Frees what nothing but the run's own nodes hold. */
  thin({ saved, read, path }: Run<unknown>): void {
    const counts = new Map<Storage, number>();
    for (const { entry } of saved) counts.set(entry.store, (counts.get(entry.store) ?? 0) + 1);
    this.#freed = saved
      .map((each, place) => ({ ...each, place }))
      .filter(({ entry: { store } }) => counts.get(store) === store.holders);
    if (this.#freed.length === 0) return;
    for (const { node, entry } of this.#freed) {
      entry.tensor.dispose();
      if (!node.checkpoint) this.#waiting++;
      node.checkpoint = this;
    }
    this.#inputs = [...read].filter((x) => !x.disposed).map((x) => new Input(x));
    this.#path = path;
  }

  restore(): void {
    const before = { op: activity.op, switches: { ...mode }, autocast: precision.autocast };
    const revived: Tensor[] = [];
    try {
      for (const input of this.#inputs) revived.push(...input.revive());
      [activity.op, precision.autocast] = [undefined, this.#autocast];
      Object.assign(mode, this.#switches);
      scope(() => this.#refill(redraw(this.#rng, () => record(this.fn))));
    } finally {
      [activity.op, precision.autocast] = [before.op, before.autocast];
      Object.assign(mode, before.switches);
      for (const x of revived) x.dispose();
    }
  }

  #refill({ saved, read, path }: Run<unknown>): void {
    // A kept constant may be a table that a module has since made longer.
    const known = new Set(this.#inputs.map(({ x }) => x));
    const stranger = [...read].find((x) => !x.disposed && !known.has(x) && (x.requiresGrad || !x.kept));
    if (stranger) {
      throw new Error(
        `checkpoint: in backward the function read a tensor of shape ${show(stranger.dims)} that it did not at first. ` +
          "If it closes over a variable that changes, pass that as an argument.",
      );
    }
    const again = (place: number): Tensor => saved[place].entry.tensor;
    if (path !== this.#path || !this.#freed.every(({ entry, place }) => sameLayout(entry.tensor, again(place)))) {
      throw new Error("checkpoint: the function ran other ops in backward than it did at first. Has a mode changed?");
    }
    for (const { node, entry, place } of this.#freed) {
      if (!node.backward) continue;
      node.checkpoint = null;
      entry.store = again(place).store;
      entry.version = entry.store.version;
      entry.tensor.revive(entry.store);
    }
    this.#waiting = 1;
    this.release();
  }

  release(): void {
    if (--this.#waiting === 0) for (const input of this.#inputs) input.dispose();
  }
}

/**
 * `fn(...args)`, with less memory: what its ops would save for backward is freed, and computed again there with the same
 * dropout. Gradients reach the arguments and whatever `fn` closes over. It runs twice, so it must have no side effects.
 */
export function checkpoint<Args extends unknown[], Result>(
  fn: (...args: Args) => Synchronous<Result>,
  ...args: Args
): Result {
  checkFunction("checkpoint", fn);
  const call = (): Result => callSynchronous("checkpoint", fn, ...args);
  // Inside another, it is that one which frees and computes again.
  if (!mode.recording || reads.noted) return scopeHolding("checkpoint", undefined, call);
  const region = new Checkpoint(call);
  const run = record(call);
  for (const x of tensorsIn("checkpoint", args)) run.read.add(x);
  region.thin(run);
  return run.result;
}
