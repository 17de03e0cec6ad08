// The best translations by any kind of model.
import { type Hypothesis, nBestSearch, type StepModel } from "../generate/index.js";
import { tokenLimit } from "../generate/options.js";
import { SPECIAL_IDS } from "../text/index.js";
import type { NatModel, TranslationModel } from "./index.js";

type Ids = ArrayLike<number>;

/** Source tokens × beams in one batch: enough rows for the products to run at full speed. */
export const SEARCH_TOKENS = 6000;

/** A model that writes a token at a time. */
export type Stepwise = TranslationModel & StepModel<Ids, unknown>;

/** Whether a model writes all of a translation at once, and so has a search of its own. */
export function writesAtOnce(model: TranslationModel): model is TranslationModel & Pick<NatModel, "search"> {
  return "search" in model;
}

/** Where a translation starts and ends: at the end token, at the usual limit, or at the model's last position. */
export function endsFor(model: TranslationModel): { bos: number; eos: number; maxTokens: (source: Ids) => number } {
  const { bos, eos } = SPECIAL_IDS;
  return { bos, eos, maxTokens: (source) => Math.min(tokenLimit(source), model.maxLength + 1) };
}

/** Up to `n` for each source, best first. A model takes either `lengthPenalty` or `rounds`. */
export function search(
  model: TranslationModel,
  sources: readonly Ids[],
  n: number,
  { beam, lengthPenalty, rounds }: { beam?: number; lengthPenalty?: number; rounds?: number } = {},
): Hypothesis[][] {
  if (writesAtOnce(model)) {
    return model
      .search(sources, n, { beam, rounds })
      .map((list) => list.map((each) => ({ ...each, truncated: false })));
  }
  return nBestSearch(model as Stepwise, sources, n, { beam, lengthPenalty, ...endsFor(model) });
}
