// A pretrained model back into a folder that `transformers` opens, and its adapters into one that `peft` does.

import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { mkdir } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { describe } from "../checks/describe.js";
import { refuseExtra } from "../checks/options.js";
import { currentSet, replaceSet } from "../io/file-set.js";
import { saveSafetensors } from "../io/index.js";
import { fileInside, realPath } from "../io/inside.js";
import { writeJson, writeWhole } from "../io/whole-file.js";
import { PretrainedModel } from "../models/pretrained.js";
import { unjoin } from "../models/weights.js";
import type { State } from "../nn/index.js";
import { packedError, packedLayers } from "../nn/state.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { ADAPTER_FILES, BODY, PEFT_PREFIX, withLabels } from "./adapter.js";
import { openCheckpoint } from "./checkpoint.js";
import { MODEL_FILES } from "./directory.js";
import {
  companionsOf,
  has,
  jsonObject,
  readIndex,
  readOptional,
  readText,
  SETTINGS_FILES,
  VOCABULARY_FILES,
  WEIGHT_FILES,
} from "./folder.js";
import { type Origin, originOf } from "./load.js";
import { changedModels, headOf, loraLayers } from "./lora.js";
import { PretrainedTokenizer } from "./tokenizer.js";

/** What `savePretrained` takes. The result of `loadPretrained` is one. */
export interface Savable {
  model: PretrainedModel;
  tokenizer: PretrainedTokenizer;
}

/** The folder beside a merged model that has its adapters. */
const ADAPTER = "adapter";

/** Layers that heed has no use for, but that `transformers` would start at random if they were left out. */
const PASSED_ON = /(^|\.)(pooler|seq_relationship)\./;

/** The files that are about the head that a model came with. */
const OF_THE_HEAD = /^(generation_config|modules|sentence_bert_config|config_sentence_transformers)\.json$|\//;

/** The name that `transformers` gives a tensor of this model. */
function nameIn(model: PretrainedModel, name: string): string {
  return model.head === "none" ? name.replace(BODY, "") : name;
}

/** Some parameters as a checkpoint has them. Without adapters, these are views. They belong to the open scope. */
function stored(model: PretrainedModel, parameters: Iterable<Tensor>): [string, Tensor][] {
  const layers = new Map(loraLayers(model).map(([, layer]) => [layer.weight, layer]));
  return [...parameters].flatMap((x) => {
    const source = model.sources.get(x);
    if (!source || x.disposed)
      throw new Error("savePretrained: the model has layers that are packed, or not of its checkpoint");
    return unjoin(layers.get(x)?.merged() ?? x, source).map(([name, part]): [string, Tensor] => [
      nameIn(model, name),
      part,
    ]);
  });
}

/** All of a model's weights by their names in a checkpoint, with any adapters merged. */
export function modelState(model: PretrainedModel): State {
  const factors = loraLayers(model).flatMap(([, { adapters }]) => adapters.flatMap(({ a, b }) => [a, b]));
  return new Map(
    stored(model, new Set([...model.sources.keys(), ...model.parameters().filter((x) => !factors.includes(x))])),
  );
}

/** Its adapters and a classifier's head, by their names in peft's file. These are not copies. */
export function adapterState(model: PretrainedModel): State {
  const factors = loraLayers(model).flatMap(([, { adapters }]) =>
    adapters.flatMap(({ name, a, b }): [string, Tensor][] => [
      [`${nameIn(model, name)}.lora_A.weight`, a],
      [`${nameIn(model, name)}.lora_B.weight`, b],
    ]),
  );
  const all = [...factors, ...stored(model, headOf(model)?.parameters() ?? [])];
  return new Map(all.map(([name, x]) => [PEFT_PREFIX + name, x]));
}

/** Saves the tensors that `make` gives, and frees those that it made. */
function saveState(path: string, make: () => State): Promise<void> {
  let saving = Promise.resolve();
  scope(() => {
    saving = saveSafetensors(path, make());
  });
  return saving;
}

