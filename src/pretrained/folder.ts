// The files of a pretrained model in a folder: what they are called, and reading the small ones.
import { createReadStream, existsSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { z } from "zod";
import { fileInside } from "../io/inside.js";
import { clip, conform, listOf, MAX_JSON_BYTES, parseJson } from "../io/json.js";
import { refusePointer } from "../io/safetensors-header.js";

/** The forms that weights come in, best first. An index names shards. */
export const WEIGHT_FILES = [
  "model.safetensors",
  "model.safetensors.index.json",
  "pytorch_model.bin",
  "pytorch_model.bin.index.json",
  "adapter_model.safetensors",
  "adapter_model.bin",
];

/** Where a tokenizer's vocabulary is, if it has no tokenizer.json. */
export const VOCABULARY_FILES = [
  "vocab.txt",
  "vocab.json",
  "merges.txt",
  "spiece.model",
  "sentencepiece.bpe.model",
  "tokenizer.model",
  "source.spm",
  "target.spm",
  "target_vocab.json",
];

/** Every other file at the top of a folder that can matter. */
export const SETTINGS_FILES = [
  "config.json",
  "adapter_config.json",
  "generation_config.json",
  "tokenizer.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "added_tokens.json",
  "chat_template.jinja",
  "modules.json",
  "sentence_bert_config.json",
  "config_sentence_transformers.json",
];

/** Whether a name that a file or a server gave stays inside the folder that it is joined to, on any system. */
export function staysInside(name: string): boolean {
  return !/[\\:\p{Cc}]/u.test(name) && name.split("/").every((part) => !/^[. ]*$/.test(part));
}

/** A name of a file or folder inside a model's. */
const innerName = z.string().refine(staysInside, {
  error: ({ input }) => `"${clip(String(input))}" is not a name inside the model's folder`,
});

/** Any JSON object. */
export const jsonObject = z.record(z.string(), z.unknown());

export function has(directory: string, name: string): boolean {
  return existsSync(join(directory, name));
}

/** What `parse` makes of a file's bytes. Whatever goes wrong, the error names the file. */
export async function readWith<T>(directory: string, name: string, parse: (bytes: Buffer) => T): Promise<T> {
  const path = await fileInside(directory, name);
  try {
    const bytes = await buffer(createReadStream(path, { end: MAX_JSON_BYTES, highWaterMark: 1 << 20 }));
    if (bytes.length > MAX_JSON_BYTES) throw new Error("it is over the limit of 100 MB");
    refusePointer(bytes);
    return parse(bytes);
  } catch (cause) {
    throw new Error(`cannot load ${path}: ${(cause as Error).message}`, { cause });
  }
}

export function readText(directory: string, name: string): Promise<string> {
  return readWith(directory, name, (bytes) => new TextDecoder("utf-8", { fatal: true }).decode(bytes));
}

export function readSettings<T>(directory: string, name: string, schema: z.ZodType<T>): Promise<T> {
  return readWith(directory, name, (bytes) => conform(schema, parseJson(bytes)));
}

/** The same for a file that a model may lack. */
export async function readOptional<T>(directory: string, name: string, schema: z.ZodType<T>): Promise<T | undefined> {
  return has(directory, name) ? readSettings(directory, name, schema) : undefined;
}

/** The shard that an index gives for each tensor. */
export async function readIndex(directory: string, name: string): Promise<Record<string, string>> {
  return (await readSettings(directory, name, z.object({ weight_map: z.record(z.string(), innerName) }))).weight_map;
}

/** The stages that sentence-transformers' modules.json lists, each with a folder of its own or "" for the model's. */
export async function readStages(directory: string): Promise<{ type: string; path: string }[] | undefined> {
  const stage = z.object({ type: z.string(), path: z.union([z.literal(""), innerName]) });
  return readOptional(directory, "modules.json", listOf(stage));
}

/** The files of a model that are not its main weights: what a changed copy of it must keep. */
export async function companionsOf(directory: string): Promise<string[]> {
  const folders = ((await readStages(directory)) ?? []).map(({ path }) => path).filter(Boolean);
  const inner = folders.flatMap((folder) => ["config.json", ...WEIGHT_FILES].map((name) => `${folder}/${name}`));
  return [...SETTINGS_FILES, ...VOCABULARY_FILES, ...inner].filter((name) => has(directory, name));
}
