/// <reference lib="esnext.disposable" preserve="true" />

import { describe } from "../checks/describe.js";
import type { Device } from "../native/devices.js";
import { activity } from "../native/launch.js";
import { touchesGradient } from "../native/observers.js";
import { type DType, isFloating } from "./dtype.js";
import { MAX_RANK, type Shape, show, sizeOf } from "./layout.js";
import { mixable } from "./precision.js";
import type { Storage } from "./storage.js";

/** @internal The tensors made inside the scopes that are open now, oldest first. scope.ts looks after it. */
export const scoped: { tensors: Tensor[]; depth: number } = { tensors: [], depth: 0 };

/** @internal While `checkpoint` runs its function: the tensors whose memory has been asked for. */
export const reads: { noted: Set<Tensor> | null } = { noted: null };

/**
 * An array of numbers on a device: a shape and strides over storage that its views share.
 * Make one with `tensor`, `zeros`, `randn` and their kin. The ops add themselves to this class as methods.
 */
export class Tensor {
  declare readonly dtype: DType;
  declare readonly device: Device;
  /** @internal The shape itself, which tensors share. Code that runs for every op reads this, to save the copy. */
  declare readonly dims: Shape;
  /** @internal */
  declare readonly strides: Shape;
  /** @internal */
  declare readonly offset: number;
  /** @internal The recorded op that made this tensor. It is counted, like storage. */
  node: { release(): void } | null = null;
  /** @internal Its `grad`, which it owns. */
  accumulated: Tensor | null = null;
  /** @internal No scope disposes this tensor. */
  kept = false;
  #storage: Storage | null;
  #requiresGrad = false;

  /** @internal */
  constructor(storage: Storage, dtype: DType, shape: Shape, strides: Shape, offset: number, inScope = true) {
    if (storage?.handle === undefined) throw new TypeError("Tensor: make a Tensor with tensor(), zeros() or their kin");
    if (shape.length > MAX_RANK) throw new RangeError(`${show(shape)} has more than the ${MAX_RANK} axes allowed`);
    this.dims = shape;
    this.dtype = dtype;
    this.device = storage.device;
    this.strides = strides;
    this.offset = offset;
    this.#storage = storage;
    storage.holders++;
    if (inScope && scoped.depth > 0) scoped.tensors.push(this);
  }

  /** The size of each axis. It is a copy, so changing it changes no tensor. */
  get shape(): readonly number[] {
    return this.dims.slice(); // a frozen array would slow every loop over shapes
  }

  /** The number of axes. */
  get ndim(): number {
    return this.dims.length;
  }

  /** The number of elements. */
  get size(): number {
    return sizeOf(this.dims);
  }

  /** Whether `backward` reaches this tensor. It can be set on a leaf: a tensor that no recorded op made. */
  get requiresGrad(): boolean {
    return this.#requiresGrad || this.node !== null;
  }

  set requiresGrad(value: boolean) {
    if (this.node && !value) throw new Error("requiresGrad can be changed only on a leaf: use detach()");
    if (value && !isFloating(this.dtype))
      throw new TypeError(`requiresGrad: a tensor of type ${this.dtype} cannot have a gradient`);
    this.#requiresGrad = Boolean(value);
  }

  /** Whether this tensor has been freed, by `dispose` or by the end of its scope. */
  get disposed(): boolean {
    return this.#storage === null;
  }

