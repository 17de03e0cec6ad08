// A pretrained model and its tokenizer, from a folder or a name on the hub.

import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import type { PretrainedModel } from "../models/pretrained.js";
import { type Checkpoint, Weights } from "../models/weights.js";
import { checkDevice, type Device } from "../native/devices.js";
import { checkWeightFormat, type WeightFormat } from "../nn/pack.js";
import { releaseMemory } from "../tensor/memory.js";
import { applyAdapter, readAdapterConfig } from "./adapter.js";
import { openCheckpoint } from "./checkpoint.js";
import { findModel, isOwnModel } from "./find.js";
import { has, jsonObject, readOptional } from "./folder.js";
import type { HubOptions } from "./hub/cache.js";
import { familyOf, type PretrainedConfig, readConfig } from "./registry.js";
import { PretrainedTokenizer } from "./tokenizer.js";

/** Options of `loadPretrained`. */
export interface PretrainedOptions extends HubOptions {
  device?: Device;
  /** Lays the weights out for inference on the CPU, as `packWeights` does. The model can then be neither trained nor saved. */
  weights?: WeightFormat;
  /** The names of the classes of a head to fine-tune, which starts at random if the checkpoint has none that fits. */
  labels?: readonly string[];
}

/** What `loadPretrained` gives. */
export interface Pretrained {
  /** In eval mode. */
  model: PretrainedModel;
  tokenizer: PretrainedTokenizer;
  /** The folder that the files are in: for an adapter, those of its base. */
  directory: string;
  config: PretrainedConfig;
  /** generation_config.json, or the same keys of an older config.json. */
  generation: Record<string, unknown>;
}

/** The keys of config.json that were about decoding before generation_config.json existed. */
const GENERATION_KEYS = `bos_token_id eos_token_id pad_token_id decoder_start_token_id forced_bos_token_id
  forced_eos_token_id max_length min_length max_new_tokens min_new_tokens do_sample temperature top_k top_p typical_p
  num_beams num_beam_groups diversity_penalty early_stopping length_penalty exponential_decay_length_penalty
  repetition_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size bad_words_ids suppress_tokens
  begin_suppress_tokens num_return_sequences remove_invalid_values`.split(/\s+/);

function checkLabels(labels: unknown): void {
  const names = Array.isArray(labels) && labels.length > 0 && [...labels].every((label) => typeof label === "string");
  if (!names || new Set(labels).size < labels.length) {
    throw new TypeError(`loadPretrained: labels must be an array of different strings, not ${describe(labels)}`);
  }
}

/** What saving must know of where a model came from. */
export interface Origin extends Pick<Pretrained, "directory" | "config"> {
  /** Whether an adapter was merged into it as it was read. */
  adapted: boolean;
  /** The classes that it was given a head for. */
  labels?: readonly string[];
}

const origins = new WeakMap<PretrainedModel, Origin>();

export function originOf(model: PretrainedModel): Origin {
  return origins.get(model) as Origin;
}

/** A model whose files have been found, and of which only the weights are still to be read. */
export interface OpenedModel extends Origin {
  checkpoint: Checkpoint;
  /** It awaits nothing, so a caller can decide what a new head draws its random numbers from. */
  build(options: Pick<PretrainedOptions, "labels" | "device" | "weights">): Pretrained;
}

function failure(model: string, cause: unknown): unknown {
  const { message } = cause as Error;
  return message.startsWith("cannot load ") ? cause : new Error(`cannot load ${model}: ${message}`, { cause });
}

/** The first half of `loadPretrained`. */
export async function openPretrained(model: string, hub: HubOptions): Promise<OpenedModel> {
  const own = await findModel(model, hub);
  const adapter = await readAdapterConfig(own);
  const directory = adapter
    ? await findModel(adapter.base_model_name_or_path, { ...hub, revision: adapter.revision ?? undefined }).catch(
        (cause) => {
          throw new Error(`${model} is an adapter, and needs its base: ${cause.message}`, { cause });
        },
      )
    : own;
  if (await isOwnModel(directory)) {
    throw new Error(`${model} was trained from scratch by heed: open it with Translator.load, from heed/translate`);
  }
  let config = await readConfig(directory);
  const generation =
    (await readOptional(directory, "generation_config.json", jsonObject)) ??
    Object.fromEntries(Object.entries(config).filter(([key]) => GENERATION_KEYS.includes(key)));
  const tokenizer = await PretrainedTokenizer.open(has(own, "tokenizer_config.json") ? own : directory, config);
  const family = await familyOf(config);
  let checkpoint = await openCheckpoint(directory);
  try {
    if (adapter) ({ config, checkpoint } = applyAdapter({ config, checkpoint }, adapter, await openCheckpoint(own)));
  } catch (cause) {
    throw failure(model, cause);
  }
  const origin = { directory, config, adapted: adapter !== undefined };
  const build: OpenedModel["build"] = ({ labels, device, weights }) => {
    try {
      const built = family(config, new Weights(checkpoint, { device, format: weights }), { labels });
      releaseMemory("cpu"); // what the tensors passed through on their way
      origins.set(built, { ...origin, labels });
      return { model: built.eval(), tokenizer, directory, config, generation };
    } catch (cause) {
      throw failure(model, cause);
    }
  };
  return { ...origin, checkpoint, build };
}

/** Opens a model that `transformers` saved, or an adapter that `peft` did. `model` is a folder, or a name on the hub, which is downloaded once. */
export async function loadPretrained(model: string, options: PretrainedOptions = {}): Promise<Pretrained> {
  refuseExtra("loadPretrained", arguments, 2);
  checkOptions("loadPretrained", options, ["revision", "device", "weights", "labels", "onProgress", "signal"]);
  const { labels, device = "cpu" } = options;
  const weights = checkWeightFormat("loadPretrained", options.weights, device);
  checkDevice(device);
  if (labels !== undefined) checkLabels(labels);
  return (await openPretrained(model, options)).build({ labels, device, weights });
}
