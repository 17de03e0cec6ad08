import { cpSync, existsSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Batcher } from "../../src/tasks/batcher.js";
import { scratch } from "../text/helpers.js";

export const folderOf = (name) => join(import.meta.dirname, "../fixtures/pretrained", name);
export const expectedOf = (name) => JSON.parse(readFileSync(join(folderOf(name), "expected.json"), "utf8"));

/** Sets some keys of a JSON file, or if they come as a list, replaces it. */
export function editJson(path, changes) {
  const old = existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : {};
  writeFileSync(path, JSON.stringify(Array.isArray(changes) ? changes : { ...old, ...changes }));
}

/** A copy of a model's folder, with changes to its JSON files. */
export function edited(folder, files) {
  const copy = mkdtempSync(join(scratch, "model-"));
  cpSync(folder, copy, { recursive: true });
  for (const [file, changes] of Object.entries(files)) editJson(join(copy, file), changes);
  return copy;
}

/** A task's service on this thread, for one of the small pretrained models. */
export function serve(service, name, files) {
  return service.load(files ? edited(folderOf(name), files) : folderOf(name), {}, new Batcher(true));
}
