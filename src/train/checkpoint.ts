// Checkpoints: a saved model with two more files, which hold the rest of a run's state. See docs/formats.md.

import { existsSync } from "node:fs";
import { mkdir, readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { loadSafetensors, saveSafetensors } from "../io/index.js";
import { fileInside } from "../io/inside.js";
import { listOf } from "../io/json.js";
import {
  NewerFormatError,
  readJson,
  removeTemporaries,
  rename,
  syncDirectory,
  temporaryPath,
  writeJson,
} from "../io/whole-file.js";
import type { Module, State } from "../nn/index.js";
import { show } from "../tensor/layout.js";
import type { Tensor } from "../tensor/tensor.js";
import { epochSchema } from "./events.js";
import { disposeAll, learnedState, named, under } from "./weights.js";

const FORMAT_VERSION = 1;
const FILES = { progress: "checkpoint.json", tensors: "checkpoint.safetensors" };
const GROUPS = ["optimizer", "average", "best"] as const;

const count = z.int().nonnegative();

const progressSchema = z.object({
  step: count,
  /** The epochs that have ended. */
  history: listOf(epochSchema),
  /** The epoch under way. Its place is counted in batches, which does not depend on how many go into a step. */
  current: z.object({ batches: count, tokens: count, lossSum: z.number(), seconds: z.number() }),
  /** How many epochs are in the average so far. */
  averaged: count,
  rng: z.object({ seed: count, calls: count }),
});

/** Where a run has got to. */
export type Progress = z.infer<typeof progressSchema>;

/** All that a run needs beside its model to go on exactly as if it had not stopped, given the same options and text. */
export interface Checkpoint {
  progress: Progress;
  /** The optimiser's state, the mean of the last epochs' weights, and the best epoch's. The last two may be empty. */
  tensors: Record<(typeof GROUPS)[number], State>;
}

/** The checkpoints in `directory`, newest first. */
export async function listCheckpoints(directory: string): Promise<string[]> {
  const names = existsSync(directory) ? (await readdir(directory)).filter((name) => /^step-\d+$/.test(name)) : [];
  const stepOf = (name: string): number => Number(name.slice("step-".length));
  return names.sort((a, b) => stepOf(b) - stepOf(a)).map((name) => join(directory, name));
}

/** Removes all but the newest `keep`, oldest first. Each is renamed first, so that none is ever seen in part. */
export async function pruneCheckpoints(directory: string, keep: number): Promise<void> {
  if (!existsSync(directory)) return;
  for (const path of (await listCheckpoints(directory)).slice(keep).reverse()) await rename(path, temporaryPath(path));
  await removeTemporaries(directory);
}

/** Adds a checkpoint to `directory`, whole or not at all, and returns its path. */
export async function saveCheckpoint(
  directory: string,
  { progress, tensors }: Checkpoint,
  saveModel: (folder: string) => Promise<void>,
): Promise<string> {
  const path = join(directory, `step-${String(progress.step).padStart(6, "0")}`);
  const temporary = temporaryPath(path);
  try {
    await mkdir(temporary, { recursive: true });
    await saveModel(temporary);
    const all = GROUPS.flatMap((group) => named(`${group}.`, tensors[group]));
    await saveSafetensors(join(temporary, FILES.tensors), new Map(all));
    await writeJson(join(temporary, FILES.progress), { formatVersion: FORMAT_VERSION, ...progress });
    await rename(temporary, path);
    await syncDirectory(directory);
    return path;
  } catch (cause) {
    await rm(temporary, { recursive: true, force: true }).catch(() => {});
    const { message } = ((cause as Error).cause ?? cause) as Error;
    throw new Error(`cannot save ${path}: ${message}. Once that is mended, --resume continues the run`, { cause });
  }
}

/** How the parts of a checkpoint disagree. Some would otherwise be found only as the run ends, and some never. */
function faultIn({ progress, tensors }: Checkpoint, model: Module): string | undefined {
  const typeOf = (x?: Tensor): string => (x ? `${x.dtype} ${show(x.shape)}` : "absent");
  const weights = [...learnedState(model)];
  const expected = {
    average: progress.averaged > 0 ? weights : [],
    best: progress.history.some(({ validLoss }) => validLoss !== undefined) ? weights : [],
  };
  for (const group of ["average", "best"] as const) {
    for (const [name, x] of expected[group]) {
      const found = typeOf(tensors[group].get(name));
      if (found !== typeOf(x)) return `${group}.${name} is ${found}, not ${typeOf(x)}`;
    }
    if (tensors[group].size > expected[group].length) return `there are too many tensors named ${group}.*`;
  }
  const steps = tensors.optimizer.get("steps") ?? tensors.optimizer.get("muon.steps");
  if (steps?.size !== 1) return "the optimiser has no count of its steps";
  if (steps.item() !== progress.step) return `one is at step ${progress.step}, and the other at ${steps.item()}`;
  return progress.history.every(({ epoch }, i) => epoch === i + 1) ? undefined : "the history skips an epoch";
}

/** A checkpoint that has been read, with what `open` made of its model. */
export type OpenCheckpoint<Saved> = Checkpoint & { path: string; saved: Saved };

/** Opens a checkpoint, on the CPU. */
export async function loadCheckpoint<Saved extends { model: Module }>(
  path: string,
  open: (path: string) => Promise<Saved>,
): Promise<OpenCheckpoint<Saved>> {
  const schema = progressSchema.extend({ formatVersion: z.literal(FORMAT_VERSION) });
  const file = await fileInside(path, FILES.progress);
  const { formatVersion: _, ...progress } = await readJson(file, FORMAT_VERSION, schema);
  const all = await loadSafetensors(await fileInside(path, FILES.tensors));
  try {
    const tensors = { optimizer: under("optimizer.", all), average: under("average.", all), best: under("best.", all) };
    const saved = await open(path);
    const fault = faultIn({ progress, tensors }, saved.model);
    if (fault) throw new Error(`cannot load ${path}: ${FILES.progress} and ${FILES.tensors} do not fit: ${fault}`);
    return { path, saved, progress, tensors };
  } catch (error) {
    disposeAll(all);
    throw error;
  }
}

/** The newest checkpoint in `directory` that opens. Damaged ones after it are removed, each with a line in `notes`. */
export async function newestCheckpoint<Saved extends { model: Module }>(
  directory: string,
  open: (path: string) => Promise<Saved>,
  notes: string[],
): Promise<OpenCheckpoint<Saved> | undefined> {
  const damaged = new Map<string, string>();
  for (const path of await listCheckpoints(directory)) {
    const checkpoint = await loadCheckpoint(path, open).catch((error: Error) => {
      if (error.cause instanceof NewerFormatError) throw error;
      damaged.set(path, error.message);
    });
    if (!checkpoint) continue;
    for (const [newer, problem] of damaged) {
      await rename(newer, temporaryPath(newer));
      notes.push(`Going back to an earlier checkpoint: ${problem}`);
    }
    return checkpoint;
  }
  const [problem] = damaged.values();
  if (problem) throw new Error(`${problem}. No earlier checkpoint opens: without ${directory}, the run begins again`);
  return undefined;
}
