// From what a user calls a model to the folder that holds it.
import { existsSync, lstatSync, statSync } from "node:fs";
import { describe } from "../checks/describe.js";
import { checkFunction } from "../checks/options.js";
import { currentSet } from "../io/file-set.js";
import { has, jsonObject, readOptional, staysInside } from "./folder.js";
import { type HubOptions, snapshotOf } from "./hub/cache.js";
import { readConfig } from "./registry.js";

/** `name` or `owner/name`. The cache writes the slash as `--`, so the hub allows that in no name. */
const HUB_NAME = /^(?!.*(--|\.\.))(\w[\w.-]{0,95}\/)?\w[\w.-]{0,95}$/;

/** Whether `model` is a path, which is never sent anywhere: it cannot be a name on the hub, or its first part exists. */
function isFolder(model: string): boolean {
  return !HUB_NAME.test(model) || lstatSync(model.split("/")[0], { throwIfNoEntry: false }) !== undefined;
}

/** Whether a folder holds a model that was trained from scratch by heed. */
export async function isOwnModel(directory: string): Promise<boolean> {
  return (await readOptional(directory, "config.json", jsonObject))?.formatVersion !== undefined;
}

async function accept(directory: string): Promise<void> {
  if (!has(directory, "adapter_config.json") && !(await isOwnModel(directory))) await readConfig(directory);
}

/** The folder of a model: `model` itself, or a snapshot in the cache, which is downloaded if need be. */
export async function findModel(model: string, options: HubOptions = {}): Promise<string> {
  if (typeof model !== "string" || !model) {
    throw new TypeError(`expected a model's folder or its name on the hub, got ${describe(model)}`);
  }
  const { revision, onProgress, signal } = options;
  if (onProgress !== undefined) checkFunction("onProgress", onProgress);
  if (revision !== undefined && (typeof revision !== "string" || !staysInside(revision))) {
    throw new TypeError(`revision must be a branch, a tag or a commit, not ${describe(revision)}`);
  }
  signal?.throwIfAborted();

  if (isFolder(model)) {
    if (!existsSync(model)) {
      const reason = HUB_NAME.test(model)
        ? `. It was not looked for on the hub, since ${model.split("/")[0]} exists here`
        : "";
      throw new Error(`${model} is not a model directory: it does not exist${reason}`);
    }
    if (!statSync(model).isDirectory()) throw new Error(`${model} is not a model directory: it is a file`);
    if (revision !== undefined) throw new Error(`${model} is a folder, and only a model on the hub has a revision`);
    return currentSet(model);
  }
  try {
    return await snapshotOf(model, accept, options);
  } catch (cause) {
    signal?.throwIfAborted();
    throw new Error(`${model} is not a folder here, and heed cannot get it from the hub: ${(cause as Error).message}`, {
      cause,
    });
  }
}

/** Whether a folder holds a model in the hub's layout. Any other is taken for heed's own, whose loader says what it lacks. */
export async function isPretrained(directory: string): Promise<boolean> {
  if (has(directory, "adapter_config.json")) return true;
  return (await readOptional(directory, "config.json", jsonObject))?.model_type !== undefined;
}
