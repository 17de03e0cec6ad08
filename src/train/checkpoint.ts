// Checkpoints: model directories with two more files, which hold the rest of a run's state. See docs/formats.md.

import { existsSync } from "node:fs";
import { mkdir, readdir, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { loadSafetensors, saveSafetensors } from "../io/index.js";
import { fileInside } from "../io/inside.js";
import { listOf } from "../io/json.js";
import { readJson, removeTemporaries, syncDirectory, temporaryPath, writeJson } from "../io/whole-file.js";
import type { State } from "../nn/index.js";
import { loadModel, type ModelOptions, type SavedModel, saveModel } from "../pretrained/directory.js";
import { show } from "../tensor/layout.js";
import type { Tensor } from "../tensor/tensor.js";
import { epochSchema } from "./events.js";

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

/** All that a run needs to go on exactly as if it had not stopped, given the same options and text. */
export interface Checkpoint extends SavedModel {
  options: ModelOptions;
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
export async function saveCheckpoint(directory: string, checkpoint: Checkpoint): Promise<string> {
  const { options, progress, tensors } = checkpoint;
  const path = join(directory, `step-${String(progress.step).padStart(6, "0")}`);
  const temporary = temporaryPath(path);
  try {
    await mkdir(temporary, { recursive: true });
    await saveModel(temporary, options, checkpoint);
    const named = GROUPS.flatMap((group) => [...tensors[group]].map(([name, x]) => [`${group}.${name}`, x] as const));
    await saveSafetensors(join(temporary, FILES.tensors), new Map(named));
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
function faultIn({ model, progress, tensors }: Checkpoint): string | undefined {
  const typeOf = (x?: Tensor): string => (x ? `${x.dtype} ${show(x.shape)}` : "absent");
  const weights = [...model.stateDict()].map(([name, x]) => [name, typeOf(x)]);
  const adam = model.parameters().flatMap((x, i) => [
    [`${i}.steps`, "int32 []"],
    [`${i}.mean`, typeOf(x)],
    [`${i}.square`, typeOf(x)],
  ]);
  const expected = {
    optimizer: [["steps", "int32 []"], ...adam],
    average: progress.averaged > 0 ? weights : [],
    best: progress.history.some(({ validLoss }) => validLoss !== undefined) ? weights : [],
  };
  for (const group of GROUPS) {
    for (const [name, type] of expected[group]) {
      const found = typeOf(tensors[group].get(name));
      if (found !== type) return `${group}.${name} is ${found}, not ${type}`;
    }
    if (tensors[group].size > expected[group].length) return `there are too many tensors named ${group}.*`;
  }
  const steps = tensors.optimizer.get("steps")?.item();
  if (steps !== progress.step) return `one is at step ${progress.step}, and the other at ${steps}`;
  return progress.history.every(({ epoch }, i) => epoch === i + 1) ? undefined : "the history skips an epoch";
}

/** Opens a checkpoint, on the CPU. */
export async function loadCheckpoint(path: string): Promise<Checkpoint> {
  const schema = progressSchema.extend({ formatVersion: z.literal(FORMAT_VERSION) });
  const { formatVersion: _, ...progress } = await readJson(
    await fileInside(path, FILES.progress),
    FORMAT_VERSION,
    schema,
  );
  const saved = await loadModel(path);
  const all = [...(await loadSafetensors(await fileInside(path, FILES.tensors)))];
  const group = (prefix: string): State =>
    new Map(all.filter(([name]) => name.startsWith(prefix)).map(([name, x]) => [name.slice(prefix.length), x]));
  const tensors = { optimizer: group("optimizer."), average: group("average."), best: group("best.") };
  const checkpoint = { ...saved, progress, tensors };
  const fault = faultIn(checkpoint);
  if (fault) throw new Error(`cannot load ${path}: ${FILES.progress} and ${FILES.tensors} do not fit: ${fault}`);
  return checkpoint;
}
