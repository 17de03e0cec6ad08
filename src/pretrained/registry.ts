// The family that runs each `model_type`. A family's code is loaded only when a model of it is.
import { z } from "zod";
import { clip } from "../io/json.js";
import type { Family } from "../models/pretrained.js";
import { has, readSettings } from "./folder.js";

const bart = async (): Promise<Family> => (await import("../models/bart.js")).bart;
const t5 = async (): Promise<Family> => (await import("../models/t5.js")).t5;
const bert = async (): Promise<Family> => (await import("../models/bert.js")).bert;
const gpt2 = async (): Promise<Family> => (await import("../models/gpt2.js")).gpt2;
const llama = async (): Promise<Family> => (await import("../models/llama.js")).llama;

const FAMILIES = {
  marian: bart,
  bart,
  t5,
  bert,
  distilbert: bert,
  roberta: bert,
  "xlm-roberta": bert,
  gpt2,
  llama,
  qwen2: llama,
};
const MODEL_TYPES = Object.keys(FAMILIES) as (keyof typeof FAMILIES)[];

const configFile = z.looseObject({
  model_type: z.enum(MODEL_TYPES, {
    error: ({ input }) =>
      `heed runs ${MODEL_TYPES.join(", ")}, and this is ${clip(JSON.stringify(input) ?? "missing")}`,
  }),
  tokenizer_class: z.string().nullish(),
  quantization_config: z.null("heed reads no quantised weights").optional(),
});

/** A model's config.json, as `transformers` wrote it. */
export type PretrainedConfig = z.infer<typeof configFile>;

/** The config.json of a model of some family. The family checks the rest of it. */
export async function readConfig(directory: string): Promise<PretrainedConfig> {
  if (!has(directory, "config.json")) throw new Error(`${directory} is not a model directory: it has no config.json`);
  return readSettings(directory, "config.json", configFile);
}

export function familyOf({ model_type }: PretrainedConfig): Promise<Family> {
  return FAMILIES[model_type]();
}
