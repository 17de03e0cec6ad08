// Scopes: the tensors made inside one are disposed at its end, unless something still wants them.
import { checkFunction, refuseExtra } from "../checks/options.js";
import { checkTensor, scoped, Tensor } from "./tensor.js";

/** Refuses a promise: the state that a scope or a mode sets would end before the awaited code ran. */
export type Synchronous<T> = T extends PromiseLike<unknown> ? never : T;

/** Calls `fn`, which must not be async. */
export function callSynchronous<Args extends unknown[], T>(name: string, fn: (...args: Args) => T, ...args: Args): T {
  checkFunction(name, fn);
  const kind = fn.constructor === Function ? "" : fn.constructor.name;
  if (kind.endsWith("GeneratorFunction")) throw new TypeError(`${name}: the function must not be a generator`);
  if (kind !== "AsyncFunction") {
    const result = fn(...args);
    if (typeof (result as PromiseLike<unknown> | undefined)?.then !== "function") return result;
  }
  throw new TypeError(`${name}: the function must not be async. Await outside it.`);
}

/** Objects whose tensors belong to no scope, such as modules. A search that meets one does not look inside. */
export class Holder {
  constructor() {
    if (scoped.depth > 0) newHolders.push(this);
  }
}

/** The holders made inside the scopes that are open now. */
const newHolders: Holder[] = [];

/** The members of an array, Map, Set or plain object, and, if `instances`, the fields of any other object. */
function membersOf(value: object, instances: boolean): Iterable<unknown> {
  if (Array.isArray(value)) return value;
  if (value instanceof Map || value instanceof Set) return value.values();
  if (value instanceof Holder || ArrayBuffer.isView(value)) return [];
  const prototype = Object.getPrototypeOf(value);
  return instances || prototype === Object.prototype || prototype === null ? Object.values(value) : [];
}

/** Every object that can be reached from `root`. */
function reachable(root: object, instances: boolean): Set<object> {
  const found = new Set([root]);
  for (const value of found) {
    if (value instanceof Tensor) continue;
    for (const member of membersOf(value, instances)) {
      if (typeof member === "object" && member !== null) found.add(member);
    }
  }
  return found;
}

function fieldsOf(holder: unknown): unknown {
  return holder instanceof Holder ? Object.values(holder) : holder;
}

/** Starts a scope. Pass what it returns to `closeScope`, whatever happens in between. */
export function openScope(): number {
  scoped.depth++;
  return scoped.tensors.length;
}

/** Ends a scope. The tensors in `result` pass to the scope around it, and those stored in `holders` to none. */
export function closeScope(mark: number, result?: unknown, holders?: readonly unknown[]): void {
  const { tensors } = scoped;
  const searched = typeof result === "object" && result !== null && !(result instanceof Tensor);
  const returned = searched ? reachable(result, false) : undefined;
  const stored = holders && tensors.length > mark ? reachable(holders.map(fieldsOf), true) : undefined;
  let end = mark;
  for (let i = mark; i < tensors.length; i++) {
    const x = tensors[i];
    if (stored?.has(x)) x.kept = true;
    if (x.kept) continue;
    if (x === result || returned?.has(x)) {
      tensors[end++] = x;
      continue;
    }
    // A gradient goes with its leaf, unless it is what the scope returns.
    if (x.accumulated && (x.accumulated === result || returned?.has(x.accumulated))) {
      tensors[end++] = x.accumulated;
      x.accumulated = null;
    }
    x.dispose();
  }
  if (--scoped.depth === 0) end = 0;
  while (tensors.length > end) tensors.pop(); // setting the length costs more than a small op
}

/** Disposes what the innermost scope has made so far, and leaves it open. */
export function emptyScope(mark: number): void {
  if (scoped.tensors.length === mark) return;
  closeScope(mark);
  openScope();
}

/** `scope`, where the tensors that `fn` stores anywhere inside `holders` are kept. */
export function scopeHolding<T>(name: string, holders: readonly unknown[] | undefined, fn: () => T): T {
  const mark = openScope();
  const firstHolder = newHolders.length;
  let result: T | undefined;
  try {
    result = callSynchronous(name, fn);
    return result;
  } finally {
    const all = newHolders.length > firstHolder ? [...(holders ?? []), ...newHolders.slice(firstHolder)] : holders;
    closeScope(mark, result, all);
    if (scoped.depth === 0 && newHolders.length > 0) newHolders.length = 0;
  }
}

/** Runs `fn` and disposes the tensors made inside, except those it returns, alone or in arrays, objects and Maps. */
export function scope<T>(fn: () => Synchronous<T>): T {
  refuseExtra("scope", arguments, 1);
  return scopeHolding("scope", undefined, fn) as T;
}

/** Takes `x` out of every scope, and returns it. It lives until it is disposed or can no longer be reached. */
export function keep(x: Tensor): Tensor {
  refuseExtra("keep", arguments, 1);
  if (!(x instanceof Tensor)) checkTensor("keep", x); // a disposed one may be kept
  x.kept = true;
  return x;
}
