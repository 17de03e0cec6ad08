// The results as text.
import type { PeerDescription } from "./peer.js";
import type { Figures, Row, Verdict } from "./results.js";
import { FLOOR } from "./targets.js";

/** What the figures were measured on. */
export interface Setup {
  processor: string;
  device: string;
  gpu?: string;
  simd: string;
  threads: number;
  node: string;
  rounds: number;
  peers: PeerDescription[];
}

type Cell = [heading: string, text: string];

const figure = (value: number): string => (value >= 100 ? value.toFixed(0) : value.toPrecision(3));
const times = (ratio: number): string => `${ratio.toFixed(2)}×`;
const mebibytes = (bytes: number): string => figure(bytes / 2 ** 20);

/** The first column is aligned left and the others right. */
function table(rows: Cell[][]): string {
  const lines = [rows[0].map(([heading]) => heading), ...rows.map((cells) => cells.map(([, text]) => text))];
  const widths = lines[0].map((_, column) => Math.max(...lines.map((line) => line[column].length)));
  const align = (text: string, column: number): string =>
    column ? text.padStart(widths[column]) : text.padEnd(widths[0]);
  return lines.map((line) => line.map(align).join("  ")).join("\n");
}

function cellsOf({ suite, name, unit, heed, twin, peers, ratio }: Row): Cell[] {
  const timing = (side: string, { ms, spread, rate }: Figures): Cell[] => [
    [`${side} ms`, figure(ms)],
    ["spread", `${(100 * spread).toFixed(0)}%`],
    [unit, figure(rate)],
  ];
  const cells: Cell[] = [
    [suite, name.slice(suite.length + 1)],
    ...timing("heed", heed),
    ["peak MiB", mebibytes(heed.peakBytes)],
  ];
  if (twin)
    cells.push(
      ...timing("twin", twin),
      ["peak MiB", mebibytes(twin.peakBytes)],
      ["twin÷heed", times(twin.ms / heed.ms)],
    );
  if (ratio === undefined) return cells;
  const fastest = peers.reduce((a, b) => (b.ms < a.ms ? b : a));
  if (peers.length > 1) cells.push(["peer", String(peers.indexOf(fastest) + 1)]);
  return [...cells, ...timing("peer", fastest), ["peer÷heed", times(ratio)]];
}

export function formatSetup({ processor, gpu, simd, threads, node, rounds, peers }: Setup): string {
  return [
    `${gpu ? `${gpu}; ` : ""}${processor}, ${simd}, threads: ${threads}, Node ${node}`,
    ...peers.map(
      (peer, i) => `Peer ${i + 1}: PyTorch ${peer.version}, ${peer.blas}, ${peer.simd}, threads: ${peer.threads}`,
    ),
    `Rounds: ${rounds}. A time is the best round's, and its spread is how much longer the worst took.`,
  ].join("\n");
}

export function formatSuite(rows: Row[]): string {
  return table(rows.map(cellsOf));
}

export function formatVerdicts(verdicts: Verdict[]): string {
  const rows = verdicts.map(({ name, target, measured, total, geometricMean, lowest, met }): Cell[] => [
    ["peer÷heed", name],
    ["shapes", `${measured} of ${total}`],
    ["geometric mean", times(geometricMean)],
    ["target", times(target)],
    ["met", met ? "yes" : "no"],
    ["lowest", times(lowest.ratio)],
    ["at", lowest.name],
  ]);
  return `${table(rows)}\nA target is met when the mean reaches it and no shape is below ${times(FLOOR)}.`;
}