/** How an adapter names its base: as on the hub if it is in the cache, and otherwise by its path. */
function baseOf({ directory }: Origin): { base_model_name_or_path: string; revision: string | null } {
  const [, name, commit] = /\/models--([^/]+)\/snapshots\/([0-9a-f]{40})$/.exec(resolve(directory)) ?? [];
  return { base_model_name_or_path: name?.replace("--", "/") ?? resolve(directory), revision: commit ?? null };
}

/** Writes a model's adapters into a directory that exists. `prefix` is what it has learned to find before a source. */
export async function writeAdapter(directory: string, model: PretrainedModel, prefix?: string): Promise<void> {
  const layers = loraLayers(model).map(([, layer]) => layer);
  const head = (headOf(model)?.parameters() ?? []).map(
    (x) => model.sources.get(x)?.parts[0].name.replace(BODY, "") ?? "",
  );
  const tasks = {
    language: model.encoderDecoder ? "SEQ_2_SEQ_LM" : "CAUSAL_LM",
    sequence: "SEQ_CLS",
    tokens: "TOKEN_CLS",
  };
  await saveState(join(directory, ADAPTER_FILES.weights), () => adapterState(model));
  if (head.length > 0) await writeJson(join(directory, ADAPTER_FILES.labels), model.labels);
  if (prefix !== undefined) await writeWhole(join(directory, ADAPTER_FILES.prefix), `${JSON.stringify(prefix)}\n`);
  await writeJson(join(directory, ADAPTER_FILES.config), {
    peft_type: "LORA",
    task_type: tasks[model.head as keyof typeof tasks] ?? null,
    ...baseOf(originOf(model)),
    ...{ r: layers[0].rank, lora_alpha: layers[0].alpha, lora_dropout: 0, bias: "none", inference_mode: true },
    fan_in_fan_out: model.sources.get(layers[0].weight)?.form === "transposed",
    target_modules: layers.flatMap(({ adapters }) => adapters.map(({ name }) => nameIn(model, name))),
    modules_to_save: head.length > 0 ? [...new Set(head.map((name) => name.split(".")[0]))] : null,
  });
}

/** The files that a saved model takes over, each with the directory that it is in. */
async function companions({ model, tokenizer }: Savable): Promise<Map<string, string>> {
  const found = new Map<string, string>();
  for (const directory of [originOf(model).directory, tokenizer.directory]) {
    for (const name of await companionsOf(directory)) found.set(name, directory);
  }
  const own = [MODEL_FILES.config, ADAPTER_FILES.config];
  return new Map(
    [...found].filter(([name]) => !own.includes(name) && !(originOf(model).labels && OF_THE_HEAD.test(name))),
  );
}

