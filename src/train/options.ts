// The options of `train`, declared once: their type, their checks and the flags of `heed train` all follow from here.
// Nothing here loads the addon, so that `heed train --help` needs none.
import { join, sep } from "node:path";
import { z } from "zod";
import { realPath } from "../io/inside.js";
import type { Device } from "../native/devices.js";
import type { ModelName } from "../pretrained/directory.js";
import type { DownloadProgress } from "../pretrained/hub/cache.js";
import { MAX_VOCABULARY } from "../text/vocabulary.js";
import type { TrainingEvent } from "./events.js";

/** What the help says of an option that is also a flag, and what it calls its value. */
export interface Flag {
  help: string;
  value?: string;
  numeric?: boolean;
  choices?: readonly string[];
  /** Its value is a list of numbers and names, with commas between. */
  list?: boolean;
  /** What the help says of its `--no-` form, if it has one. */
  negated?: string;
}

/** The flag of each option's schema. */
export const FLAGS = new Map<z.ZodType, Flag>();

function flag<T extends z.ZodType>(schema: T, about: Flag): T {
  FLAGS.set(schema, about);
  return schema;
}

const text = (value: string, help: string) =>
  flag(
    z
      .string({ error: `expected a ${value}` })
      .min(1)
      .optional(),
    { value, help },
  );
const number = (schema: z.ZodNumber, value: string, help: string) =>
  flag(schema.optional(), { value, help, numeric: true });
const count = (help: string) => number(z.int({ error: "expected a whole number, 1 or more" }).min(1), "n", help);
const positive = (help: string) => number(z.number({ error: "expected a number above 0" }).positive(), "x", help);
const share = (help: string) => number(z.number({ error: "expected a number from 0 up to 1" }).min(0).lt(1), "p", help);
const toggle = (help: string) => flag(z.boolean({ error: "expected true or false" }).optional(), { help });
const choice = <const T extends string>(choices: T[], help: string) =>
  flag(z.enum(choices, { error: `expected one of ${choices.join(", ")}` }).optional(), {
    value: "name",
    help,
    choices,
  });

const callback = <T>() =>
  z.custom<(value: T) => void>((f) => typeof f === "function", "expected a function").optional();

