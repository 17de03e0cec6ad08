import { checkCount, checkOptions, refuseExtra } from "../checks/options.js";
import { SinusoidalPositions } from "../nn/index.js";
import { zeros } from "../tensor/create.js";
import { scope } from "../tensor/scope.js";
import { checkCells, Plot } from "./plot.js";

/** The size of the table that `plotPositions` draws. */
export interface PositionsPlotOptions {
  /** How many positions. Default 64. */
  length?: number;
  /** Default 128. */
  dModel?: number;
}

/** The sinusoids that `SinusoidalPositions` adds, with a row for each position. */
export function plotPositions(options: PositionsPlotOptions = {}): Plot {
  refuseExtra("plotPositions", arguments, 1);
  const op = "plotPositions";
  const { length = 64, dModel = 128 } = checkOptions(op, options, ["length", "dModel"]);
  checkCells(op, checkCount(op, "length", length, 1) * checkCount(op, "dModel", dModel, 1), "choose a shorter length");
  const table = scope(() => new SinusoidalPositions(dModel).forward(zeros([length, dModel])).toArray()) as number[][];
  const values = table.flatMap((row, position) => row.map((value, dimension) => ({ position, dimension, value })));

  /** About eight labels, a power of two apart. */
  const channel = (field: string, count: number): object => {
    const step = 2 ** Math.max(0, Math.ceil(Math.log2(count / 8)));
    const labelled = Array.from({ length: Math.ceil(count / step) }, (_, i) => i * step);
    return { field, type: "ordinal", axis: { values: labelled, labelAngle: 0 } };
  };
  // Cells of whole pixels leave no seams between them.
  const side = (count: number, about: number): number => Math.min(2048, count * Math.max(1, Math.round(about / count)));
  return new Plot({
    title: `Positional encodings, dModel ${dModel}`,
    data: { values },
    width: side(dModel, 768),
    height: side(length, 384),
    mark: { type: "rect", aria: false },
    encoding: {
      x: channel("dimension", dModel),
      y: channel("position", length),
      color: { field: "value", type: "quantitative", scale: { domain: [-1, 1], scheme: "blueorange" } },
    },
  });
}