/** A config as JSON, with the numbers that `original` has too spelled as there: transformers refuses 0 for 0.0. */
function spelledAs(original: string, config: object): string {
  const mark = randomUUID();
  const quote = (token: string): string => (token.startsWith('"') ? token : `"${mark}${token}"`);
  const [plain, marked] = [original, original.replace(/"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g, quote)].map((text) =>
    JSON.parse(text),
  );
  const entries = Object.entries(config).map(([key, value]) => [
    key,
    isDeepStrictEqual(value, plain[key]) ? marked[key] : value,
  ]);
  return `${JSON.stringify(Object.fromEntries(entries), null, 2).replace(RegExp(`"${mark}(.*?)"`, "g"), "$1")}\n`;
}

/** Writes the merged model and its tokenizer into a directory that exists. */
async function writeModel(directory: string, saved: Savable, prefix?: string): Promise<void> {
  const { model } = saved;
  const { config, labels, directory: from } = originOf(model);
  const checkpoint = await openCheckpoint(from);
  await saveState(join(directory, MODEL_FILES.weights), () => {
    const state = modelState(model);
    const passed = checkpoint.names.filter((name) => PASSED_ON.test(name) && model.head !== "sequence");
    return new Map([...passed.map((name) => [nameIn(model, name), checkpoint.read(name)] as const), ...state]);
  });
  for (const [name, folder] of await companions(saved)) {
    await mkdir(dirname(join(directory, name)), { recursive: true });
    await writeWhole(join(directory, name), createReadStream(await fileInside(folder, name)));
  }
  const { dtype } = model.parameters()[0];
  const own = labels
    ? { ...withLabels(config, labels, "Sequence"), problem_type: "single_label_classification" }
    : config;
  const text = spelledAs(await readText(from, MODEL_FILES.config), {
    ...own,
    dtype,
    torch_dtype: dtype,
    prefix: prefix ?? config.prefix,
  });
  await writeWhole(join(directory, MODEL_FILES.config), text);
}

/** `writeModel`, with the adapters too, if there are any and its checkpoint is still their base. */
export async function writePretrained(directory: string, saved: Savable, prefix?: string): Promise<void> {
  const { model } = saved;
  await writeModel(directory, saved, prefix);
  if (loraLayers(model).length === 0 || changedModels.has(model) || originOf(model).adapted) return;
  await mkdir(join(directory, ADAPTER));
  await writeAdapter(join(directory, ADAPTER), model, prefix);
}

/** All the files that a saved pretrained model may have, but for shards and the stages of sentence-transformers. */
export const PRETRAINED_NAMES = [
  ...SETTINGS_FILES,
  ...VOCABULARY_FILES,
  ...WEIGHT_FILES,
  ...Object.values(ADAPTER_FILES).map((name) => `${ADAPTER}/${name}`),
];

async function filesOfModelIn(folder: string): Promise<string[]> {
  const config = await readOptional(folder, MODEL_FILES.config, jsonObject).catch(() => undefined);
  const ofAdapter = has(folder, ADAPTER_FILES.config) ? Object.values(ADAPTER_FILES) : [];
  if (!config?.model_type && ofAdapter.length === 0) return Object.values(MODEL_FILES);
  const indexes = WEIGHT_FILES.filter((name) => name.endsWith(".json"));
  const shards = await Promise.all(indexes.map((name) => readIndex(folder, name).then(Object.values, () => [])));
  return [...PRETRAINED_NAMES, ...ofAdapter, ...shards.flat(), ...(await companionsOf(folder).catch(() => []))];
}

/** What to remove with the model that is in a directory, so that none of it can pass for part of the next. */
export async function namesOfModelIn(directory: string): Promise<string[]> {
  // A replacement that was cut short leaves parts of two.
  const folders = new Set([directory, currentSet(directory)]);
  return [...new Set((await Promise.all([...folders].map(filesOfModelIn))).flat())];
}

/**
 * Saves a model that `loadPretrained` opened, in the place of any that `directory` holds, for heed and `transformers`.
 * Adapters are merged into the saved weights, and also saved apart in adapter/, for `peft`. The model is not changed.
 */
export async function savePretrained(directory: string, saved: Savable): Promise<void> {
  refuseExtra("savePretrained", arguments, 2);
  if (typeof directory !== "string" || !directory) {
    throw new TypeError(`savePretrained: expected a directory, got ${describe(directory)}`);
  }
  if (!(saved?.model instanceof PretrainedModel && saved.tokenizer instanceof PretrainedTokenizer)) {
    throw new TypeError("savePretrained: expected the { model, tokenizer } that loadPretrained gave");
  }
  if ([...saved.model.namedModules().values()].some((each) => packedLayers.has(each)))
    throw packedError("savePretrained");
  // Saved over its own base, a model has nothing left for its adapters to apply to.
  const inPlace = realPath(directory) === realPath(originOf(saved.model).directory);
  if (inPlace && loraLayers(saved.model).length > 0) changedModels.add(saved.model);
  await replaceSet(directory, await namesOfModelIn(directory), (folder) => writePretrained(folder, saved));
}
