// Watches a translator's attention layers while it reads a sentence and its translation.
import { noGrad } from "../autograd/mode.js";
import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import type { TranslationModel } from "../models/index.js";
import { writesAtOnce } from "../models/search.js";
import { runAll } from "../tasks/batcher.js";
import { Translator } from "../tasks/translator.js";
import { scope } from "../tensor/scope.js";
import { SPECIAL_IDS } from "../text/index.js";
import { tidySource, tidyTarget } from "../text/spacing.js";

/** Weights by [layer][head][query][key]. */
export type StackWeights = number[][][][];

/** Every attention weight for one sentence, as plain data. A kind of attention that the model lacks has no layers. */
export interface AttentionTrace {
  /** The tokens that the encoder reads, and those that the decoder writes. Each list closes with the end token. */
  source: string[];
  target: string[];
  /** What the decoder reads, if that is not the start token and then the target less its last. */
  read?: string[];
  /** Source by source. */
  encoder: StackWeights;
  /** Target by the tokens that the decoder reads. */
  decoder: StackWeights;
  /** Target by source. */
  cross: StackWeights;
}

/** The weights grow with the square of the length, and a longer sentence could not be read off an axis. */
export const MAX_TOKENS = 256;

export function checkText(op: string, name: string, text: string): string {
  if (typeof text === "string") return text;
  throw new TypeError(`${op}: the ${name} is ${describe(text)}, not text`);
}

export function checkTokens(op: string, name: string, ids: number[], limit: number): number[] {
  if (ids.length > 0 && ids.length <= limit) return ids;
  throw new RangeError(`${op}: the ${name} has ${ids.length} tokens, and must have 1 to ${limit}`);
}

const KINDS = ["encoder", "decoder", "cross"] as const;

/** The weights of a model's attention while it `reads` one sentence. */
export function watch(
  model: Pick<TranslationModel, "attentionLayers">,
  reads: () => unknown,
): Pick<AttentionTrace, (typeof KINDS)[number]> {
  const weights: ReturnType<typeof watch> = { encoder: [], decoder: [], cross: [] };
  const layers = model.attentionLayers();
  const watched = KINDS.flatMap((kind) => (layers[kind] ?? []).map((attention) => [attention, weights[kind]] as const));
  const before = watched.map(([attention]) => attention.onWeights);
  try {
    for (const [attention, stack] of watched)
      attention.onWeights = ([only]) => void stack.push(only.toArray() as number[][][]);
    noGrad(() => scope(() => void reads()));
  } finally {
    for (const [i, [attention]] of watched.entries()) attention.onWeights = before[i];
  }
  return weights;
}

/** The attention of `translator` on a sentence and on `target`, which is by default its own translation. */
export function traceAttention(
  translator: Translator<TranslationModel>,
  sentence: string,
  options: { target?: string } = {},
): AttentionTrace {
  refuseExtra("traceAttention", arguments, 3);
  const op = "traceAttention";
  const { target: given } = checkOptions(op, options, ["target"]);
  if (!(translator instanceof Translator))
    throw new TypeError(`${op}: expected a Translator, got ${describe(translator)}`);
  const { model, tokenizer } = translator;
  const { bos, eos } = SPECIAL_IDS;
  const limit = Math.min(MAX_TOKENS, model.maxLength);

  const source = translator.source(tidySource(checkText(op, "sentence", sentence)));
  checkTokens(op, "sentence", source.slice(0, -1), limit);
  function translate(): number[] {
    const { work, searchFor } = translator.method(op, 1, {});
    const search = searchFor(source);
    runAll(work, [search]);
    return (search.found[0]?.ids ?? []).slice(0, model.maxLength);
  }
  const target =
    given === undefined
      ? translate()
      : checkTokens(op, "target", tokenizer.encode(tidyTarget(checkText(op, "target", given))), limit);

  const spell = (ids: number[]): string[] => ids.map((id) => tokenizer.token(id));
  const batch = {
    source,
    sourceOffsets: [0, source.length],
    target: [bos, ...target],
    targetOffsets: [0, target.length + 1],
  };
  return {
    source: spell(source),
    target: spell([...target, eos]),
    ...watch(model, () => model.forward(batch)),
    // Such a model is watched in its first round, when it reads nothing but masks.
    ...(writesAtOnce(model) && { read: [...target.map(() => "<mask>"), ...spell([eos])] }),
  };
}
