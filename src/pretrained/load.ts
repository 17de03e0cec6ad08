// A pretrained model and its tokenizer, from a folder or a name on the hub.
import type { PretrainedModel } from "../models/pretrained.js";
import { Weights } from "../models/weights.js";
import { checkDevice, type Device } from "../native/devices.js";
import { describe } from "../tensor/dtype.js";
import { checkOptions } from "../tensor/options.js";
import { openCheckpoint } from "./checkpoint.js";
import { findModel, isOwnModel } from "./find.js";
import { jsonObject, readOptional } from "./folder.js";
import type { HubOptions } from "./hub/cache.js";
import { familyOf, type PretrainedConfig, readConfig } from "./registry.js";
import { PretrainedTokenizer } from "./tokenizer.js";

/** Options of `loadPretrained`. */
export interface PretrainedOptions extends HubOptions {
  device?: Device;
  /** The names of the classes of a head to fine-tune, which starts at random if the checkpoint has none that fits. */
  labels?: readonly string[];
}

/** What `loadPretrained` gives. */
export interface Pretrained {
  /** In eval mode. */
  model: PretrainedModel;
  tokenizer: PretrainedTokenizer;
  /** The folder that the files are in. */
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

/** Opens a model that `transformers` saved. `model` is a folder, or a name on the hub, which is downloaded once. */
export async function loadPretrained(model: string, options: PretrainedOptions = {}): Promise<Pretrained> {
  checkOptions("loadPretrained", options, ["revision", "device", "labels", "onProgress", "signal"]);
  const { labels, device = "cpu" } = options;
  checkDevice(device);
  if (labels !== undefined) checkLabels(labels);
  const directory = await findModel(model, options);
  if (await isOwnModel(directory)) {
    throw new Error(`${model} was trained from scratch by heed: open it with Translator.load, from heed/translate`);
  }
  const config = await readConfig(directory);
  const generation =
    (await readOptional(directory, "generation_config.json", jsonObject)) ??
    Object.fromEntries(Object.entries(config).filter(([key]) => GENERATION_KEYS.includes(key)));
  const tokenizer = await PretrainedTokenizer.open(directory, config);
  const [family, checkpoint] = [await familyOf(config), await openCheckpoint(directory)];
  try {
    const built = family(config, new Weights(checkpoint, { device }), { labels });
    return { model: built.eval(), tokenizer, directory, config, generation };
  } catch (cause) {
    const { message } = cause as Error;
    throw message.startsWith("cannot load ") ? cause : new Error(`cannot load ${model}: ${message}`, { cause });
  }
}
