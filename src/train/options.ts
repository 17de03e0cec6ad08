// The settings of a training run, and the recipe that each preset and model brings.
import { resolve, sep } from "node:path";
import { z } from "zod";
import type { PresetName } from "../models/index.js";
import type { RunSizes } from "../models/kind.js";
import { checkDevice, type Device } from "../native/devices.js";
import { kindOf, MODEL_NAMES, type ModelName, type ModelOptions } from "../pretrained/directory.js";
import { MAX_VOCABULARY } from "../text/vocabulary.js";
import type { TrainingEvent } from "./events.js";
import type { Facts } from "./run-directory.js";

/** The flags of `heed train`. What is left out comes from the preset and the model. */
export interface TrainOptions {
  /** Text files that translate each other line by line. A name that ends in .gz is read as gzip. */
  source?: string;
  target?: string;
  /** In place of those two, one file with a sentence, a tab and its translation on each line. */
  pairs?: string;
  /** The directory for the model, the checkpoints and the metrics. */
  out: string;
  /** Held-out text, whose loss and BLEU are reported after each epoch. */
  validSource?: string;
  validTarget?: string;
  validPairs?: string;
  /** The encoding of those files. Default "utf-8". */
  encoding?: string;
  /** How the validation BLEU splits words. Default "13a". */
  tokenize?: "13a" | "char" | "none";
  /** Stop, and save the best epoch's model, after this many epochs without a better one. */
  patience?: number;
  /** Replace a run or a model that is already in `out`. */
  overwrite?: boolean;
  /** Continue the run in `out`, which must have the same options and text. If there is none, begin it. */
  resume?: boolean;
  /** The seconds between checkpoints. */
  checkpointEvery?: number;
  /** Default 2. */
  keepCheckpoints?: number;
  /** A model directory whose sizes, vocabulary and weights the run starts from. */
  fineTune?: string;
  /** Default "transformer". */
  model?: ModelName;
  /** Default "tiny". */
  preset?: PresetName;
  /** Like `heads` and `dFF`, only for "transformer" and "nat". */
  norm?: "pre" | "post";
  dModel?: number;
  heads?: number;
  dFF?: number;
  /** The width of a recurrent model's state, or the channels of "convs2s". */
  hidden?: number;
  /** Of a recurrent model. Default "gru". */
  cell?: "gru" | "lstm";
  /** In the encoder, and in the decoder. */
  layers?: number;
  dropout?: number;
  /** The most tokens in the vocabulary. */
  vocab?: number;
  epochs?: number;
  /** The most tokens on each side of a batch. */
  batchTokens?: number;
  /** The batches in a step. Default 1. */
  accumulate?: number;
  /** Scale the gradients down to this norm where they exceed it. */
  clipNorm?: number;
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
  /** Time each op of the steps, for a "profile" event when the run ends or is stopped. */
  profile?: boolean;
  /** Stops the run at the next step, with a checkpoint. */
  signal?: AbortSignal;
  /** Called once the data is ready, and after each step, epoch and checkpoint. */
  onEvent?: (event: TrainingEvent) => void;
}

/** The paper's 100,000 steps of 25,000 tokens, and 300,000 for big, are about this many passes over its corpus. */
const RECIPES = {
  tiny: { vocab: 10_000, epochs: 10, batchTokens: 1024, average: 3 },
  base: { vocab: 37_000, epochs: 18, batchTokens: 25_000, average: 5 },
  big: { vocab: 37_000, epochs: 54, batchTokens: 25_000, average: 20 },
};

/** The paper's ten minutes, where a checkpoint takes a gigabyte or more. */
const SECONDS_BETWEEN_CHECKPOINTS = { tiny: 60, base: 600, big: 600 };

/** The options that only some models may take. */
const SIZES = ["dModel", "heads", "dFF", "hidden", "cell", "layers", "norm"] as const;

const path = z.string({ error: "expected a path" }).min(1);
const count = z.int({ error: "expected a whole number, 1 or more" }).min(1).optional();
const positive = z.number({ error: "expected a number above 0" }).positive().optional();
const share = z.number({ error: "expected a number from 0 up to 1" }).min(0).lt(1).optional();

const schema = z.strictObject({
  source: path.optional(),
  target: path.optional(),
  pairs: path.optional(),
  out: path,
  validSource: path.optional(),
  validTarget: path.optional(),
  validPairs: path.optional(),
  encoding: z.string().optional(),
  tokenize: z.enum(["13a", "char", "none"]).default("13a"),
  patience: count,
  resume: z.boolean().default(false),
  checkpointEvery: z.number({ error: "expected a number of seconds, 0 or more" }).min(0).optional(),
  keepCheckpoints: count.default(2),
  fineTune: path.optional(),
  overwrite: z.boolean().default(false),
  model: z.enum(MODEL_NAMES, { error: `expected one of ${MODEL_NAMES.join(", ")}` }).optional(),
  preset: z.enum(["tiny", "base", "big"]).default("tiny"),
  norm: z.enum(["pre", "post"]).optional(),
  dModel: count,
  heads: count,
  dFF: count,
  hidden: count,
  cell: z.enum(["gru", "lstm"]).optional(),
  layers: count,
  dropout: share,
  vocab: z
    .int({ error: "expected a whole number, 260 or more: 259 tokens are reserved" })
    .min(260)
    .max(MAX_VOCABULARY, `expected at most ${MAX_VOCABULARY}`)
    .optional(),
  epochs: count,
  batchTokens: count,
  accumulate: count.default(1),
  clipNorm: positive,
  maxLength: count.default(256),
  lr: positive,
  warmup: count,
  labelSmoothing: share.default(0.1),
  average: count,
  seed: z.int({ error: "expected a whole number, 0 or more" }).min(0).default(1),
  device: z.string().default("cpu"),
  dtype: z.enum(["float32", "bfloat16"]).optional(),
  profile: z.boolean().default(false),
  signal: z.instanceof(AbortSignal, { error: "expected an AbortSignal" }).optional(),
  onEvent: z.custom<(event: TrainingEvent) => void>((f) => typeof f === "function", "expected a function").optional(),
});

