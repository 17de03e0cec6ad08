// Draws a Vega-Lite specification: as SVG with Vega, and from that as PNG with resvg.

import { extname } from "node:path";
import { renderAsync } from "@resvg/resvg-js";
import type { Config, TopLevelSpec } from "vega-lite";
import { refuseExtra } from "../checks/options.js";
import { writeWhole } from "../io/whole-file.js";

const STYLE: Config = {
  font: "DejaVu Sans, Verdana, Arial, sans-serif",
  padding: 12,
  title: { anchor: "start", fontSize: 14, offset: 12, subtitleFontSize: 12 },
  axis: { labelFontSize: 11, titleFontSize: 11, titleFontWeight: "normal", gridColor: "#eee" },
  legend: { labelFontSize: 11, titleFontWeight: "normal" },
  view: { stroke: "#ccc" },
};

/** A PNG has twice the drawing's nominal size, to stay sharp on a dense screen. */
const ZOOM = 2;

/** Each cell of a heat map is an element of the SVG, and this many take some seconds to draw. */
const MAX_CELLS = 150_000;

/** Throws, with some advice, if a heat map would be too large. */
export function checkCells(op: string, cells: number, advice: string): void {
  if (cells > MAX_CELLS) throw new RangeError(`${op}: ${cells} cells are more than ${MAX_CELLS}: ${advice}`);
}

/** A picture, which is drawn when it is asked for. */
export class Plot {
  /** @param spec a Vega-Lite specification that holds its own data */
  constructor(readonly spec: object) {}

  /** The text of an SVG file. */
  async svg(): Promise<string> {
    refuseExtra("Plot.svg", arguments, 0);
    // Vega awaits as it loads, so a static import would keep `require` from loading heed/plot.
    const [{ parse, View }, { compile }] = await Promise.all([import("vega"), import("vega-lite")]);
    const view = new View(parse(compile(this.spec as TopLevelSpec, { config: STYLE }).spec), { renderer: "none" });
    return await view.toSVG().finally(() => view.finalize());
  }

  /** The bytes of a PNG file, lettered in this machine's fonts. */
  async png(): Promise<Uint8Array> {
    refuseExtra("Plot.png", arguments, 0);
    return (await renderAsync(await this.svg(), { fitTo: { mode: "zoom", value: ZOOM } })).asPng();
  }

  /** Writes the format that the name ends in, .svg or .png. */
  async save(path: string): Promise<void> {
    refuseExtra("Plot.save", arguments, 1);
    const format = extname(path).toLowerCase();
    if (format !== ".svg" && format !== ".png") throw new Error(`${path}: a picture's name must end in .svg or .png`);
    await writeWhole(path, format === ".svg" ? await this.svg() : [await this.png()]);
  }
}
