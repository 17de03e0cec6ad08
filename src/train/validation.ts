// Trying a model on held-out text, and choosing among epochs by the results.
import { setImmediate } from "node:timers/promises";
import { autocast, noGrad } from "../autograd/mode.js";
import { SEARCH_TOKENS, search } from "../models/search.js";
import type { SavedModel } from "../pretrained/directory.js";
import { scope } from "../tensor/scope.js";
import { bleu, type Corpus, packBatch, planBatches } from "../text/index.js";
import type { EpochEvent } from "./events.js";
import type { Settings } from "./options.js";

const sentences = (ids: Int32Array, offsets: number[]): Int32Array[] =>
  offsets.slice(1).map((end, i) => ids.subarray(offsets[i], end));

/** The mean loss of each target token, without label smoothing. The model must be in eval mode. */
export async function validationLoss({ model }: SavedModel, corpus: Corpus, settings: Settings): Promise<number> {
  let [total, tokens] = [0, 0];
  for (const indices of planBatches(corpus, { batchTokens: settings.batchTokens })) {
    const batch = packBatch(corpus, indices);
    total += autocast(settings.dtype, () => noGrad(() => scope(() => model.loss(batch, { reduction: "sum" }).item())));
    tokens += batch.labels.length;
    await setImmediate();
  }
  return total / tokens;
}

/** The BLEU of greedy translations. The model must be in eval mode. */
export async function validationBleu(
  { model, tokenizer }: SavedModel,
  corpus: Corpus,
  { dtype, tokenize }: Settings,
): Promise<number> {
  const [translations, references]: string[][] = [[], []];
  for (const indices of planBatches(corpus, { batchTokens: SEARCH_TOKENS })) {
    const { source, sourceOffsets, labels, targetOffsets } = packBatch(corpus, indices);
    const found = autocast(dtype, () => search(model, sentences(source, sourceOffsets), 1, { beam: 1 }));
    translations.push(...found.map(([best]) => tokenizer.decode(best?.ids ?? [])));
    references.push(...sentences(labels, targetOffsets).map((ids) => tokenizer.decode(ids)));
    await setImmediate();
  }
  return bleu(translations, references, { tokenize }).score;
}

/** The epoch with the highest validation BLEU. Between equals, as when all score 0, the lower loss decides. */
export function bestEpoch(history: readonly EpochEvent[]): number | undefined {
  const validated = history.filter((epoch): epoch is Required<EpochEvent> => epoch.validLoss !== undefined);
  return validated.sort((a, b) => b.validBleu - a.validBleu || a.validLoss - b.validLoss)[0]?.epoch;
}

/** Whether a run should end before its last epoch, because `patience` epochs have passed since its best. */
export function outOfPatience(history: readonly EpochEvent[], { patience = Infinity, epochs }: Settings): boolean {
  return history.length < epochs && history.length - (bestEpoch(history) ?? Infinity) >= patience;
}
