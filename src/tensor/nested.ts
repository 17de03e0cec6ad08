// Values made of arrays, Maps and plain objects, with tensors among their leaves.
import { Tensor } from "./tensor.js";

const MOST_LEVELS = 64;

/** `value`, with each member of its arrays, Maps and plain objects put through `f`. */
export function mapLeaves(op: string, value: unknown, f: (leaf: unknown) => unknown, level = 0): unknown {
  if (typeof value !== "object" || value === null || value instanceof Tensor) return f(value);
  if (level > MOST_LEVELS) throw new RangeError(`${op}: a value is inside itself, or over ${MOST_LEVELS} levels deep`);
  const inner = (member: unknown): unknown => mapLeaves(op, member, f, level + 1);
  if (Array.isArray(value)) return value.map(inner);
  if (value instanceof Map) return new Map([...value].map(([key, member]) => [key, inner(member)]));
  const prototype = Object.getPrototypeOf(value);
  if (prototype !== Object.prototype && prototype !== null) return f(value);
  const copy = Object.fromEntries(Object.entries(value).map(([key, member]) => [key, inner(member)]));
  return prototype ? copy : Object.setPrototypeOf(copy, null);
}

export function mapTensors<T>(op: string, value: T, f: (x: Tensor) => Tensor): T {
  return mapLeaves(op, value, (leaf) => (leaf instanceof Tensor ? f(leaf) : leaf)) as T;
}

/** The tensors among the leaves, in order. */
export function tensorsIn(op: string, value: unknown): Tensor[] {
  const found: Tensor[] = [];
  mapLeaves(op, value, (leaf) => leaf instanceof Tensor && found.push(leaf));
  return found;
}
