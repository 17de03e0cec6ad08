// The results as tables, for a terminal or for the docs.
import { type Figures, fastest, type Results, type Row, shareOf, verdictsOf, workloadsFor } from "./results.js";
import { FLOOR, LIMITS } from "./targets.js";

export type Style = "text" | "markdown";

/** A column in which no row has any text is left out. */
export type Cell = [heading: string, text: string | undefined];

export const figure = (value: number): string => (value >= 99.95 ? value.toFixed(0) : value.toPrecision(3));
export const times = (ratio: number): string => `${ratio.toFixed(2)}×`;
export const percent = (share: number): string => `${(100 * share).toFixed(0)}%`;
export const paragraphs = (...parts: (string | undefined)[]): string => parts.filter(Boolean).join("\n\n");

/** The first column is aligned left and the others right. */
export function table(rows: Cell[][], style: Style): string {
  if (rows.length === 0) return "";
  const kept = rows.map((cells) => cells.filter((_, column) => rows.some((row) => row[column][1])));
  const lines = [kept[0].map(([heading]) => heading), ...kept.map((cells) => cells.map(([, text]) => text ?? ""))];
  const widths = lines[0].map((_, column) => Math.max(...lines.map((line) => line[column].length)));
  const padded = lines.map((line) => line.map((text, i) => (i ? text.padStart(widths[i]) : text.padEnd(widths[i]))));
  if (style === "text") return padded.map((line) => line.join("  ").trimEnd()).join("\n");
  const rule = widths.map((width, column) => (column ? ":" : "-").padStart(width, "-"));
  return padded
    .toSpliced(1, 0, rule)
    .map((line) => `| ${line.join(" | ")} |`)
    .join("\n");
}

/** The best round's time, divided by `scale`, and how much longer the worst took. */
export const timeOf = ({ ms, spread, roundsMs }: Figures, scale = 1): string =>
  figure(ms / scale) + (roundsMs.length > 1 ? ` (+${percent(spread)})` : "");

function cellsOf(row: Row, results: Results): Cell[] {
  const { suite, name, unit, heed, twin, float32, tfjs, peers } = row;
  const [clock, scale] = suite === "epoch" ? ["s", 1000] : ["ms", 1];
  const time = (label: string, side?: Figures): Cell => [`${label}, ${clock}`, side && timeOf(side, scale)];
  const memory = (heading: string, bytes?: number): Cell => [heading, bytes ? figure(bytes / 2 ** 20) : undefined];
  const over = (heading: string, side?: Figures): Cell => [heading, side && times(side.ms / heed.ms)];
  const [share, peer] = [shareOf(row, results.peak), fastest(peers)];
  return [
    [suite, name.slice(suite.length + 1)],
    time("heed", heed),
    [unit, figure(heed.rate)],
    ["Of peak", share ? percent(share) : undefined],
    memory("MiB", heed.peakBytes),
    time("Twin", twin),
    memory("Twin, MiB", twin?.peakBytes),
    time("float32", float32),
    over("Gain", float32),
    time("TF.js", tfjs),
    over("TF.js÷heed", tfjs),
    time("PyTorch", peer),
    [
      "With",
      [peer && peers.length > 1 && results.peers[peers.indexOf(peer)].blas, peer?.way].filter(Boolean).join(", "),
    ],
    over("PyTorch÷heed", peer),
  ];
}

/** What the figures were measured on. */
export function formatSetup(results: Results, style: Style): string {
  const { processor, gpu, dtype, simd, threads, node, rounds, peers, tfjs } = results;
  const lines = [
    `${gpu ? `${gpu}; ` : ""}${processor}, ${simd}, threads: ${threads}, ${dtype}, Node ${node}`,
    ...peers.map((peer) => `PyTorch ${peer.version}, ${peer.blas}, ${peer.simd}, threads: ${peer.threads}`),
    ...(tfjs ? [`TensorFlow.js ${tfjs.version}, wasm, threads: ${tfjs.threads}`] : []),
    `Rounds: ${rounds}. A time is the best round's, and in brackets is how much longer the worst took.`,
  ];
  return lines.map((line) => (style === "markdown" ? `- ${line}` : line)).join("\n");
}

/** A table for each suite, or for each unit of a suite that has several. */
export function formatSuites(results: Results, style: Style): string {
  const keyOf = ({ suite, unit }: Row): string => `${suite} ${unit}`;
  const tables = [...new Set(results.rows.map(keyOf))].map((key) =>
    results.rows.filter((row) => keyOf(row) === key).map((row) => cellsOf(row, results)),
  );
  const { peak, rows } = results;
  const note = peak && rows.some(({ gflop }) => gflop) ? `The peak is ${figure(peak)} GFLOP/s.` : undefined;
  return paragraphs(...tables.map((cells) => table(cells, style)), note);
}

export function limitCells({ name, value, most, unit }: Results["limits"][number]): Cell[] {
  const amount = (of: number): string => (unit === "×" ? times(of) : `${figure(of)} ${unit}`);
  return [
    ["Limit", name],
    ["Measured", amount(value)],
    ["At most", amount(most)],
    ["Met", value <= most ? "yes" : "no"],
  ];
}

/** Which targets are met, which are not, and which this run cannot tell. */
export function formatSummary(results: Results, style: Style): string {
  const workloads = workloadsFor(results);
  const verdicts = verdictsOf(workloads, results.rows);
  const speeds = verdicts.map(({ name, target, measured, total, geometricMean, lowest, ofCopy, met }): Cell[] => [
    ["PyTorch÷heed", name],
    ["Shapes", `${measured} of ${total}`],
    ["Geometric mean", times(geometricMean)],
    ["Of a copy", ofCopy ? percent(ofCopy) : undefined],
    ["Target", times(target)],
    ["Met", met ? (measured < total ? "so far" : "yes") : "no"],
    ["Lowest", times(lowest.ratio)],
    ["At", total > 1 ? lowest.name : undefined],
  ]);
  const limits = results.limits.map(limitCells);
  const wanted = workloads.flatMap(({ kind, target, limit }) => [
    ...[target, limit].flatMap((aim) => (aim ? [aim.name] : [])),
    ...(kind === "epoch" ? [LIMITS.resident.name, LIMITS.growth.name] : []),
  ]);
  const missing = [...new Set(wanted)].filter(
    (aim) => ![...verdicts, ...results.limits].some(({ name }) => name === aim),
  );
  // A run of a suite or two is not after the whole picture.
  const mostly = speeds.length + limits.length > missing.length;
  return paragraphs(
    table(speeds, style),
    speeds.length > 0 ? `A target is met when the mean reaches it and no shape is below ${times(FLOOR)}.` : undefined,
    table(limits, style),
    mostly && missing.length > 0 ? `Not measured: ${missing.join("; ")}.` : undefined,
    ...results.failures.map(({ name, message }) => `Failed: ${name}: ${message}`),
  );
}
