// A model directory: config.json, model.safetensors and tokenizer.json. docs/formats.md describes it.

import { createHash } from "node:crypto";
import { createReadStream, existsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { loadSafetensors, saveSafetensors } from "../io/index.js";
import { fileInside } from "../io/inside.js";
import { readJson, writeJson } from "../io/whole-file.js";
import type { TranslationModel } from "../models/index.js";
import type { ModelKind } from "../models/kind.js";
import * as registry from "../models/registry.js";
import { getRngState, setRngState } from "../tensor/random.js";
import { SPECIAL_IDS, Tokenizer } from "../text/index.js";

const FORMAT_VERSION = 1;

/** The files of a model directory. */
export const MODEL_FILES = { config: "config.json", weights: "model.safetensors", tokenizer: "tokenizer.json" };

const KINDS = { ...registry };

/** What `heed train --model` can choose. */
export type ModelName = keyof typeof KINDS;
export const MODEL_NAMES = Object.keys(KINDS) as ModelName[];

/** The `options` in config.json, which differ from model to model, and whose they are: by default, the Transformer's. */
export interface ModelOptions {
  kind?: ModelName;
  vocab: number;
  dropout: number;
  maxLength?: number;
}

/** What the registry has for the model that takes these options. */
export function kindOf({ kind = "transformer" }: Pick<ModelOptions, "kind">): ModelKind<ModelOptions> {
  return KINDS[kind];
}

const specialIds = z.object({
  pad: z.literal(SPECIAL_IDS.pad),
  bos: z.literal(SPECIAL_IDS.bos),
  eos: z.literal(SPECIAL_IDS.eos),
});

const [first, ...others] = MODEL_NAMES.map((kind) =>
  z.object({
    formatVersion: z.literal(FORMAT_VERSION),
    model: z.literal(kind),
    options: kindOf({ kind }).schema,
    specialIds,
  }),
);
const configSchema = z.discriminatedUnion("model", [first, ...others]);

/** What a directory can hold, and so what the trainer can train. */
export type Model = TranslationModel;

/** A model with its tokenizer. */
export interface SavedModel {
  model: Model;
  tokenizer: Tokenizer;
}

/** The same, with the options that made the model. */
export interface LoadedModel extends SavedModel {
  options: ModelOptions;
}

/** A model with random weights. */
export function createModel({ kind, ...options }: ModelOptions): Model {
  return kindOf({ kind }).create(options);
}

/** Writes the three files into a directory that exists. */
export async function saveModel(
  directory: string,
  { kind = "transformer", ...options }: ModelOptions,
  { model, tokenizer }: { model: Pick<Model, "stateDict">; tokenizer: Tokenizer },
): Promise<void> {
  const config = { formatVersion: FORMAT_VERSION, model: kind, options, specialIds: SPECIAL_IDS };
  // The weights go first: if anything is too large for the disk they are, and an older model is then left whole.
  await saveSafetensors(join(directory, MODEL_FILES.weights), model.stateDict());
  await tokenizer.save(join(directory, MODEL_FILES.tokenizer));
  await writeJson(join(directory, MODEL_FILES.config), config);
}

/** The kind and sizes of the model in a directory. */
export async function readModelOptions(directory: string): Promise<ModelOptions> {
  const missing = Object.values(MODEL_FILES).find((file) => !existsSync(join(directory, file)));
  if (missing) {
    throw new Error(
      `${directory} is not a model directory: ${existsSync(directory) ? `it has no ${missing}` : "it does not exist"}`,
    );
  }
  for (const file of Object.values(MODEL_FILES)) await fileInside(directory, file);
  const { model, options } = await readJson(join(directory, MODEL_FILES.config), FORMAT_VERSION, configSchema);
  return { ...options, kind: model };
}

/** The SHA-256 of the weights in a directory. */
export async function digestModel(directory: string): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(join(directory, MODEL_FILES.weights))) hash.update(chunk);
  return hash.digest("hex");
}

/** Opens a directory that `saveModel` wrote. The model is on the CPU, in eval mode. */
export async function loadModel(directory: string): Promise<LoadedModel> {
  const options = await readModelOptions(directory);
  const tokenizer = await Tokenizer.load(join(directory, MODEL_FILES.tokenizer));
  const state = await loadSafetensors(join(directory, MODEL_FILES.weights));
  const rng = getRngState();
  try {
    // A layer costs time and heap however narrow it is, and each has tensors of its own.
    if (Object.entries(options).some(([key, value]) => /layers$/i.test(key) && Number(value) > state.size))
      throw new Error("there are too few weights for so many layers");
    if (tokenizer.size !== options.vocab)
      throw new Error(`the tokenizer has ${tokenizer.size} tokens, not ${options.vocab}`);
    const least = kindOf(options).fewestWeights(options);
    if (least > [...state.values()].reduce((sum, x) => sum + x.size, 0)) throw new Error("there are too few weights");
    const model = createModel(options).eval();
    model.loadStateDict(state);
    return { model, tokenizer, options };
  } catch (cause) {
    throw new Error(`the files in ${directory} do not match its ${MODEL_FILES.config}: ${(cause as Error).message}`, {
      cause,
    });
  } finally {
    setRngState(rng); // the random start was only overwritten
    for (const x of state.values()) x.dispose();
  }
}
