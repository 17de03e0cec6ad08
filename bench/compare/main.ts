// `npm run compare -- --corpus DIR`: trains every model for the same CPU time, and fills in docs/comparison.md.
import { createHash } from "node:crypto";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { Command, InvalidArgumentError, Option } from "commander";
import type { z } from "zod";
import { readJson, writeJson, writeWhole } from "../../dist/io/whole-file.js";
import { kindOf, MODEL_NAMES, type ModelName } from "../../dist/pretrained/directory.js";
import { TINY_MUON } from "../../dist/train/translation-recipe.js";
import { Child } from "../child.js";
import type { Request } from "./contestant.js";
import { chartOf, fillIn, formatResults, formatTrials, rowsOf } from "./report.js";
import { bestOf, type Candidate, Comparison, nextCandidate, Outcome, Trial } from "./results.js";

interface Options {
  corpus: string;
  page: string;
  models: ModelName[];
  minutes: number;
  trialMinutes: number;
  trialsOnly?: boolean;
  again?: boolean;
}

function digestOf(corpus: string): string {
  const hash = createHash("sha256");
  for (const part of ["train", "val", "test2016"])
    for (const language of ["en", "de"]) hash.update(readFileSync(join(corpus, `${part}.${language}`)));
  return hash.digest("hex");
}

/** What is saved at `path`, which must be of the same setup, or else an empty comparison. */
async function open(path: string, setup: Comparison["setup"]): Promise<Comparison> {
  if (!existsSync(path)) return { formatVersion: 1, setup, models: {} };
  const saved = await readJson(path, 1, Comparison);
  const other = (Object.keys(setup) as (keyof typeof setup)[]).find((key) => saved.setup[key] !== setup[key]);
  if (!other) return saved;
  throw new Error(
    `${path} has ${other} ${saved.setup[other]}, not ${setup[other]}: remove it, or choose another --page`,
  );
}

async function run<Reply>(request: Omit<Request, "out">, schema: z.ZodType<Reply>): Promise<Reply> {
  console.error(`${request.model}: ${request.seconds} s with ${request.optimizer} at a rate of ${request.lr}`);
  const out = mkdtempSync(join(tmpdir(), "heed-compare-"));
  const command = [process.execPath, ...process.execArgv, join(import.meta.dirname, "contestant.ts")];
  const child = new Child(request.model, command, { ...process.env, HEED_THREADS: "1" });
  try {
    return await child.ask({ ...request, out }, schema);
  } finally {
    await child.stop();
    rmSync(out, { recursive: true });
  }
}

async function main({ corpus, page, models, minutes, trialMinutes, trialsOnly, again }: Options): Promise<void> {
  if (!page.endsWith(".md")) throw new Error(`--page must end in .md, but is ${page}`);
  const [json, chart] = ["json", "png"].map((ending) => page.replace(/md$/, ending));
  const comparison = await open(json, { minutes, trialMinutes, corpus: digestOf(corpus) });
  const save = async (): Promise<void> => {
    await writeJson(json, comparison);
    if (rowsOf(comparison).length > 0) await chartOf(comparison).save(chart);
    const text = existsSync(page) ? readFileSync(page, "utf8") : "";
    const results = formatResults(comparison, basename(chart));
    await writeWhole(page, fillIn(fillIn(text, "results", results), "trials", formatTrials(comparison)));
  };
  for (const model of models) {
    comparison.models[model] ??= { trials: [] };
    if (again) comparison.models[model].outcome = undefined;
  }
  await save();

  for (const model of models) {
    const entry = comparison.models[model];
    const usual: Candidate[] = [
      { optimizer: "adam", lr: kindOf({ kind: model }).presets.tiny.recipe.lr },
      { optimizer: "muon", lr: TINY_MUON.lr },
    ];
    for (let next = nextCandidate(entry.trials, usual); next; next = nextCandidate(entry.trials, usual)) {
      entry.trials.push(await run({ trial: true, corpus, model, ...next, seconds: 60 * trialMinutes }, Trial));
      await save();
    }
    if (trialsOnly || entry.outcome) continue;
    const { optimizer, lr } = bestOf(entry.trials);
    entry.outcome = await run({ trial: false, corpus, model, optimizer, lr, seconds: 60 * minutes }, Outcome);
    await save();
  }
  console.log(`${formatTrials(comparison)}\n\n${formatResults(comparison, chart)}`);
}

function positive(text: string): number {
  if (Number(text) > 0 && Number.isFinite(Number(text))) return Number(text);
  throw new InvalidArgumentError("Expected a number above 0.");
}

const program = new Command("npm run compare --")
  .description("Trains each translation model for the same CPU time. Run again, it does only what is still missing.")
  .requiredOption("--corpus <dir>", "where Multi30k's train, val and test2016 are, each as .en and .de")
  .option("--page <file>", "the page to fill in; the chart and the saved figures go beside it", "docs/comparison.md")
  .addOption(new Option("--models <name...>", "which to run").choices(MODEL_NAMES).default(MODEL_NAMES))
  .option("--minutes <x>", "of CPU time, for each model", positive, 2)
  .option("--trial-minutes <x>", "for each of a model's four trials", positive, 0.25)
  .option("--trials-only", "stop once the optimisers and rates are chosen")
  .option("--again", "forget these models' long runs, but keep their trials")
  .action(main);

await program.parseAsync().catch((error: Error) => {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
});
