// The directory that a run writes to. Its run.json says which run that is, so that no other resumes or replaces it.

import { existsSync } from "node:fs";
import { access, constants, mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { clip, listOf } from "../io/json.js";
import { readJson, removeTemporaries, writeJson } from "../io/whole-file.js";
import { MODEL_FILES } from "../pretrained/directory.js";
import { pruneCheckpoints } from "./checkpoint.js";
import { type EpochEvent, epochSchema } from "./events.js";

const FORMAT_VERSION = 1;
const NAMES = { record: "run.json", metrics: "metrics.jsonl", checkpoints: "checkpoints", best: "best" };

/** Values by the name of their option. */
export type Facts = Record<string, string | number | null>;

const isFact = (value: unknown): boolean => value === null || typeof value === "string" || typeof value === "number";
const facts = z.custom<Facts>(
  (value) => value instanceof Object && Object.values(value).every(isFact),
  "expected an object of strings, numbers and nulls",
);
const recordSchema = z.object({
  formatVersion: z.literal(FORMAT_VERSION),
  options: facts,
  inputs: facts,
  ranks: z.int().positive().default(1),
  finished: listOf(epochSchema)
    .refine((epochs) => epochs.length > 0, "expected an epoch")
    .optional(),
});

const INPUTS: Record<string, string> = {
  source: "the source text",
  target: "the target text",
  validSource: "the validation source text",
  validTarget: "the validation target text",
  fineTune: "the model to fine-tune",
};

/** The keys whose values differ. One that is left out counts as null. */
function differences(before: Facts, now: Facts): string[] {
  return Object.keys({ ...before, ...now }).filter((key) => (before[key] ?? null) !== (now[key] ?? null));
}

/** Where a run keeps its files, and what it finds there from before. */
export class RunDirectory {
  readonly metrics: string;
  readonly checkpoints: string;
  readonly best: string;
  #inputs: Facts = {};

  private constructor(
    readonly path: string,
    readonly options: Facts,
    readonly ranks: number,
    /** The record of the run that is being resumed. */
    readonly earlier?: z.infer<typeof recordSchema>,
  ) {
    this.metrics = join(path, NAMES.metrics);
    this.checkpoints = join(path, NAMES.checkpoints);
    this.best = join(path, NAMES.best);
  }

  /** Makes sure that a run with these `options` may use `path`. Nothing is written. */
  static async open(
    path: string,
    options: Facts,
    asked: { resume: boolean; overwrite: boolean },
    ranks = 1,
  ): Promise<RunDirectory> {
    const record = join(path, NAMES.record);
    if (asked.resume && existsSync(record)) {
      const earlier = await readJson(record, FORMAT_VERSION, recordSchema);
      const both = [earlier.options, options].map((values): Facts => ({ model: "transformer", ...values }));
      // Another number of ranks may accumulate more batches, or fewer, to keep its steps the same.
      const sameSteps = Number(earlier.options.accumulate) * earlier.ranks === Number(options.accumulate) * ranks;
      const key = differences(both[0], both[1]).find((name) => name !== "accumulate" || !sameSteps);
      if (key === undefined) return new RunDirectory(path, options, ranks, earlier);
      const [before, now] = both.map((values) => values[key] ?? "none");
      throw new Error(
        `${clip(`train: ${key}: the run that is being resumed has ${before}, not ${now}`)}; see ${record}`,
      );
    }
    const taken = Object.values({ ...NAMES, ...MODEL_FILES }).find((name) => existsSync(join(path, name)));
    if (taken && !asked.overwrite) {
      const resume = taken === NAMES.record ? "pass --resume to continue that run, " : "";
      throw new Error(
        `${join(path, taken)} already exists: ${resume}choose another --out, or pass --overwrite to replace it`,
      );
    }
    return new RunDirectory(path, options, ranks);
  }

  /** Takes the digests of the run's input files, which must be those of the run that is being resumed. */
  checkInputs(inputs: Facts): void {
    const [key] = differences(this.earlier?.inputs ?? inputs, inputs);
    if (key !== undefined) {
      const input = Object.hasOwn(INPUTS, key) ? INPUTS[key] : clip(key);
      throw new Error(
        `cannot resume: ${input} is not what the run began with, as ${join(this.path, NAMES.record)} records it`,
      );
    }
    this.#inputs = inputs;
  }

  /** The epochs of the run that is being resumed, if it has ended and its model is still there. */
  get finished(): EpochEvent[] | undefined {
    const whole = Object.values(MODEL_FILES).every((name) => existsSync(join(this.path, name)));
    return whole ? this.earlier?.finished : undefined;
  }

  /** Makes the directory this run's. A model that is already there stays until the new one replaces it. */
  async begin(): Promise<void> {
    try {
      await mkdir(this.path, { recursive: true });
      await access(this.path, constants.W_OK);
    } catch (cause) {
      throw new Error(`cannot use ${this.path} as the model's directory: ${(cause as Error).message}`, { cause });
    }
    for (const path of [this.path, this.checkpoints, this.best].filter(existsSync)) await removeTemporaries(path);
    if (!this.earlier) {
      // These go before the record changes, or a kill could leave them to pass for this run's.
      await pruneCheckpoints(this.checkpoints, 0);
      for (const name of Object.values(MODEL_FILES)) await rm(join(this.best, name), { force: true });
    }
    await this.record();
  }

  /** Writes run.json: with the `finished` epochs once the model has been saved. */
  record(finished?: EpochEvent[]): Promise<void> {
    const ranks = this.ranks > 1 ? this.ranks : undefined;
    const record = { formatVersion: FORMAT_VERSION, options: this.options, inputs: this.#inputs, ranks, finished };
    return writeJson(join(this.path, NAMES.record), record);
  }
}
