// The small random models, and changed copies of them.
import { cpSync, mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratch } from "../text/helpers.js";

const FIXTURES = join(import.meta.dirname, "../fixtures/pretrained");

export const MODELS = readdirSync(FIXTURES).filter((name) => !name.includes("."));
export const fixture = (...names) => join(FIXTURES, ...names);
export const jsonOf = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));
export const newFolder = () => mkdtempSync(join(scratch, "model-"));

/** A copy of a model. Each of `edits` names a file, and changes its parsed JSON or else returns its new bytes. */
export function copyOf(name, edits = {}) {
  const folder = newFolder();
  cpSync(fixture(name), folder, { recursive: true });
  for (const [file, edit] of Object.entries(edits)) {
    const path = join(folder, file);
    if (typeof edit !== "function") writeFileSync(path, typeof edit === "string" ? edit : JSON.stringify(edit));
    else if (!file.endsWith(".json")) writeFileSync(path, edit(readFileSync(path)));
    else {
      const json = jsonOf(path);
      edit(json);
      writeFileSync(path, JSON.stringify(json));
    }
  }
  return folder;
}
