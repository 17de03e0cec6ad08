import { callSynchronous, type Synchronous } from "../tensor/scope.js";

/** The switches that change what an op does. */
export const mode = { recording: true, fused: true };

/** Runs `fn` with one switch set. */
export function withMode<T>(name: string, key: keyof typeof mode, value: boolean, fn: () => T): T {
  const before = mode[key];
  mode[key] = value;
  try {
    return callSynchronous(name, fn);
  } finally {
    mode[key] = before;
  }
}

/** Runs `fn` without recording a graph: nothing is saved for backward, and no result requires a gradient. */
export function noGrad<T>(fn: () => Synchronous<T>): T {
  return withMode("noGrad", "recording", false, fn) as T;
}

/** Runs `fn` with every fused op replaced by its twin, the same computation written in primitive ops. */
export function unfused<T>(fn: () => Synchronous<T>): T {
  return withMode("unfused", "fused", false, fn) as T;
}
