// metrics.jsonl: a line of JSON for each step and each epoch of a run. docs/formats.md describes it.
import { appendFileSync, existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { parseJson } from "../io/json.js";
import { checkVersion, writeWhole } from "../io/whole-file.js";
import { fileError } from "../text/errors.js";
import type { EpochEvent, Scores, StepEvent } from "./events.js";

/** The newest format that this heed writes and reads. */
export const METRICS_VERSION = 1;

/** Nothing for a line that is damaged, as when a kill or a power cut left only part of it. */
function recordOf(line: string): { step?: unknown } | undefined {
  try {
    return parseJson(Buffer.from(line)) as object;
  } catch {
    return undefined;
  }
}

async function linesUpTo(path: string, last: number): Promise<string[]> {
  try {
    const lines = (await readFile(path, "utf8")).split("\n");
    checkVersion(recordOf(lines[0]), METRICS_VERSION);
    return lines.filter((line) => {
      const step = recordOf(line)?.step;
      return typeof step === "number" && step <= last;
    });
  } catch (cause) {
    throw fileError(path, cause);
  }
}

/** Begins the file, or cuts it back to the lines up to `step`: a resumed run will write the later ones again. */
export async function startMetrics(path: string, step: number, before?: Scores): Promise<void> {
  const earlier = step > 0 && existsSync(path) ? await linesUpTo(path, step) : [];
  const first = JSON.stringify({ type: "start", formatVersion: METRICS_VERSION, ...before });
  await writeWhole(path, [first, ...earlier, ""].join("\n"));
}

/** Adds a line at once, so that the file can be followed as the run goes. */
export function appendMetrics(path: string, event: StepEvent | EpochEvent): void {
  try {
    appendFileSync(path, `${JSON.stringify(event)}\n`);
  } catch (cause) {
    throw fileError(path, cause);
  }
}
