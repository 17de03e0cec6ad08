// The optimiser and the schedule that a recipe names.
import type { Module, State } from "../nn/index.js";
import { AdamW, inverseSqrt, type Optimizer, type Schedule } from "../optim/index.js";
import type { Recipe } from "./recipe.js";
import { named, under } from "./weights.js";

/** Section 5.3 of the paper. */
export const PAPER_ADAM = { betas: [0.9, 0.98], eps: 1e-9 } as const;

/** The rate at each step. */
export function scheduleOf({ lr: peak }: Recipe, warmup: number, _steps: number): Schedule {
  return inverseSqrt({ peak, warmup });
}

/** Adam for what a model learns. Vectors do not decay. */
export class RunOptimizer {
  /** Each under the prefix that its state has. */
  readonly #parts = new Map<string, Optimizer>();

  constructor(model: Module, { weightDecay }: Recipe, lr: Schedule) {
    const learned = model.parameters().filter((x) => x.requiresGrad);
    const groups = learned.map((params) => ({ params, weightDecay: params.shape.length > 1 ? weightDecay : 0 }));
    this.#parts.set("", new AdamW(groups, { lr, ...PAPER_ADAM }));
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
