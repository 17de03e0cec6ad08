import { describe } from "../checks/describe.js";
import { refuseExtra } from "../checks/options.js";
import { precision } from "../tensor/precision.js";
import { callSynchronous, type Synchronous } from "../tensor/scope.js";

/** The switches that change what an op does. While `training` is off, no module is in training mode. */
export const mode = { recording: true, fused: true, training: true };

function withSwitch<Key extends string, T>(
  name: string,
  switches: Record<Key, boolean>,
  key: Key,
  value: boolean,
  fn: () => T,
): T {
  const before = switches[key];
  switches[key] = value;
  try {
    return callSynchronous(name, fn);
  } finally {
    switches[key] = before;
  }
}

/** Runs `fn` with one switch set. */
export function withMode<T>(name: string, key: keyof typeof mode, value: boolean, fn: () => T): T {
  return withSwitch(name, mode, key, value, fn);
}

/** Runs `fn` without recording a graph: nothing is saved for backward, and no result requires a gradient. */
export function noGrad<T>(fn: () => Synchronous<T>): T {
  refuseExtra("noGrad", arguments, 1);
  return withMode("noGrad", "recording", false, fn) as T;
}

/** Runs `fn` with every fused op replaced by its twin, the same computation written in primitive ops. */
export function unfused<T>(fn: () => Synchronous<T>): T {
  refuseExtra("unfused", arguments, 1);
  return withMode("unfused", "fused", false, fn) as T;
}

/**
 * Runs `fn` in mixed precision. Products, attention and embeddings then read float32 as bfloat16 and give bfloat16,
 * while parameters, their gradients, sums and losses stay float32. "float32" turns it off.
 */
export function autocast<T>(dtype: "bfloat16" | "float32", fn: () => Synchronous<T>): T {
  refuseExtra("autocast", arguments, 2);
  if (dtype !== "bfloat16" && dtype !== "float32") {
    throw new TypeError(`autocast: expected "bfloat16" or "float32", got ${describe(dtype)}`);
  }
  return withSwitch("autocast", precision, "autocast", dtype === "bfloat16", fn) as T;
}