/** A run's settings with nothing left out. The model's `vocab` is an upper bound until the tokenizer is trained. */
export type Settings = Omit<Given, "model"> &
  (typeof RECIPES)[PresetName] & {
    /** One file of pairs, or a source and a target. */
    files: string[];
    validFiles?: string[];
    lr: number;
    warmup: number;
    checkpointEvery: number;
    device: Device;
    dtype: "float32" | "bfloat16";
    model: ModelOptions;
  };

type Given = z.infer<typeof schema>;
type FileOption = "source" | "target" | "pairs" | "validSource" | "validTarget" | "validPairs";

function filesOf(given: Given, source: FileOption, target: FileOption, pairs: FileOption): string[] | undefined {
  const files = [given[source], given[target], given[pairs]].filter((file) => file !== undefined);
  if (given[pairs] && files.length > 1) throw new TypeError(`train: ${pairs}: give either one file or two, not both`);
  if (!given[source] !== !given[target]) throw new TypeError(`train: ${source} and ${target} go together`);
  return files.length > 0 ? files : undefined;
}

function checkFineTune(given: Given): void {
  if (!given.fineTune) return;
  const size = [...SIZES, "vocab" as const].find((name) => given[name] !== undefined);
  if (size) throw new TypeError(`train: ${size}: with fineTune, the model keeps its own`);
  if (`${resolve(given.fineTune)}${sep}`.startsWith(`${resolve(given.out)}${sep}`)) {
    throw new Error("train: out: choose a directory that does not hold the model to fine-tune");
  }
}

/** Checks the options, and fills in what they leave out. */
export function resolveOptions(options: TrainOptions): Settings {
  const { data, error } = schema.safeParse(options, { reportInput: true });
  if (error) {
    const { path, message, input } = error.issues[0];
    throw new TypeError(path.length > 0 ? `train: ${String(path[0])}: ${message}, got ${input}` : `train: ${message}`);
  }
  const files = filesOf(data, "source", "target", "pairs");
  const validFiles = filesOf(data, "validSource", "validTarget", "validPairs");
  if (!files) throw new TypeError("train: there is no text: give source and target, or pairs");
  if (data.patience && !validFiles)
    throw new TypeError("train: patience: needs validSource and validTarget, or validPairs");
  checkFineTune(data);
  const given: typeof data = Object.fromEntries(
    Object.entries(data).filter(([, value]) => value !== undefined),
  ) as typeof data;
  const { model: kind = "transformer" } = data;
  const { sizes, recipe } = kindOf({ kind }).presets[data.preset];
  const foreign = SIZES.find((name) => name in given && !(name in sizes));
  if (foreign) throw new TypeError(`train: ${foreign}: the ${kind} model has no such size`);
  const settings = { ...RECIPES[data.preset], ...recipe, ...sizes, ...given } as Omit<Settings, "model"> & RunSizes;
  const { epochs, average } = settings;
  return {
    ...settings,
    files,
    validFiles,
    checkpointEvery: data.checkpointEvery ?? SECONDS_BETWEEN_CHECKPOINTS[data.preset],
    // Early weights are so much worse than late ones that they spoil a mean.
    average: Math.min(average, given.average ? epochs : Math.ceil(epochs / 3)),
    device: checkDevice(data.device),
    dtype: data.dtype ?? (data.device === "cpu" ? "float32" : "bfloat16"),
    model: { ...kindOf({ kind }).optionsOf(settings), kind },
  };
}

/** The settings for going on from `model`, with the recipe of its kind. Of its options, only `dropout` can change. */
export function fineTuning(options: TrainOptions, model: ModelOptions): Settings {
  const { model: kind = model.kind, dropout = model.dropout } = options;
  if (kind !== model.kind) throw new TypeError(`train: model: with fineTune, it stays ${model.kind}, got ${kind}`);
  const settings = resolveOptions({ ...options, model: kind });
  const maxLength = Math.min(settings.maxLength, model.maxLength ?? Infinity);
  return { ...settings, maxLength, model: { ...model, dropout } };
}

/** The options that a resumed run must share with the run that it continues. It may move to another device. */
export function decidingOptions(settings: Settings): Facts {
  const { kind = "transformer", vocab } = settings.model;
  const { epochs, batchTokens, accumulate, maxLength, lr, warmup, labelSmoothing, average, seed, tokenize } = settings;
  const { clipNorm = null, patience = null } = settings;
  return {
    ...(kind !== "transformer" && { model: kind }),
    ...{ ...kindOf({ kind }).sizesOf(settings.model), vocab },
    ...{ epochs, batchTokens, accumulate, maxLength, lr, warmup, clipNorm, labelSmoothing, average, seed },
    ...{ tokenize, patience },
  };
}
