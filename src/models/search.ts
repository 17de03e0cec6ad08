// The best translations by any kind of model.
import { type Hypothesis, nBestSearch, type StepModel } from "../generate/index.js";
import { tokenLimit } from "../generate/options.js";
import { SPECIAL_IDS } from "../text/index.js";
import type { NatModel, TranslationModel } from "./index.js";
import type { NatSearchOptions } from "./nat.js";

type Ids = ArrayLike<number>;

/** Source tokens × beams in one batch: enough rows for the products to run at full speed. */
export const SEARCH_TOKENS = 6000;

/** A model that writes a token at a time. */
export type Stepwise = TranslationModel & StepModel<Ids, unknown>;

/** Whether a model writes all of a translation at once, and so has a search of its own. */
export function writesAtOnce(model: TranslationModel): model is TranslationModel & Pick<NatModel, "search"> {
  return "search" in model;
}

/** The most tokens in a translation. By default the paper's limit, but room for any target that the model learned. */
export function translationLimit(
  model: TranslationModel,
  source: Ids,
  { maxTokens, longestTarget = 0 }: { maxTokens?: number; longestTarget?: number },
): number {
  return Math.min(maxTokens ?? Math.max(tokenLimit(source), longestTarget + 1), model.maxLength + 1);
}

/** Up to `n` for each source, best first. Only a model that writes at once takes `rounds`. */
export function search(
  model: TranslationModel,
  sources: readonly Ids[],
  n: number,
  { beam, rounds, canEnd, longestTarget }: NatSearchOptions & { longestTarget?: number } = {},
): Hypothesis[][] {
  if (writesAtOnce(model)) {
    return model
      .search(sources, n, { beam, rounds, canEnd })
      .map((list) => list.map((each) => ({ ...each, truncated: false })));
  }
  const { bos, eos } = SPECIAL_IDS;
  const maxTokens = (source: Ids): number => translationLimit(model, source, { longestTarget });
  return nBestSearch(model as Stepwise, sources, n, { beam, bos, eos, maxTokens, canEnd });
}
