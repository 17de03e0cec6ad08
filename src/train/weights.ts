// Tensors by name: those that a run changes, and several sets of them in one file.
import type { Module, State } from "../nn/index.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";

/** A model's state, less its frozen parameters. These are not copies. */
export function learnedState(model: Module): State {
  const parameters = model.namedParameters();
  return new Map([...model.stateDict()].filter(([name, x]) => x.requiresGrad || !parameters.has(name)));
}

/** How many numbers a model learns. */
export function countLearned(model: Module): number {
  return model.parameters().reduce((sum, x) => sum + (x.requiresGrad ? x.size : 0), 0);
}

/** A copy of its `learnedState` on the CPU. */
export function copyLearned(model: Module): State {
  return scope(() => new Map([...learnedState(model)].map(([name, x]) => [name, x.detach().to("cpu").clone()])));
}

/** Frees every tensor. */
export function disposeAll(state: State): void {
  for (const x of state.values()) x.dispose();
}

/** The entries of `state`, each with `prefix` before its name. */
export function named(prefix: string, state: State): [string, Tensor][] {
  return [...state].map(([name, x]) => [prefix + name, x]);
}

/** The reverse of that, for the entries that have the prefix. */
export function under(prefix: string, state: State): State {
  return new Map(
    [...state].filter(([name]) => name.startsWith(prefix)).map(([name, x]) => [name.slice(prefix.length), x]),
  );
}
