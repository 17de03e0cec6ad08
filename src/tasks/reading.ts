// How the tasks give text to a pretrained model.
import { noGrad } from "../autograd/mode.js";
import { captureOr } from "../capture/capture.js";
import { SHORT } from "../generate/replay.js";
import type { PretrainedModel } from "../models/pretrained.js";
import { forInference } from "../nn/pack.js";
import { pack } from "../ops/packing.js";
import { loadPretrained, type Pretrained } from "../pretrained/load.js";
import type { Encoding, PretrainedTokenizer, TextOrPair } from "../pretrained/tokenizer.js";
import { tensor } from "../tensor/create.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Item, Work } from "./batcher.js";
import { InputError } from "./inputs.js";
import type { ModelOptions } from "./protocol.js";

/** A model that only a task will run. */
export async function loadForTask(name: string, options: ModelOptions): Promise<Pretrained> {
  const pretrained = await loadPretrained(name, forInference(options));
  pretrained.model.seal();
  return pretrained;
}

/** T5 was trained on so many tokens, though its positions have no end. */
const USUAL_CONTEXT = 512;

/** The most tokens that a model reads. */
export function contextOf({ model, tokenizer }: Pretrained): number {
  return [model.maxLength, tokenizer.maxLength].find(Number.isFinite) ?? USUAL_CONTEXT;
}

export function tooLong(noun: string, index: number, tokens: number, limit: number): InputError {
  const problem = `has ${tokens} tokens, and the model reads ${limit}: shorten it, or set the option "truncate"`;
  return new InputError(noun, index + 1, problem);
}

/** A text to be read in one pass, and what the model made of it. */
export interface Reading extends Item, Pick<Encoding, "ids" | "typeIds"> {
  output?: Float32Array;
}

/** The readings of `texts`, which follow `start` others. One that is too long is refused, unless it may be cut. */
export async function readingsOf(
  tokenizer: PretrainedTokenizer,
  texts: readonly TextOrPair[],
  start: number,
  { limit, truncate }: { limit: number; truncate?: boolean },
): Promise<Reading[]> {
  return (await tokenizer.encodeTexts(texts, { truncate: limit })).map(({ ids, typeIds, fullLength }, i) => {
    if (fullLength > limit && !truncate) throw tooLong("text", start + i, fullLength, limit);
    if (fullLength === 0) throw new InputError("text", start + i + 1, "has no tokens");
    return { ids, typeIds, size: ids.length };
  });
}

/** Tokens. Packed products need no more to run at full speed, and a layer's activations then stay in L3. */
const CPU_BATCH = 512;

/** One pass over a batch, laid end to end with no padding. `forward` gives a row for each text, or for each token. */
export function readingWork(
  op: string,
  { device }: PretrainedModel,
  forward: (ids: Tensor, options: { offsets: number[]; typeIds?: Tensor }) => Tensor,
  ofTokens = false,
): Work<Reading> {
  const onDevice = (values: number[]): Tensor => tensor(Int32Array.from(values), { device });
  const replayed = captureOr(forward);
  return {
    key: op,
    mostSize: device === "cpu" ? CPU_BATCH : undefined,
    run(jobs) {
      const { ids, offsets } = pack(jobs.map(({ item }) => item.ids));
      const types = jobs.map(({ item }) => item.typeIds);
      const typeIds = (): Tensor | undefined =>
        types.some((own) => own.includes(1)) ? onDevice(types.flat()) : undefined;
      const run = jobs.length === 1 && ids.length <= SHORT ? replayed : forward;
      const values = noGrad(() =>
        scope(() => run(onDevice(ids), { offsets, typeIds: typeIds() }).to("float32").data() as Float32Array),
      );
      for (let i = 0; i < values.length; i++)
        if (!Number.isFinite(values[i])) throw new Error(`${op}: the model's output holds NaN or Infinity`);
      const width = values.length / (ofTokens ? ids.length : jobs.length);
      const startOf = (text: number): number => width * (ofTokens ? offsets[text] : text);
      for (const [i, { item }] of jobs.entries()) item.output = values.slice(startOf(i), startOf(i + 1));
    },
  };
}
