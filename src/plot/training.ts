import { join } from "node:path";
import { z } from "zod";
import { refuseExtra } from "../checks/options.js";
import { isFilled, readLines } from "../text/lines.js";
import { METRICS_VERSION } from "../train/metrics.js";
import { Plot } from "./plot.js";

/** About one for each pixel of a panel's width. A longer run's steps are averaged in groups. */
const MAX_POINTS = 600;

/** JSON spells NaN as null. */
const measure = z.number().nullish();
const recordSchema = z.object({
  type: z.string(),
  formatVersion: z.number().max(METRICS_VERSION, "it is newer than this heed reads: upgrade heed").optional(),
  step: z.int().optional(),
  loss: measure,
  lr: measure,
  validLoss: measure,
  validBleu: measure,
  validAccuracy: measure,
});
type Metrics = z.infer<typeof recordSchema>;

async function readMetrics(path: string): Promise<Metrics[]> {
  const lines = await readLines(path);
  return lines.flatMap((line, i) => {
    try {
      return isFilled(line) ? [recordSchema.parse(JSON.parse(line))] : [];
    } catch (cause) {
      // A run that is still going, or was killed, may have written only part of its last line.
      if (cause instanceof SyntaxError && i === lines.length - 1) return [];
      const why = cause instanceof z.ZodError ? `${cause.issues[0].path} ${cause.issues[0].message}` : "not JSON";
      throw new Error(`${path}: line ${i + 1}: ${why.trim()}`, { cause });
    }
  });
}

interface Point {
  series: string;
  step: number;
  value: number;
}

function curve(
  records: readonly Metrics[],
  field: "loss" | "lr" | "validLoss" | "validBleu" | "validAccuracy",
  series: string,
): Point[] {
  const known = records.filter((record) => typeof record[field] === "number");
  const size = Math.ceil(known.length / MAX_POINTS) || 1;
  return Array.from({ length: Math.ceil(known.length / size) }, (_, i) => {
    const group = known.slice(i * size, (i + 1) * size);
    const mean = (key: typeof field | "step"): number =>
      group.reduce((sum, each) => sum + Number(each[key]), 0) / group.length;
    return { series, step: mean("step"), value: mean(field) };
  });
}

/** A run's loss, BLEU or accuracy, and learning rate by step, from the `metrics.jsonl` in its directory. It may still be going. */
export async function plotTraining(directory: string): Promise<Plot> {
  refuseExtra("plotTraining", arguments, 1);
  const path = join(directory, "metrics.jsonl");
  const records = await readMetrics(path);
  const [steps, epochs] = ["step", "epoch"].map((type) => records.filter((record) => record.type === type));
  if (steps.length === 0) throw new Error(`${path} records no training step yet`);

  // The first line has the scores that a model had before it was fine-tuned.
  const scored = [{ ...records[0], step: 0 }, ...epochs];
  const validation = curve(scored, "validLoss", "validation");
  const bleu = curve(scored, "validBleu", "validation");
  const panels = [
    { title: "loss", height: 220, values: [...curve(steps, "loss", "training"), ...validation] },
    { title: "BLEU", height: 140, values: bleu },
    { title: "accuracy", height: 140, values: curve(scored, "validAccuracy", "validation") },
    { title: "learning rate", height: 100, values: curve(steps, "lr", "training") },
  ].filter(({ values }) => values.length > 0);
  const series = validation.length + bleu.length > 0 ? ["training", "validation"] : ["training"];
  const last = steps[steps.length - 1].step;
  return new Plot({
    title: "Training",
    vconcat: panels.map(({ title, height, values }, i) => ({
      data: { values },
      width: MAX_POINTS,
      height,
      encoding: {
        x: {
          field: "step",
          type: "quantitative",
          title: i === panels.length - 1 ? "step" : null,
          scale: { domain: [0, last], nice: false },
          axis: { tickMinStep: 1, tickCount: 8 },
        },
        y: {
          field: "value",
          type: "quantitative",
          title,
          axis: { titleX: -60 },
          scale: values.some(({ value }) => value > 0) ? {} : { domain: [0, 1] },
        },
        color: { field: "series", title: null, scale: { domain: series } },
      },
      layer: [
        { mark: { type: "line", strokeWidth: 1.5 } },
        {
          mark: { type: "circle", opacity: 1 },
          transform: [{ filter: steps.length > 1 ? "datum.series === 'validation'" : "true" }],
        },
      ],
    })),
  });
}