  /** Lets go of this tensor's memory and its gradient now. Its views stay valid. A second call does nothing. */
  dispose(): void {
    if (this.#storage === null) return;
    this.#storage.release();
    this.#storage = null;
    this.node?.release();
    this.node = null;
    this.dropGradient();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  /** @internal */
  get store(): Storage {
    if (reads.noted !== null) reads.noted.add(this);
    if (this.#storage !== null) return this.#storage;
    throw usedAfterDisposal(activity.op, this);
  }

  /** @internal Another window on the same storage, outside the graph. */
  alias(shape: Shape = this.dims, strides: Shape = this.strides, offset: number = this.offset): Tensor {
    return new Tensor(this.store, this.dtype, shape, strides, offset);
  }

  /** @internal The same window, outside the graph and outside every scope. Whoever asks for it disposes it. */
  hold(): Tensor {
    return new Tensor(this.store, this.dtype, this.dims, this.strides, this.offset, false);
  }

  /** @internal */
  dropGradient(): void {
    if (this.#requiresGrad) touchesGradient(this, false);
    if (this.accumulated?.kept === false) this.accumulated.dispose();
    this.accumulated = null;
  }

  /** @internal Gives a disposed tensor memory again, laid out as it was. */
  revive(storage: Storage): void {
    storage.holders++;
    this.#storage = storage;
  }

  /** @internal Takes on the contents of a tensor of the same shape, and keeps its own identity. */
  become(other: Tensor): void {
    other.store.holders++;
    other.store.learned = this.store.learned;
    this.store.release();
    this.#storage = other.store;
    Object.assign(this, { dtype: other.dtype, device: other.device, strides: other.strides, offset: other.offset });
  }
}

// PyTorch's `view` promises shared memory, which `reshape` does not, so it is refused and is not another name for that.
Object.defineProperty(Tensor.prototype, "view", {
  value(): never {
    throw new TypeError("view: use reshape, which gives a view wherever the strides allow one");
  },
});

function usedAfterDisposal(op: string | undefined, x: Tensor): Error {
  return new Error(
    `${op ? `${op}: ` : ""}a ${x.dtype} tensor of shape ${show(x.dims)} was used after it was disposed. ` +
      "To use a tensor after its scope has ended, return it from the scope or keep() it.",
  );
}

/** Throws unless `x` is a tensor that has not been disposed. */
export function checkTensor(op: string, x: unknown): asserts x is Tensor {
  if (!(x instanceof Tensor)) throw new TypeError(`${op}: expected a tensor, got ${describe(x)}`);
  if (x.disposed) throw usedAfterDisposal(op, x);
}

function checkBeside(op: string, x: Tensor, other: Tensor | undefined): void {
  if (other === undefined) return;
  checkTensor(op, other);
  if (!mixable(x.dtype, other.dtype))
    throw new TypeError(`${op}: types ${x.dtype} and ${other.dtype} differ: use to()`);
  checkTogether(op, x, other);
}

/** Throws unless two tensors are on one device. */
export function checkTogether(op: string, x: Tensor, other: Tensor): void {
  if (other.device !== x.device) throw new TypeError(`${op}: devices ${x.device} and ${other.device} differ: use to()`);
}

/** Throws unless `x` and those of `others` that are given are tensors of one type on one device. */
export function checkAlike(op: string, x: Tensor, ...others: (Tensor | undefined)[]): void {
  checkTensor(op, x);
  for (let i = 0; i < others.length; i++) checkBeside(op, x, others[i]);
}

/** The same, and that type must be a floating one. */
export function checkFloating(op: string, x: Tensor, ...others: (Tensor | undefined)[]): void {
  checkAlike(op, x, ...others);
  if (!isFloating(x.dtype)) throw new TypeError(`${op}: expected a floating type, got ${x.dtype}: use to()`);
}

/** Throws unless `x` is an int32 tensor. */
export function checkIndices(op: string, name: string, x: Tensor): void {
  checkTensor(op, x);
  if (x.dtype !== "int32") throw new TypeError(`${op}: ${name} must be int32, got ${x.dtype}`);
}

/** Functions whose first argument is a tensor, seen as its methods. */
export type Methods<Functions> = {
  [Name in keyof Functions]: Functions[Name] extends (x: Tensor, ...rest: infer Rest) => infer Result
    ? (...rest: Rest) => Result
    : never;
};

/** Makes `f(x, …)` available as `x.f(…)`. The caller declares the types, by merging `Methods` into `Tensor`. */
export function addMethods(functions: Record<string, (x: Tensor, ...rest: never[]) => unknown>): void {
  for (const [name, f] of Object.entries(functions)) {
    function value(this: Tensor, ...rest: never[]): unknown {
      return f(this, ...rest);
    }
    Object.defineProperty(Tensor.prototype, name, { value, writable: true, configurable: true });
  }
}
