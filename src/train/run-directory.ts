// The directory that a run writes to. Its run.json says which run that is, so that no other resumes or replaces it.

import { existsSync } from "node:fs";
import { mkdir, readFile, rm, rmdir, writeFile } from "node:fs/promises";
import { dirname, join, resolve, toNamespacedPath } from "node:path";
import { z } from "zod";
import { INCOMING, removeFiles, replaceSet } from "../io/file-set.js";
import { clip, listOf } from "../io/json.js";
import { tryLock } from "../io/lock.js";
import { readJson, removeTemporaries, writeJson } from "../io/whole-file.js";
import { namesOfModelIn } from "../pretrained/save.js";
import { pruneCheckpoints } from "./checkpoint.js";
import { type EpochEvent, epochSchema, type Scores, scoresSchema } from "./events.js";
import type { Facts, Setup } from "./objective.js";
import { OptionError, optionsSchema, type Settings } from "./options.js";
import { type Choices, choicesIn } from "./recipe.js";

const FORMAT_VERSION = 3;
const NAMES = { record: "run.json", metrics: "metrics.jsonl", checkpoints: "checkpoints", best: "best" };
const LOCK = "run.lock";
/** The options of a run that was told to overwrite, from its start until the directory is its own. */
const CLAIM = "run.next.json";

const isFact = (value: unknown): boolean => value === null || typeof value === "string" || typeof value === "number";
const facts = z.custom<Facts>(
  (value) => value instanceof Object && Object.values(value).every(isFact),
  "expected an object of strings, numbers and nulls",
);
const recordSchema = z.object({
  formatVersion: z.literal([1, 2, FORMAT_VERSION]),
  options: facts.refine(
    (options) =>
      optionsSchema.safeParse({ out: ".", ...choicesIn(options) }).success &&
      ["epochs", "lr", "warmup", "batchTokens", "average"].every((key) => key in options),
    "expected a recipe",
  ),
  inputs: facts,
  ranks: z.int().positive().default(1),
  before: scoresSchema.optional(),
  finished: listOf(epochSchema)
    .refine((epochs) => epochs.length > 0, "expected an epoch")
    .optional(),
});
type RunRecord = z.infer<typeof recordSchema>;

const INPUTS: Record<string, string> = {
  source: "the source text",
  target: "the target text",
  validSource: "the validation source text",
  validTarget: "the validation target text",
  text: "the training data",
  validText: "the validation data",
  fineTune: "the model to fine-tune",
};

/** The keys whose values differ. One that is left out counts as null. */
function differences(before: Facts, now: Facts): string[] {
  return Object.keys({ ...before, ...now }).filter((key) => (before[key] ?? null) !== (now[key] ?? null));
}

/** Where a run keeps its files, and what it finds there from before. Only one run has it open at a time. */
export class RunDirectory {
  readonly path: string;
  readonly metrics: string;
  readonly checkpoints: string;
  readonly best: string;
  /** The record of the run that is being resumed. */
  earlier?: RunRecord;
  /** What the model scored before its first step. */
  before?: Scores;
  /** What the user should hear of as the run starts. */
  readonly notes: string[] = [];
  /** The options that were given, and with `begin` all of them. */
  #options: Facts;
  #inputs: Facts = {};
  /** Whether the directory has this run's claim. */
  #claimed = false;
  #unlock: (() => void) | undefined;
  /** The first folder that had to be made on the way to it. */
  #made: string | undefined;

  constructor(
    readonly settings: Settings,
    readonly setup: Pick<Setup, "facts" | "names">,
    readonly ranks: number,
  ) {
    const { out, accumulate, seed, patience = null } = settings;
    const { dtype: _, ...recipe } = choicesIn(settings);
    this.#options = { ...setup.facts, ...recipe, accumulate, seed, patience };
    this.path = out;
    this.metrics = join(out, NAMES.metrics);
    this.checkpoints = join(out, NAMES.checkpoints);
    this.best = join(out, NAMES.best);
  }

