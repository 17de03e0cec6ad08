// What an Embedder's thread and `heed embed` run.
import { z } from "zod";
import { checkOptions } from "../checks/options.js";
import { readOptional } from "../pretrained/folder.js";
import type { Batcher } from "./batcher.js";
import { checkInputs, checkSwitch, type ReadingOptions } from "./inputs.js";
import { readPooling } from "./pooling.js";
import type { Caller, ModelOptions } from "./protocol.js";
import { contextOf, loadForTask, type Reading, readingsOf, readingWork } from "./reading.js";

const textSchema = z.object({
  max_seq_length: z.int().min(3).nullish(),
  do_lower_case: z.boolean().nullish(),
  transformer_task: z.literal("feature-extraction").optional(),
});

const modelSchema = z
  .object({
    prompts: z.record(z.string(), z.string().nullable()).nullish(),
    default_prompt_name: z.string().nullish(),
    truncate_dim: z.int().min(1).nullish(),
  })
  .refine(({ prompts, default_prompt_name: name }) => !name || Object.hasOwn(prompts ?? {}, name), {
    error: "default_prompt_name is not among the prompts",
  });

export interface Embedding {
  embed(texts: readonly string[], options: ReadingOptions, caller?: Caller): Promise<Float32Array[]>;
}

export async function load(name: string, options: ModelOptions, batcher: Batcher): Promise<Embedding> {
  const pretrained = await loadForTask(name, options);
  const { model, tokenizer, directory } = pretrained;
  if (model.encoderDecoder) throw new Error(`${name} is an encoder-decoder, which gives no embedding of a text`);
  const [text, settings] = await Promise.all([
    readOptional(directory, "sentence_bert_config.json", textSchema),
    readOptional(directory, "config_sentence_transformers.json", modelSchema),
  ]);
  const prompt = (settings?.default_prompt_name && settings.prompts?.[settings.default_prompt_name]) || "";
  const limit = Math.min(text?.max_seq_length ?? tokenizer.maxLength, contextOf(pretrained));
  const pool = await readPooling(pretrained, prompt !== "");
  const work = readingWork("embed", model, (ids, options) => {
    const vectors = pool(model.hidden(ids, options), options.offsets);
    return vectors.slice(1, 0, Math.min(settings?.truncate_dim ?? Infinity, vectors.shape[1]));
  });
  const tidy = (given: string): string =>
    (text?.do_lower_case ? (prompt + given).toLowerCase() : prompt + given).trim();

  return {
    async embed(texts, options, caller) {
      const { truncate } = checkOptions("embed", options, ["truncate"]);
      checkSwitch("embed", "truncate", truncate);
      checkInputs("embed", "text", texts);
      const prepare = (window: string[], start: number): Promise<Reading[]> =>
        readingsOf(tokenizer, window.map(tidy), start, { limit, truncate });
      return (await batcher.run(work, texts, prepare, caller?.signal)).map(({ output }) => output as Float32Array);
    },
  };
}
