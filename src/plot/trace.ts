// Watches a translator's attention layers while it reads a sentence and its translation.
import { noGrad } from "../autograd/mode.js";
import type { TranslationModel } from "../models/index.js";
import { search, writesAtOnce } from "../models/search.js";
import { Translator } from "../tasks/translator.js";
import { describe } from "../tensor/dtype.js";
import { checkOptions } from "../tensor/options.js";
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
const MAX_TOKENS = 256;

/** The attention of `translator` on a sentence and on `target`, which is by default its own translation. */
export function traceAttention(
  translator: Translator<TranslationModel>,
  sentence: string,
  options: { target?: string } = {},
): AttentionTrace {
  const op = "traceAttention";
  const { target: given } = checkOptions(op, options, ["target"]);
  if (!(translator instanceof Translator))
    throw new TypeError(`${op}: expected a Translator, got ${describe(translator)}`);
  const { model, tokenizer } = translator;
  const { bos, eos } = SPECIAL_IDS;
  const limit = Math.min(MAX_TOKENS, model.maxLength);

  function encode(name: string, text: string, tidy: (line: string) => string): number[] {
    if (typeof text !== "string") throw new TypeError(`${op}: the ${name} is ${describe(text)}, not text`);
    const ids = tokenizer.encode(tidy(text));
    if (ids.length > 0 && ids.length <= limit) return ids;
    throw new RangeError(`${op}: the ${name} has ${ids.length} tokens, and must have 1 to ${limit}`);
  }

  const source = [...encode("sentence", sentence, tidySource), eos];
  const target =
    given === undefined
      ? (search(model, [source], 1)[0][0]?.ids ?? []).slice(0, model.maxLength)
      : encode("target", given, tidyTarget);
  const spell = (ids: number[]): string[] => ids.map((id) => tokenizer.token(id));
  const trace: AttentionTrace = {
    source: spell(source),
    target: spell([...target, eos]),
    encoder: [],
    decoder: [],
    cross: [],
  };

  // Such a model is watched in its first round, when it reads nothing but masks.
  if (writesAtOnce(model)) trace.read = [...target.map(() => "<mask>"), ...spell([eos])];

  const layers = model.attentionLayers();
  const watched = (["encoder", "decoder", "cross"] as const).flatMap((kind) =>
    (layers[kind] ?? []).map((attention) => [attention, trace[kind]] as const),
  );
  const before = watched.map(([attention]) => attention.onWeights);
  try {
    for (const [attention, stack] of watched)
      attention.onWeights = ([only]) => void stack.push(only.toArray() as number[][][]);
    const batch = {
      source,
      sourceOffsets: [0, source.length],
      target: [bos, ...target],
      targetOffsets: [0, target.length + 1],
    };
    noGrad(() => scope(() => void model.forward(batch)));
  } finally {
    for (const [i, [attention]] of watched.entries()) attention.onWeights = before[i];
  }
  return trace;
}