  /** Locks the directory, and makes sure that this run may use it. Call `close` even if it throws. */
  async open(): Promise<void> {
    const { path, settings } = this;
    try {
      this.#made = await mkdir(resolve(path), { recursive: true });
      this.#unlock = tryLock(join(path, LOCK));
    } catch (cause) {
      throw new Error(`cannot use ${path} as the model's directory: ${(cause as Error).message}`, { cause });
    }
    if (!this.#unlock) throw new Error(`another run is using ${path}: wait for it, stop it, or choose another --out`);

    const claim = JSON.stringify(this.#options);
    this.#claimed = settings.resume === true && (await readFile(join(path, CLAIM), "utf8").catch(() => "")) === claim;
    if (settings.resume && existsSync(join(path, NAMES.record))) return this.#resume();
    const taken = [...Object.values(NAMES), ...this.setup.names, INCOMING].find((name) => existsSync(join(path, name)));
    if (!taken || this.#claimed) return;
    if (!settings.overwrite) {
      const resume = taken === NAMES.record ? "pass --resume to continue that run, " : "";
      throw new Error(
        `${join(path, taken)} already exists: ${resume}choose another --out, or pass --overwrite to replace it`,
      );
    }
    await writeFile(join(path, CLAIM), claim);
    this.#claimed = true;
  }

  async #resume(): Promise<void> {
    const record = join(this.path, NAMES.record);
    const earlier = await readJson(record, FORMAT_VERSION, recordSchema);
    if (earlier.formatVersion === 1) {
      const dtype = this.settings.device === "cpu" ? "float32" : "bfloat16";
      earlier.options = { optimizer: "adam", schedule: "inverse-sqrt", weightDecay: 0, dtype, ...earlier.options };
    }
    if (earlier.formatVersion < 3) earlier.options = { wordDropout: 0, ...earlier.options };
    const before: Facts = { model: "transformer", ...earlier.options };
    const now: Facts = { model: "transformer", ...choicesIn(before), ...this.#options };
    now.average = Math.min(Number(now.average), Number(now.epochs));
    // Another number of ranks may accumulate more batches, or fewer, to keep its steps the same.
    const sameSteps = Number(before.accumulate) * earlier.ranks === Number(now.accumulate) * this.ranks;
    const key = differences(before, now).find((name) => name !== "accumulate" || !sameSteps);
    if (key === undefined) [this.earlier, this.before] = [earlier, earlier.before];
    else if (!this.#claimed) {
      const values = `has ${before[key] ?? "none"}, not ${now[key] ?? "none"}`;
      throw new OptionError(
        (name) => `${clip(`${name(key)}: the run that is being resumed ${values}`)}; see ${record}`,
      );
    }
  }

  /** Takes the digests of the run's input files, which must be those of the run that is being resumed. */
  checkInputs(inputs: Facts): void {
    this.#inputs = inputs;
    const [key] = differences(this.earlier?.inputs ?? inputs, inputs);
    if (key === undefined) return;
    if (!this.#claimed) {
      const input = Object.hasOwn(INPUTS, key) ? INPUTS[key] : clip(key);
      throw new Error(
        `cannot resume: ${input} is not what the run began with, as ${join(this.path, NAMES.record)} records it`,
      );
    }
    this.earlier = this.before = undefined;
  }

  /** The parts of the recipe that are decided: by the options, or else by the run that is being resumed. */
  get choices(): Choices {
    const { options = {}, formatVersion } = this.earlier ?? {};
    return { ...choicesIn(options), ...choicesIn(this.settings), formatVersion };
  }

  /** Makes the directory this run's. A model that is already there stays until the new one replaces it. */
  async begin(recipe: Choices): Promise<void> {
    for (const path of [this.path, this.checkpoints, this.best].filter(existsSync)) await removeTemporaries(path);
    if (!this.earlier) {
      // These go before the record changes, or a kill could leave them to pass for this run's.
      await pruneCheckpoints(this.checkpoints, 0);
      await removeFiles(this.best, await namesOfModelIn(this.best));
    }
    this.#options = { ...this.#options, ...recipe };
    await this.#record();
    await rm(join(this.path, CLAIM), { force: true });
  }

  /** Replaces the model with the one that `save` writes, and records the epochs that made it. */
  async finish(epochs: EpochEvent[], save: (folder: string) => Promise<void>): Promise<void> {
    await replaceSet(this.path, await namesOfModelIn(this.path), save);
    await this.#record(epochs);
  }

  /** Unlocks it. A run that never began leaves nothing behind. */
  async close(): Promise<void> {
    if (!this.#unlock) return;
    if (this.#claimed) await rm(join(this.path, CLAIM), { force: true });
    this.#unlock();
    // On Windows, some versions of mkdir answer with a path that starts with \\?\.
    const shortest = this.#made === undefined ? Infinity : toNamespacedPath(this.#made).length;
    for (let folder = resolve(this.path); toNamespacedPath(folder).length >= shortest; folder = dirname(folder)) {
      await rmdir(folder).catch(() => {}); // only if it is empty
    }
  }

  #record(finished?: EpochEvent[]): Promise<void> {
    return writeJson(join(this.path, NAMES.record), {
      // The version also says how the text was read and how Muon steps, so a run keeps the one that it began with.
      formatVersion: this.earlier?.formatVersion ?? FORMAT_VERSION,
      ...{ options: this.#options, inputs: this.#inputs, ranks: this.ranks > 1 ? this.ranks : undefined },
      ...{ before: this.before, finished },
    });
  }
}
