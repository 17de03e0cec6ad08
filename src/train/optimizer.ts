// The optimiser and the schedule that a recipe names.
import { Embedding, type Module, type State } from "../nn/index.js";
import { AdamW, inverseSqrt, linearDecay, Muon, type Optimizer, type Schedule } from "../optim/index.js";
import type { Tensor } from "../tensor/tensor.js";
import { hasFirstMuon, type Recipe } from "./recipe.js";
import { named, under } from "./weights.js";

/** Section 5.3 of the paper. */
export const PAPER_ADAM = { betas: [0.9, 0.98], eps: 1e-9 } as const;

/** Beside Muon, Adam's rate is this share of the recipe's. */
const ADAM_BESIDE_MUON = 0.7;

/** The rate at each of a run's `steps`. */
export function scheduleOf({ schedule, lr: peak }: Recipe, warmup: number, steps: number): Schedule {
  if (schedule === "inverse-sqrt") return inverseSqrt({ peak, warmup });
  // It comes to zero after the last step, so that the last still learns.
  return linearDecay({ peak, warmup, steps: Math.max(steps, warmup) + 1 });
}

/** Adam for what a model learns, or Muon for its hidden matrices and Adam for the rest. Vectors do not decay. */
export class RunOptimizer {
  /** Each under the prefix that its state has. */
  readonly #parts = new Map<string, Optimizer>();

  constructor(model: Module, recipe: Recipe, rate: Schedule) {
    const { optimizer, weightDecay, momentum, dtype: precision } = recipe;
    const learned = model.parameters().filter((x) => x.requiresGrad);
    const tables = [...model.namedModules().values()].flatMap((each) => (each instanceof Embedding ? each.weight : []));
    const isMatrix = ({ ndim }: Tensor): boolean => ndim === 2 || (ndim > 2 && !hasFirstMuon(recipe));
    const isHidden = (x: Tensor): boolean => optimizer === "muon" && isMatrix(x) && !tables.includes(x);
    const [hidden, rest] = [learned.filter(isHidden), learned.filter((x) => !isHidden(x))];
    const groups = rest.map((params) => ({ params, weightDecay: params.shape.length > 1 ? weightDecay : 0 }));
    const lr: Schedule = optimizer === "muon" ? (step) => ADAM_BESIDE_MUON * rate(step) : rate;
    if (hidden.length > 0) this.#parts.set("muon.", new Muon(hidden, { lr: rate, weightDecay, momentum, precision }));
    if (rest.length > 0) this.#parts.set("", new AdamW(groups, { lr, ...PAPER_ADAM }));
  }

  step(): void {
    for (const part of this.#parts.values()) part.step();
  }

  zeroGrad(): void {
    for (const part of this.#parts.values()) part.zeroGrad();
  }

  get steps(): number {
    return [...this.#parts.values()][0].steps;
  }

  stateDict(): State {
    return new Map([...this.#parts].flatMap(([prefix, part]) => named(prefix, part.stateDict())));
  }

  loadStateDict(state: State): void {
    const left = new Map(state);
    for (const [prefix, part] of this.#parts) {
      const own = under(prefix, left);
      part.loadStateDict(own);
      for (const name of own.keys()) left.delete(prefix + name);
    }
  }
}
