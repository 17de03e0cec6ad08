// `npm run bench:page`: fills the tables and charts of docs/performance.md from the results in docs/results/.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { writeWhole } from "../dist/io/whole-file.js";
import { chartOf } from "./chart.js";
import * as ops from "./ops/summary.js";
import { formatSetup, formatSuites, formatSummary, paragraphs } from "./report.js";
import { loadResults, type Results, readRuns } from "./results.js";
import * as runtimeChart from "./runtimes/chart.js";
import { RUNTIME_SUITES } from "./runtimes/main.js";
import * as runtimeReport from "./runtimes/report.js";
import * as runtimeResults from "./runtimes/results.js";

const inDocs = (name: string): string => join(import.meta.dirname, "../docs", name);
const [float32, bfloat16] = ["float32", "bfloat16"].map((name) => loadResults([inDocs(`results/${name}.json`)]));
const runtimes = runtimeResults.loadResults([inDocs("results/runtimes.json")], RUNTIME_SUITES);

/** The targets, and the rows that are a model's whole work. */
function summaryOf(results: Results): string {
  const rows = results.rows.filter(({ suite }) => ["step", "decode", "epoch"].includes(suite));
  return paragraphs(formatSummary(results, "markdown"), formatSuites({ ...results, rows }, "markdown"));
}

/** Each stands in the page between `<!-- NAME -->` and `<!-- end -->`. */
const TABLES: Record<string, string> = {
  runtimes: runtimeReport.formatSummary(runtimes, "markdown"),
  float32: paragraphs(summaryOf(float32), formatSetup(float32, "markdown")),
  ops: ops.formatSummary(readRuns([inDocs("results/ops.json")], ops.Summary, [])[0], "markdown"),
  bfloat16: summaryOf(bfloat16),
};

const page = inDocs("performance.md");
const fill = (_: string, name: string): string => `<!-- ${name} -->\n\n${TABLES[name]}\n\n<!-- end -->`;
await writeWhole(page, readFileSync(page, "utf8").replace(/<!-- (\w+) -->.*?<!-- end -->/gs, fill));
await chartOf(float32).save(inDocs("speed.png"));
await runtimeChart.chartOf(runtimes).save(inDocs("runtimes.png"));
