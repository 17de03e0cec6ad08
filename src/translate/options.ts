// The settings of a training run, and the recipe that each preset brings.
import { z } from "zod";
import { PRESETS, type PresetName } from "../models/index.js";
import { checkDevice, type Device } from "../native/devices.js";
import type { ModelOptions } from "./directory.js";
import type { TrainingEvent } from "./train.js";

/** The flags of `heed train`. What is left out comes from the preset. */
export interface TrainOptions {
  /** Text files that translate each other line by line. */
  source: string;
  target: string;
  /** The directory to save the model in. */
  out: string;
  /** Held-out text, whose loss is reported after each epoch. */
  validSource?: string;
  validTarget?: string;
  /** The encoding of those files. Default "utf-8". */
  encoding?: string;
  /** Replace a model that is already in `out`. */
  overwrite?: boolean;
  /** Default "tiny". */
  preset?: PresetName;
  norm?: "pre" | "post";
  dModel?: number;
  heads?: number;
  dFF?: number;
  /** In the encoder, and in the decoder. */
  layers?: number;
  dropout?: number;
  /** The most tokens in the vocabulary. */
  vocab?: number;
  epochs?: number;
  /** The most tokens on each side of a batch. */
  batchTokens?: number;
  /** Pairs with more tokens than this on a side are skipped. Default 256. */
  maxLength?: number;
  /** The peak learning rate, reached after `warmup` steps. */
  lr?: number;
  warmup?: number;
  /** Default 0.1. */
  labelSmoothing?: number;
  /** Save the mean of the weights after the last so many epochs. By default, at most a third of them. */
  average?: number;
  /** Default 1. */
  seed?: number;
  device?: Device;
  /** "bfloat16" trains under `autocast`. By default it does on a GPU, and not on the CPU. */
  dtype?: "float32" | "bfloat16";
  /** Called once the data is ready, after each step and after each epoch. */
  onEvent?: (event: TrainingEvent) => void;
}

/** The paper's 100,000 steps of 25,000 tokens, and 300,000 for big, are about this many passes over its corpus. */
const RECIPES = {
  tiny: { vocab: 10_000, epochs: 10, batchTokens: 1024, lr: 3e-3, warmup: 800, average: 3 },
  base: { vocab: 37_000, epochs: 18, batchTokens: 25_000, lr: (512 * 4000) ** -0.5, warmup: 4000, average: 5 },
  big: { vocab: 37_000, epochs: 54, batchTokens: 25_000, lr: (1024 * 4000) ** -0.5, warmup: 4000, average: 20 },
};

const path = z.string({ error: "expected a path" }).min(1);
const count = z.int({ error: "expected a whole number, 1 or more" }).min(1).optional();
const share = z.number({ error: "expected a number from 0 up to 1" }).min(0).lt(1).optional();

const schema = z.strictObject({
  source: path,
  target: path,
  out: path,
  validSource: path.optional(),
  validTarget: path.optional(),
  encoding: z.string().optional(),
  overwrite: z.boolean().default(false),
  preset: z.enum(["tiny", "base", "big"]).default("tiny"),
  norm: z.enum(["pre", "post"]).optional(),
  dModel: count,
  heads: count,
  dFF: count,
  layers: count,
  dropout: share,
  vocab: z.int({ error: "expected a whole number, 260 or more: 259 tokens are reserved" }).min(260).optional(),
  epochs: count,
  batchTokens: count,
  maxLength: count.default(256),
  lr: z.number({ error: "expected a number above 0" }).positive().optional(),
  warmup: count,
  labelSmoothing: share.default(0.1),
  average: count,
  seed: z.int({ error: "expected a whole number, 0 or more" }).min(0).default(1),
  device: z.string().default("cpu"),
  dtype: z.enum(["float32", "bfloat16"]).optional(),
  onEvent: z.custom<(event: TrainingEvent) => void>((f) => typeof f === "function", "expected a function").optional(),
});

/** A run's settings with nothing left out. The model's `vocab` is an upper bound until the tokenizer is trained. */
export type Settings = z.infer<typeof schema> &
  (typeof RECIPES)[PresetName] & { device: Device; dtype: "float32" | "bfloat16"; model: ModelOptions };

export function resolveOptions(options: TrainOptions): Settings {
  const { data, error } = schema.safeParse(options, { reportInput: true });
  if (error) {
    const { path, message, input } = error.issues[0];
    throw new TypeError(path.length > 0 ? `train: ${String(path[0])}: ${message}, got ${input}` : `train: ${message}`);
  }
  if (!data.validSource !== !data.validTarget) throw new TypeError("train: validSource and validTarget go together");
  const given: typeof data = Object.fromEntries(
    Object.entries(data).filter(([, value]) => value !== undefined),
  ) as typeof data;
  const [recipe, preset] = [RECIPES[data.preset], PRESETS[data.preset]];
  const settings = { ...recipe, ...preset, ...given };
  const { vocab, dModel, heads, dFF, dropout, epochs, average = recipe.average, layers, norm } = settings;
  if (dModel % heads !== 0) throw new RangeError(`train: ${heads} heads do not divide dModel ${dModel}`);
  const normFirst = norm ? norm === "pre" : preset.normFirst;
  return {
    ...settings,
    // Early weights are so much worse than late ones that they spoil a mean.
    average: Math.min(average, given.average ? epochs : Math.ceil(epochs / 3)),
    device: checkDevice(data.device),
    dtype: data.dtype ?? (data.device === "cpu" ? "float32" : "bfloat16"),
    model: {
      vocab,
      dModel,
      heads,
      dFF,
      encoderLayers: layers ?? preset.encoderLayers,
      decoderLayers: layers ?? preset.decoderLayers,
      dropout,
      attentionDropout: 0,
      activationDropout: 0,
      activation: "relu",
      normFirst,
      finalNorm: normFirst,
    },
  };
}
