// How much a job is: in tokens, in the products of the linear layers, and in weights read.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { PretrainedTokenizer } from "../../dist/pretrained/tokenizer.js";
import type { Job, Suite } from "./workloads.js";

/** A model's folder, and what is read from it to size jobs. */
export interface Model {
  directory: string;
  config: Record<string, number> & { torch_dtype?: string; task_specific_params?: Record<string, { prefix: string }> };
  tokenizer: PretrainedTokenizer;
}

export interface Work {
  /** Those read, or where a job is to write more than one, those written. */
  tokens: number;
  operations: number;
  /** How many are read, if each text's every pass reads them anew. */
  weights: number;
}

export async function openModel(directory: string): Promise<Model> {
  const config = JSON.parse(readFileSync(join(directory, "config.json"), "utf8"));
  return { directory, config, tokenizer: await PretrainedTokenizer.open(directory, config) };
}

/** The weights that multiply each token that is read, and each that is written. */
function weightsOf(suite: Suite, config: Model["config"]): { reading: number; writing: number } {
  if (suite === "translate") {
    const { d_model: d, num_layers: layers } = config;
    const [projection, feedForward] = [d * config.d_kv * config.num_heads, 2 * d * config.d_ff];
    // Two of cross-attention's four projections read the source, so both stacks have six.
    const stack = layers * (6 * projection + feedForward);
    return { reading: stack, writing: stack + d * config.vocab_size };
  }
  const { hidden_size: d, intermediate_size: inner, num_hidden_layers: layers } = config;
  if (suite === "embed") return { reading: layers * (4 * d * d + 2 * d * inner), writing: 0 };
  const keys = (d * config.num_key_value_heads) / config.num_attention_heads;
  const stack = layers * (2 * d * d + 2 * d * keys + 3 * d * inner);
  return { reading: stack, writing: stack + d * config.vocab_size };
}

/** The work of a job that gave `outputs`. Padding, and a search's steps past the end of its best text, are no work. */
export async function workOf(suite: Suite, { config, tokenizer }: Model, job: Job, outputs: unknown[]): Promise<Work> {
  const tokensIn = async (texts: string[]): Promise<number> =>
    (await tokenizer.encodeTexts(texts)).reduce((sum, { ids }) => sum + ids.length, 0);
  const { texts, beam = 1, tokens = 0 } = job;
  const prefix = config.task_specific_params?.[`translation_en_to_${job.to}`]?.prefix ?? "";
  const read = await tokensIn(texts.map((text) => prefix + text));
  const written = suite === "translate" ? await tokensIn(outputs as string[]) : tokens * texts.length;
  const { reading, writing } = weightsOf(suite, config);
  // A causal model's pass over its prompt also writes the first token.
  const shared = suite === "generate" ? texts.length * reading : 0;
  return {
    tokens: written > texts.length ? written : read,
    operations: 2 * (read * reading + beam * written * writing - shared),
    weights: texts.length * reading + written * writing - shared,
  };
}
