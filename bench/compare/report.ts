// The comparison as Markdown and as a picture.
import { Plot } from "heed/plot";
import { type Cell, table } from "../report.js";
import { bestOf, type Candidate, type Comparison, type Outcome } from "./results.js";

type Row = Outcome & Outcome["decodings"][number] & { name: string };

const whole = (x: number): string => Math.round(x).toLocaleString("en-US");
const recipe = ({ optimizer, lr }: Candidate): string =>
  `${optimizer} ${lr.toExponential().replace(/(\.\d\d)\d+/, "$1")}`;

/** A row for each model and way of decoding, best first. */
export function rowsOf({ models }: Comparison): Row[] {
  const rows = Object.entries(models).flatMap(([model, { outcome }]) =>
    (outcome?.decodings ?? []).map((decoding) => {
      const { rounds } = decoding;
      const name = rounds ? `${model}, ${rounds} round${rounds > 1 ? "s" : ""}` : model;
      return { ...(outcome as Outcome), ...decoding, name };
    }),
  );
  return rows.sort((a, b) => b.bleu - a.bleu);
}

/** The tables, and a link to the picture `chart`. */
export function formatResults(comparison: Comparison, chart: string): string {
  const rows = rowsOf(comparison);
  if (rows.length === 0) return "No model has had its long run yet.";
  const overall = rows.map((row): Cell[] => [
    ["Model", row.name],
    ["Parameters", whole(row.parameters)],
    ["Optimiser, rate", recipe(row)],
    ["Steps", whole(row.steps)],
    ["Training, tokens/s", whole(row.tokens / row.seconds)],
    ["Decoding, sentences/s", row.sentencesPerSecond.toFixed(1)],
    ["BLEU", row.bleu.toFixed(1)],
  ]);
  const byLength = rows.map((row): Cell[] => [
    ["BLEU by source words (sentences)", row.name],
    ...row.byLength.map(({ words, sentences, bleu }): Cell => [`${words} (${sentences})`, bleu.toFixed(1)]),
  ]);
  const machines = [...new Set(rows.map(({ machine }) => machine))].join("; ");
  return [
    `Each model trained for ${comparison.setup.minutes} CPU-minutes on one thread: ${machines}.`,
    table(overall, "markdown"),
    table(byLength, "markdown"),
    `![Each model's BLEU by the length of the source, its training speed and its decoding speed](${chart})`,
  ].join("\n\n");
}

/** Each optimiser and rate that was tried, with its loss. The chosen one is in bold. */
export function formatTrials({ models }: Comparison): string {
  const rows = Object.entries(models).map(([model, { trials }]): Cell[] => {
    const cells = ["First: loss (steps)", "Second", "Third", "Fourth"].map((heading, i): Cell => {
      if (!trials[i]) return [heading, undefined];
      const { steps, validLoss } = trials[i];
      const text = `${recipe(trials[i])}: ${validLoss === null ? "diverged" : `${validLoss.toPrecision(4)} (${steps})`}`;
      return [heading, trials[i] === bestOf(trials) ? `**${text}**` : text];
    });
    return [["Model", model], ...cells];
  });
  return table(rows, "markdown");
}

/** `page` with `text` between the comments that open and close the part `name`. A part that it lacks is added. */
export function fillIn(page: string, name: string, text: string): string {
  const [open, close] = [`<!-- ${name} -->`, `<!-- end of ${name} -->`];
  const [start, end] = [page.indexOf(open), page.indexOf(close)];
  const part = `${open}\n\n${text}\n\n${close}`;
  return start < 0 || end < start ? `${page}\n${part}\n` : page.slice(0, start) + part + page.slice(end + close.length);
}

/** BLEU by length, beside bars for the two speeds. */
export function chartOf(comparison: Comparison): Plot {
  const rows = rowsOf(comparison);
  const names = rows.map(({ name }) => name);
  const color = { field: "name", type: "nominal", title: null, scale: { domain: names } };
  const bars = (title: string, speedOf: (row: Row) => number): object => ({
    title,
    data: { values: rows.map((row) => ({ name: row.name, speed: speedOf(row) })) },
    width: 220,
    height: { step: 15 },
    mark: "bar",
    encoding: {
      y: { field: "name", type: "nominal", sort: names, title: null },
      x: { field: "speed", type: "quantitative", title: null, axis: { tickCount: 4 } },
      color,
    },
  });
  const lines = {
    title: `BLEU after ${comparison.setup.minutes} CPU-minutes`,
    data: { values: rows.flatMap(({ name, byLength }) => byLength.map((part) => ({ name, ...part }))) },
    width: 300,
    height: 280,
    mark: { type: "line", point: true },
    encoding: {
      x: { field: "words", type: "ordinal", sort: null, title: "Words in the source", axis: { labelAngle: 0 } },
      y: { field: "bleu", type: "quantitative", title: null },
      color,
    },
  };
  const speeds = [
    bars("Training, tokens a second", ({ tokens, seconds }) => tokens / seconds),
    bars("Decoding, sentences a second", ({ sentencesPerSecond }) => sentencesPerSecond),
  ];
  return new Plot({ hconcat: [lines, { vconcat: speeds }] });
}