/** Every option of `train`. */
export const optionsSchema = z.strictObject({
  source: text("file", "the sentences to translate from; any of the files may be gzipped, as .gz"),
  target: text("file", "their translations"),
  pairs: text("file", "in place of those two: a sentence, a tab and its translation on each line"),
  labelled: text("file", "with --fine-tune: texts and their labels, in TSV, CSV or JSON Lines, for a classifier"),
  text: text("file", "with --fine-tune: plain text, or chats in JSON Lines, for a language model"),
  out: flag(z.string({ error: "expected a directory" }).min(1), {
    value: "directory",
    help: "where to save the model, its checkpoints and its metrics",
  }),
  validSource: text("file", "held-out sentences, for a validation loss and BLEU after each epoch"),
  validTarget: text("file", "their translations"),
  validPairs: text("file", "in place of those two"),
  validLabelled: text("file", "held-out texts and labels (default: a tenth of --labelled)"),
  validText: text("file", "held-out text or chats (default: a tenth of --text)"),
  columns: flag(z.array(z.union([z.number(), z.string()]), { error: "expected two columns" }).optional(), {
    value: "a,b",
    help: "which two of a table's columns to read, by number from 1 or by name",
    list: true,
  }),
  header: flag(z.boolean({ error: "expected true or false" }).optional(), {
    help: "a table's first row names its columns (default: its words decide)",
    negated: "it is data",
  }),
  encoding: text("name", "of the text files, such as windows-1252 (default: utf-8)"),
  tokenize: choice(
    ["13a", "zh", "char", "none"],
    "how the validation BLEU splits words (default: as suits the script)",
  ),
  patience: count("stop after n epochs without a better validation result, and save the best model"),
  resume: toggle("continue the run in --out, or begin it if there is none"),
  overwrite: toggle("replace a run or a model that is already in --out"),
  checkpointEvery: number(
    z.number({ error: "expected a number of seconds, 0 or more" }).min(0),
    "seconds",
    "(tiny: 60)",
  ),
  keepCheckpoints: count("(default: 2)"),
  fineTune: text("model", "start from this model: a folder, or a name on the Hugging Face hub"),
  lora: count("train only adapters of this rank, in a pretrained model"),
  to: text("language", "the target language, for a pretrained model that has several, such as T5"),
  model: text("name", "transformer (the default), rnn, rnn-attention, convs2s or nat") as z.ZodOptional<
    z.ZodString & z.ZodType<ModelName, ModelName>
  >,
  preset: choice(["tiny", "base", "big"], "the model's size and recipe (default: tiny)"),
  norm: choice(["pre", "post"], "before or after each sublayer (tiny: pre)"),
  dModel: count("the model's width (tiny: 128)"),
  heads: count("attention heads (tiny: 4)"),
  dFF: count("the feed-forward block's inner width (tiny: 256)"),
  hidden: count("the state of a recurrent model (tiny: 256), or the channels of convs2s (tiny: 144)"),
  cell: choice(["gru", "lstm"], "of a recurrent model (default: gru)"),
  layers: count("in the encoder, and in the decoder (tiny: 4)"),
  dropout: share("(tiny: 0.15)"),
  wordDropout: share("the share of the tokens that a translator reads as blanks while it trains (tiny: 0.05)"),
  vocab: number(
    z
      .int({ error: "expected a whole number, 260 or more: 259 tokens are reserved" })
      .min(260)
      .max(MAX_VOCABULARY, `expected at most ${MAX_VOCABULARY}`),
    "n",
    "the most tokens in the joint vocabulary (tiny: 10000)",
  ),
  epochs: count("(tiny: 10, and up to 60 for a small corpus)"),
  batchTokens: count("the most tokens on each side of a batch (tiny: 2048)"),
  accumulate: count("the batches in a step (default: 1)"),
  maxLength: count("skip and count what has more tokens than this on a side (default: 256)"),
  optimizer: choice(["adam", "muon"], "each brings its own recipe (tiny: muon)"),
  schedule: choice(["inverse-sqrt", "linear"], "how the rate falls after its peak (tiny: linear)"),
  lr: positive("the peak learning rate (tiny: 0.01)"),
  warmup: count("the steps until the peak (tiny: 100, or a fifth of a shorter run)"),
  weightDecay: number(z.number({ error: "expected a number, 0 or more" }).min(0), "x", "of the matrices (tiny: 0.2)"),
  clipNorm: positive("scale the gradients down to this norm where they exceed it"),
  labelSmoothing: share("(tiny: 0.1)"),
  average: count("save the mean of the weights after the last n epochs (tiny: 1)"),
  seed: number(z.int({ error: "expected a whole number, 0 or more" }).min(0), "n", "(default: 1)"),
  device: text("name", "cpu, cuda or cuda:N (default: cpu)") as z.ZodOptional<z.ZodString & z.ZodType<Device, Device>>,
  dtype: choice(
    ["float32", "bfloat16"],
    "of the activations (default: bfloat16 on a GPU, and for a new Transformer where it is faster)",
  ),
  profile: toggle("give the time, calls and GFLOP/s of each op when the run ends or is stopped"),
  /** Stops the run at the next step, with a checkpoint. */
  signal: z.instanceof(AbortSignal, { error: "expected an AbortSignal" }).optional(),
  /** Called as the model to fine-tune is downloaded. */
  onDownload: callback<DownloadProgress>(),
  /** Called once the data is ready, and after each step, epoch and checkpoint. */
  onEvent: callback<TrainingEvent>(),
});

/** The flags of `heed train` in camel case, with `signal`, `onEvent` and `onDownload`. docs/training.md describes each. */
export type TrainOptions = z.infer<typeof optionsSchema>;

/** Gives an option the name that its user knows it by. */
export type Naming = (option: string) => string;

