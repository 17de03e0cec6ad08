// The results as a picture: each row's ratio, and attention's speed against length.
import { Plot } from "heed/plot";
import { fastest, type Results, workloadsFor } from "./results.js";

const [HEED, PYTORCH] = ["#2a6fbb", "#e0802b"];

/** Bars from 1 on a logarithmic scale, so that twice as fast and twice as slow look equally long. */
export function ratioBars(peer: string, rows: { name: string; ratio: number; target?: number }[]): object[] {
  if (rows.length === 0) return [];
  const values = rows.map((row) => ({ ...row, label: `${row.ratio.toFixed(2)}×` }));
  const marks = [1, ...values.flatMap(({ ratio, target = 1 }) => [ratio, target])];
  const [least, most] = [Math.min(...marks) / 1.1, Math.max(...marks) * 1.1];
  const ticks = [1 / 8, 1 / 4, 1 / 2, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 16, 32].filter((at) => least <= at && at <= most);
  const x = (field: string): object => ({
    field,
    type: "quantitative",
    scale: { type: "log", domain: [least, most], nice: false },
    axis: { title: `Time of ${peer} ÷ heed's`, values: ticks, labelExpr: "datum.value + '×'" },
  });
  const color = { condition: { test: "datum.ratio < 1", value: PYTORCH }, value: HEED };
  return [
    {
      title: { text: `Speed beside ${peer}`, subtitle: "Right of 1× heed is faster. A black tick is the target." },
      data: { values },
      width: 460,
      height: { step: 16 },
      encoding: { y: { field: "name", type: "nominal", sort: null, axis: { title: null, labelLimit: 0 } } },
      layer: [
        { mark: "bar", encoding: { x: x("ratio"), x2: { datum: 1 }, color } },
        { mark: { type: "tick", color: "black", opacity: 1, thickness: 2 }, encoding: { x: x("target") } },
        { mark: { type: "text", align: "left", dx: 5 }, encoding: { x: { value: "width" }, text: { field: "label" } } },
      ],
    },
  ];
}

function ratios(results: Results): object[] {
  const targets = new Map(
    workloadsFor(results).map(({ name, target }) => [name, target?.over ? undefined : target?.ratio]),
  );
  const rows = results.rows.filter(({ ratio, suite }) => ratio && suite !== "lengths");
  return ratioBars(
    "PyTorch",
    rows.map(({ name, ratio = 1 }) => ({ name, ratio, target: targets.get(name) })),
  );
}

/** From the `lengths` suite, in which only the length changes, or else from the like shapes of `attention`. */
function lengths(results: Results): object[] {
  const suite = results.rows.some((row) => row.suite === "lengths") ? "lengths" : "attention";
  const [unit, scale] = results.device === "cuda" ? ["TFLOP/s", 1000] : ["GFLOP/s", 1];
  const values = workloadsFor(results).flatMap(({ kind, name, settings }) => {
    const row = results.rows.find((each) => each.name === name && each.suite === suite);
    if (!row || kind !== "attention" || settings.causal || settings.shape[3] !== 64) return [];
    const at = { length: settings.shape[2], pass: settings.backward ? "Forward and backward" : "Forward" };
    return Object.entries({ heed: row.heed, PyTorch: fastest(row.peers) }).flatMap(([side, figures]) =>
      figures ? [{ ...at, side, rate: figures.rate / scale }] : [],
    );
  });
  if (values.length === 0) return [];
  const axis = { title: "Length", values: [...new Set(values.map(({ length }) => length))], labelOverlap: true };
  return [
    {
      title: "Attention with heads of width 64",
      data: { values },
      facet: { column: { field: "pass", title: null, header: { labelFontSize: 12 } } },
      spec: {
        width: 210,
        height: 220,
        mark: { type: "line", point: true },
        encoding: {
          x: { field: "length", type: "quantitative", scale: { type: "log", base: 2, nice: false }, axis },
          y: { field: "rate", type: "quantitative", title: unit },
          color: { field: "side", title: null, scale: { domain: ["heed", "PyTorch"], range: [HEED, PYTORCH] } },
        },
      },
    },
  ];
}

/** Draws whichever of the two panels the results have figures for. */
export function chartOf(results: Results): Plot {
  const vconcat = [...ratios(results), ...lengths(results)];
  if (vconcat.length === 0) throw new Error("there is nothing to chart: it takes a --peer, or attention's rows");
  const { gpu, processor, simd, threads, dtype } = results;
  return stacked(vconcat, `${gpu ?? `${processor}, ${simd}, threads: ${threads}`}, ${dtype}`);
}

/** Panels one above another, with `text` in small print below. */
export function stacked(vconcat: object[], text: string): Plot {
  const title = { text, orient: "bottom", anchor: "end", fontSize: 11, fontWeight: "normal" };
  return new Plot({ title, vconcat, spacing: 30, resolve: { scale: { color: "independent" } } });
}
