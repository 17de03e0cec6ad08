// What the tests of `train` share.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { train } from "../../src/tasks/translate.js";
import { checkTrainOptions } from "../../src/train/options.js";
import { TranslationSetup } from "../../src/train/translation.js";
import { scratch } from "../text/helpers.js";
import { source, target } from "./helpers.js";

export const SMALL = {
  source,
  target,
  dModel: 16,
  heads: 2,
  dFF: 16,
  layers: 1,
  epochs: 2,
  warmup: 10,
  lr: 0.02,
  optimizer: "adam",
};

export const setupOf = (options) => new TranslationSetup(checkTrainOptions({ source, target, out: "out", ...options }));

export const weightsOf = (out) => readFileSync(join(out, "model.safetensors"));

/** The lines of a run's metrics, without their times. */
export const metricsOf = (out) =>
  readFileSync(join(out, "metrics.jsonl"), "utf8")
    .split(/(?<=\n)/)
    .map((line) => JSON.parse(line, (key, value) => (key === "seconds" ? undefined : value)));

let runs = 0;
export const newPlace = () => join(scratch, `run ${runs++}`, "model");

/** Trains a small model, in a new directory unless `out` is given. */
export async function run(options = {}) {
  const [out, events] = [options.out ?? newPlace(), []];
  const result = await train({ ...SMALL, out, onEvent: (event) => events.push(event), ...options });
  return { out, events, result };
}
