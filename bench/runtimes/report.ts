// The results as tables, for a terminal or for the docs.
import { type Cell, figure, limitCells, paragraphs, percent, type Style, table, timeOf, times } from "../report.js";
import {
  comparisonsOf,
  type Entry,
  entryOf,
  keepsAccuracy,
  limitsOf,
  type Results,
  type Row,
  shareOf,
} from "./results.js";

const score = ({ accuracy }: Entry): string | undefined =>
  accuracy?.value.toFixed(accuracy.measure === "Cosine" ? 4 : 2);

function formatRow(row: Row, { peaks }: Results, style: Style): string {
  const { name, kind, texts, entries } = row;
  const cellsOf = (entry: Entry): Cell[] => {
    const { runtime, precision, role, way, ms, rate, residentBytes } = entry;
    const [share, heed] = [shareOf(row, entry, peaks), entryOf(row, "heed", precision)];
    return [
      [kind === "batch" && texts > 1 ? `${name} (${texts})` : name, `${runtime}, ${precision}`],
      ["With", way],
      ["ms", timeOf(entry, kind === "sequence" ? texts : 1)],
      ["tokens/s", share ? figure(rate) : undefined],
      [kind === "batch" ? "Of peak" : "Of read rate", share ? percent(share) : undefined],
      [entries.find(({ accuracy }) => accuracy)?.accuracy?.measure ?? "", score(entry)],
      ["Resident, MiB", residentBytes ? figure(residentBytes / 2 ** 20) : undefined],
      ["Time÷heed's", heed && role !== "heed" ? times(ms / heed.ms) : undefined],
    ];
  };
  return table(entries.toSorted((a, b) => a.precision.localeCompare(b.precision)).map(cellsOf), style);
}

/** A table for each row. */
export const formatRows = (results: Results, style: Style): string =>
  paragraphs(...results.rows.map((row) => formatRow(row, results, style)));

/** Which targets and limits are met, and what all was measured on. */
export function formatSummary(results: Results, style: Style): string {
  const { processor, simd, threads, node, rounds, versions, peaks, rows, limits, failures } = results;
  const speeds = comparisonsOf(results).map(({ name, heed, peer, ratio, target }): Cell[] => [
    ["tokens/s", name],
    ["heed", figure(heed.rate)],
    ["Peer", peer.runtime],
    ["Its rate", figure(peer.rate)],
    ["Peer's time÷heed's", times(ratio)],
    ["Target", times(target)],
    ["Met", ratio >= target ? "yes" : "no"],
  ]);
  const accuracies = rows.flatMap((row): Cell[][] => {
    const [exact, int8, met] = [entryOf(row, "heed", "float32"), entryOf(row, "heed", "int8"), keepsAccuracy(row)];
    if (!exact || !int8 || met === undefined) return [];
    return [
      [
        ["heed's accuracy", `${row.name}: ${int8.accuracy?.measure}`],
        ["float32", score(exact)],
        ["int8", score(int8)],
        ["Close enough", met ? "yes" : "no"],
      ],
    ];
  });
  const setup = [
    `${processor}, ${simd}, threads: ${threads}, Node ${node}`,
    Object.entries(versions)
      .map((pair) => pair.join(" "))
      .join("; "),
    `Peaks: ${figure(peaks.float32)} GFLOP/s in float32, ${figure(peaks.int8)} GOP/s in int8, ${figure(peaks.read)} GB/s read from memory`,
    `Rounds: ${rounds}. A time is the best round's, and in brackets is how much longer the worst took.`,
  ];
  return paragraphs(
    table(speeds, style),
    table(accuracies, style),
    table([...rows.flatMap(limitsOf), ...limits].map(limitCells), style),
    setup.map((line) => (style === "markdown" ? `- ${line}` : line)).join("\n"),
    ...failures.map(({ name, message }) => `Failed: ${name}: ${message}`),
  );
}
