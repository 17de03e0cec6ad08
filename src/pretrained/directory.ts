// A model directory: config.json, model.safetensors and tokenizer.json. docs/formats.md describes it.

import { createHash } from "node:crypto";
import { createReadStream, existsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { currentSet } from "../io/file-set.js";
import { fileInside } from "../io/inside.js";
import { loadWithNotes, saveWithNotes } from "../io/safetensors.js";
import { readJson, writeJson } from "../io/whole-file.js";
import type { TranslationModel } from "../models/index.js";
import type { ModelKind } from "../models/kind.js";
import * as registry from "../models/registry.js";
import { getRngState, setRngState } from "../tensor/random.js";
import { SPECIAL_IDS, Tokenizer } from "../text/index.js";
import type { TrainedOn } from "../text/sentences.js";

const FORMAT_VERSION = 1;

/** The files of a model directory. */
export const MODEL_FILES = { config: "config.json", weights: "model.safetensors", tokenizer: "tokenizer.json" };

/** The note in the weights' file that says which tokenizer they were trained with. */
const TOKENIZER_NOTE = "heed.tokenizer";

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
    trainedOn: z
      .object({ paragraphs: z.boolean(), symbols: z.boolean(), longestTarget: z.int().nonnegative() })
      .optional(),
    lengthPenalty: z.number().optional(),
  }),
);
const configSchema = z.discriminatedUnion("model", [first, ...others]);

/** What a directory can hold, and so what the trainer can train. */
export type Model = TranslationModel;

/** A model with its tokenizer. */
export interface SavedModel {
  model: Model;
  tokenizer: Tokenizer;
  /** Not every directory records it. */
  trainedOn?: TrainedOn;
  /** What suits its beam search, if that is not the paper's. */
  lengthPenalty?: number;
}

/** The same, with the options that made the model. */
export interface LoadedModel extends SavedModel {
  options: ModelOptions;
}

/** A model with random weights. */
export function createModel({ kind, ...options }: ModelOptions): Model {
  return kindOf({ kind }).create(options);
}

/** The SHA-256 of the tokens, which does not depend on how their file is laid out. */
function digestTokens(tokenizer: Tokenizer): string {
  const tokens = Array.from({ length: tokenizer.size }, (_, id) => tokenizer.token(id));
  return createHash("sha256").update(JSON.stringify(tokens)).digest("hex");
}

/** Writes the three files into a directory that exists. */
export async function saveModel(
  directory: string,
  { kind = "transformer", ...options }: ModelOptions,
  { model, tokenizer, trainedOn, lengthPenalty }: SavedModel,
): Promise<void> {
  const config = { formatVersion: FORMAT_VERSION, model: kind, options, specialIds: SPECIAL_IDS, trainedOn };
  await saveWithNotes(join(directory, MODEL_FILES.weights), model.stateDict(), {
    [TOKENIZER_NOTE]: digestTokens(tokenizer),
  });
  await tokenizer.save(join(directory, MODEL_FILES.tokenizer));
  await writeJson(join(directory, MODEL_FILES.config), { ...config, lengthPenalty });
}

async function readConfig(directory: string): Promise<Pick<LoadedModel, "options" | "trainedOn" | "lengthPenalty">> {
  const missing = Object.values(MODEL_FILES).find((file) => !existsSync(join(directory, file)));
  if (missing) {
    throw new Error(
      `${directory} is not a model directory: ${existsSync(directory) ? `it has no ${missing}` : "it does not exist"}`,
    );
  }
  for (const file of Object.values(MODEL_FILES)) await fileInside(directory, file);
  const { model, options, trainedOn, lengthPenalty } = await readJson(
    join(directory, MODEL_FILES.config),
    FORMAT_VERSION,
    configSchema,
  );
  return { options: { ...options, kind: model }, trainedOn, lengthPenalty };
}

/** The kind and sizes of the model in a directory. */
export async function readModelOptions(directory: string): Promise<ModelOptions> {
  return (await readConfig(currentSet(directory))).options;
}

/** The SHA-256 of the weights in a directory. */
export async function digestModel(directory: string): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(join(currentSet(directory), MODEL_FILES.weights))) hash.update(chunk);
  return hash.digest("hex");
}

/** Opens a directory that `saveModel` wrote. The model is on the CPU, in eval mode. */
export async function loadModel(path: string): Promise<LoadedModel> {
  const directory = currentSet(path);
  const { options, ...known } = await readConfig(directory);
  const tokenizer = await Tokenizer.load(join(directory, MODEL_FILES.tokenizer));
  const { state, notes } = await loadWithNotes(join(directory, MODEL_FILES.weights));
  const rng = getRngState();
  try {
    // A layer costs time and heap however narrow it is, and each has tensors of its own.
    if (Object.entries(options).some(([key, value]) => /layers$/i.test(key) && Number(value) > state.size))
      throw new Error("there are too few weights for so many layers");
    if (tokenizer.size !== options.vocab)
      throw new Error(`the tokenizer has ${tokenizer.size} tokens, not ${options.vocab}`);
    if (TOKENIZER_NOTE in notes && notes[TOKENIZER_NOTE] !== digestTokens(tokenizer))
      throw new Error(`${MODEL_FILES.tokenizer} is not the one that ${MODEL_FILES.weights} was trained with`);
    const least = kindOf(options).fewestWeights(options);
    if (least > [...state.values()].reduce((sum, x) => sum + x.size, 0)) throw new Error("there are too few weights");
    const model = createModel(options).eval();
    model.loadStateDict(state);
    return { model, tokenizer, options, ...known };
  } catch (cause) {
    throw new Error(`the files in ${directory} do not match its ${MODEL_FILES.config}: ${(cause as Error).message}`, {
      cause,
    });
  } finally {
    setRngState(rng); // the random start was only overwritten
    for (const x of state.values()) x.dispose();
  }
}
