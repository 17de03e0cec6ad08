// A module's tensors by name, and loading them.
import { noGrad } from "../autograd/mode.js";
import { describe } from "../checks/describe.js";
import { sameShape, show } from "../tensor/layout.js";
import { scope } from "../tensor/scope.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";

/** Tensors by name: what a module or an optimiser saves and loads. */
export type State = Map<string, Tensor>;

/** The names that only the module has, and those that only the state has. */
export interface Mismatch {
  missing: string[];
  unexpected: string[];
}

/** The layers whose weights have been packed, and so are no longer tensors. */
export const packedLayers: WeakSet<object> = new WeakSet();

export function packedError(op: string): Error {
  return new Error(
    `${op}: the weights have been packed for inference. Load the model again, without the option \`weights\``,
  );
}

/** Lists a tied tensor once. */
export function firstNames(entries: readonly [string, Tensor][]): State {
  const seen = new Set<Tensor>();
  return new Map(entries.filter(([, x]) => !seen.has(x) && seen.add(x)));
}

const OP = "loadStateDict";

function few(names: string[]): string {
  return names.slice(0, 5).join(", ") + (names.length > 5 ? ` and ${names.length - 5} more` : "");
}

/** Copies `state` into `own`, which lists a tied tensor under each of its names. Any one of them will do. */
export function loadState(own: State, state: ReadonlyMap<string, Tensor>, strict: boolean): Mismatch {
  if (!(state instanceof Map)) throw new TypeError(`${OP}: expected a Map of tensors, got ${describe(state)}`);
  const names = new Map<Tensor, string[]>();
  for (const [name, x] of own) names.set(x, [...(names.get(x) ?? []), name]);
  const missing = [...names.values()].filter((all) => !all.some((name) => state.has(name))).map(([first]) => first);
  const unexpected = [...state.keys()].filter((name) => !own.has(name));
  const problems = [missing.length && `lacks ${few(missing)}`, unexpected.length && `has unknown ${few(unexpected)}`];
  if (strict && problems.some(Boolean)) throw new Error(`${OP}: the state ${problems.filter(Boolean).join(", and ")}`);

  const pairs = [...names].flatMap(([to, all]) => {
    const given = all.filter((name) => state.has(name));
    const sources = given.map((name) => {
      const from = state.get(name);
      checkTensor(`${OP}: ${name}`, from);
      if (sameShape(from.shape, to.shape)) return from;
      throw new RangeError(`${OP}: ${name} is ${show(from.shape)} in the state, but ${show(to.shape)} here`);
    });
    const here = (x: Tensor): Tensor => x.detach().to(to.dtype).to(to.device);
    const differs = (x: Tensor): boolean => scope(() => here(x).ne(here(sources[0])).data().includes(1));
    const odd = sources.findIndex((x) => x !== sources[0] && differs(x));
    if (odd >= 0) throw new Error(`${OP}: ${given[0]} and ${given[odd]} are tied here, but differ in the state`);
    return sources.slice(0, 1).map((from) => [to, from]);
  });
  for (const [to, from] of pairs) noGrad(() => scope(() => to.assign(from.to(to.dtype).to(to.device))));
  return { missing, unexpected };
}