/** An error whose message names options, so that the command line can word it with its flags. */
export class OptionError extends TypeError {
  constructor(readonly worded: (name: Naming) => string) {
    super(`train: ${worded((option) => option)}`);
  }
}

/** The error that `option` has a `problem`. */
export function badOption(option: string, problem: string): OptionError {
  return new OptionError((name) => `${name(option)}: ${problem}`);
}

/** The defaults that hold whatever is learned. */
const DEFAULTS = { accumulate: 1, seed: 1, keepCheckpoints: 2, preset: "tiny", device: "cpu" } as const;

/** Options that have been checked. None is there with the value `undefined`. */
export type Settings = TrainOptions &
  Required<Pick<TrainOptions, keyof typeof DEFAULTS>> & {
    /** What the files hold. */
    kind: Kind;
    /** One file, or a source and a target. */
    files: string[];
    validFiles?: string[];
  };

/** The options that give each kind of data to train on, and to validate on: one file, or else two. */
const FILE_OPTIONS = {
  pairs: [
    ["pairs", "source", "target"],
    ["validPairs", "validSource", "validTarget"],
  ],
  labelled: [["labelled"], ["validLabelled"]],
  text: [["text"], ["validText"]],
} as const;
type Kind = keyof typeof FILE_OPTIONS;

/** The files of one kind, from the options that are given. */
function filesOf(given: TrainOptions, options: (typeof FILE_OPTIONS)[Kind][number]): string[] | undefined {
  const [one, source, target] = options;
  const files = options.flatMap((option) => given[option] ?? []);
  if (given[one] && files.length > 1) throw badOption(one, "give either one file or two, not both");
  if (source && target && !given[source] !== !given[target]) {
    throw new OptionError((name) => `${name(source)} and ${name(target)} go together`);
  }
  return files.length > 0 ? files : undefined;
}

function dataOf(given: TrainOptions): Pick<Settings, "kind" | "files" | "validFiles"> {
  const [data, other] = (Object.keys(FILE_OPTIONS) as Kind[]).flatMap((kind) => {
    const [files, validFiles] = FILE_OPTIONS[kind].map((options) => filesOf(given, options));
    const option = FILE_OPTIONS[kind].flat().find((name) => given[name]);
    return option ? [{ kind, files, validFiles, option }] : [];
  });
  if (other)
    throw new OptionError(
      (name) => `${name(data.option)} and ${name(other.option)} are different kinds of data: give one`,
    );
  if (data?.files) return { kind: data.kind, files: data.files, validFiles: data.validFiles };
  throw new OptionError(
    (name) => `there is no text: give ${name("source")} and ${name("target")}, or ${name(data?.kind ?? "pairs")}`,
  );
}

/** A run reads the model that it fine-tunes until it ends, and each time that it is resumed. */
export function checkApart(out: string, model: string): void {
  if (!join(realPath(model), sep).startsWith(join(realPath(out), sep))) return;
  throw badOption("out", "choose a directory that does not hold the model to fine-tune");
}

/** Checks each option, and those that depend on each other. */
export function checkTrainOptions(options: TrainOptions): Settings {
  const { data, error } = optionsSchema.safeParse(options, { reportInput: true });
  if (error) {
    const { path, message, input } = error.issues[0];
    throw path.length > 0 ? badOption(String(path[0]), `${message}, got ${input}`) : new OptionError(() => message);
  }
  const { kind, files, validFiles } = dataOf(data);
  if (data.fineTune) checkApart(data.out, data.fineTune);
  const ofTables = (["columns", "header"] as const).find((name) => data[name] !== undefined);
  if (ofTables && (kind === "text" || (files.length > 1 && validFiles?.length !== 1))) {
    throw new OptionError((name) => `${name(ofTables)}: it is for a table, such as ${name("pairs")} reads`);
  }
  const given = Object.fromEntries(Object.entries(data).filter(([, value]) => value !== undefined)) as TrainOptions;
  return { ...DEFAULTS, ...given, kind, files, validFiles };
}
