// A model directory: config.json, model.safetensors and tokenizer.json. docs/formats.md describes it.
import { existsSync } from "node:fs";
import { access, constants, mkdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import writeFileAtomic from "write-file-atomic";
import { z } from "zod";
import { loadSafetensors, saveSafetensors } from "../io/index.js";
import { TransformerModel } from "../models/index.js";
import { ACTIVATIONS } from "../ops/matmul.js";
import { getRngState, setRngState } from "../tensor/random.js";
import { SPECIAL_IDS, Tokenizer } from "../text/index.js";

const FORMAT_VERSION = 1;
const FILES = { config: "config.json", weights: "model.safetensors", tokenizer: "tokenizer.json" };

const size = z.int().positive();
const probability = z.number().min(0).max(1);

/** Every option is written out, so that a saved model does not depend on any default. */
const optionsSchema = z.strictObject({
  vocab: size,
  dModel: size,
  heads: size,
  dFF: size,
  encoderLayers: size,
  decoderLayers: size,
  dropout: probability,
  attentionDropout: probability,
  activationDropout: probability,
  activation: z.enum(ACTIVATIONS),
  normFirst: z.boolean(),
  finalNorm: z.boolean(),
});

const configSchema = z.object({
  formatVersion: z.literal(FORMAT_VERSION),
  model: z.literal("transformer"),
  options: optionsSchema,
  specialIds: z.object({
    pad: z.literal(SPECIAL_IDS.pad),
    bos: z.literal(SPECIAL_IDS.bos),
    eos: z.literal(SPECIAL_IDS.eos),
  }),
});

export type ModelOptions = z.infer<typeof optionsSchema>;

export interface SavedModel {
  model: TransformerModel;
  tokenizer: Tokenizer;
}

/** Makes sure, before hours are spent, that a model can be saved in `directory` and will replace none by accident. */
export async function prepareDirectory(directory: string, overwrite: boolean): Promise<void> {
  const taken = Object.values(FILES).find((file) => existsSync(join(directory, file)));
  if (taken && !overwrite) {
    throw new Error(
      `${join(directory, taken)} already exists: choose another --out, or pass --overwrite to replace it`,
    );
  }
  try {
    await mkdir(directory, { recursive: true });
    await access(directory, constants.W_OK);
  } catch (cause) {
    throw new Error(`cannot use ${directory} as the model's directory: ${(cause as Error).message}`, { cause });
  }
}

export async function saveModel(
  directory: string,
  options: ModelOptions,
  { model, tokenizer }: SavedModel,
): Promise<void> {
  const config = { formatVersion: FORMAT_VERSION, model: "transformer", options, specialIds: SPECIAL_IDS };
  // The weights go first: if anything is too large for the disk they are, and an older model is then left whole.
  await saveSafetensors(join(directory, FILES.weights), model.stateDict());
  await tokenizer.save(join(directory, FILES.tokenizer));
  await writeFileAtomic(join(directory, FILES.config), `${JSON.stringify(config, null, 2)}\n`);
}

async function readOptions(path: string): Promise<ModelOptions> {
  try {
    const json = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(await readFile(path)));
    if (json?.formatVersion > FORMAT_VERSION) {
      throw new Error(`it has format ${json.formatVersion}, and this heed reads up to ${FORMAT_VERSION}: upgrade heed`);
    }
    const { data, error } = configSchema.safeParse(json);
    if (error) throw new Error(error.issues.map(({ path, message }) => `${path.join(".")}: ${message}`).join("; "));
    return data.options;
  } catch (cause) {
    throw new Error(`cannot load ${path}: ${(cause as Error).message}`, { cause });
  }
}

export async function loadModel(directory: string): Promise<SavedModel> {
  const missing = Object.values(FILES).find((file) => !existsSync(join(directory, file)));
  if (missing) {
    throw new Error(
      `${directory} is not a model directory: ${existsSync(directory) ? `it has no ${missing}` : "it does not exist"}`,
    );
  }
  const options = await readOptions(join(directory, FILES.config));
  const tokenizer = await Tokenizer.load(join(directory, FILES.tokenizer));
  const state = await loadSafetensors(join(directory, FILES.weights));
  const rng = getRngState();
  try {
    if (tokenizer.size !== options.vocab)
      throw new Error(`the tokenizer has ${tokenizer.size} tokens, not ${options.vocab}`);
    // A damaged config must not get as far as allocating a model far larger than the file.
    const { vocab, dModel, dFF, encoderLayers, decoderLayers } = options;
    const least = dModel * (vocab + (encoderLayers + decoderLayers) * (dModel + dFF));
    if (least > [...state.values()].reduce((sum, x) => sum + x.size, 0)) throw new Error("there are too few weights");
    const model = new TransformerModel(options).eval();
    model.loadStateDict(state);
    return { model, tokenizer };
  } catch (cause) {
    throw new Error(`the files in ${directory} do not match its ${FILES.config}: ${(cause as Error).message}`, {
      cause,
    });
  } finally {
    setRngState(rng); // the random start was only overwritten
    for (const x of state.values()) x.dispose();
  }
}
