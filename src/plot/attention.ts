import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { checkCells, Plot } from "./plot.js";
import type { AttentionTrace } from "./trace.js";

/** Layers and heads are counted from 1. Each that is chosen gets a panel. */
export interface AttentionPlotOptions {
  /** By default the first of these that the model has. "cross" is the decoder's attention to the source. */
  kind?: "cross" | "encoder" | "decoder";
  /** By default, the last. */
  layer?: number | "all";
  /** Default "all". */
  head?: number | "all" | "mean";
}

const KINDS = ["cross", "encoder", "decoder"] as const;
const OP = "plotAttention";
/** The side of a cell, and the width at which panels wrap, in pixels. */
const [CELL, PAGE] = [18, 1400];

/** The indices that `choice` picks out of `count`. */
function pick(name: string, choice: number | string, count: number, words: readonly string[]): number[] {
  if (words.includes(choice as string)) return Array.from({ length: count }, (_, i) => i);
  if (typeof choice === "number" && Number.isInteger(choice) && choice >= 1 && choice <= count) return [choice - 1];
  throw new RangeError(`${OP}: ${name} must be from 1 to ${count}, or ${words.join(" or ")}, got ${describe(choice)}`);
}

/** What XML forbids, and what would be invisible or would reorder its neighbours. */
const UNPRINTABLE = /(?! )[\p{Cc}\p{Cs}\p{Z}\p{Bidi_Control}\p{Noncharacter_Code_Point}\u200b\ufeff]/gu;

function labelOf(token: string): string {
  const code = (character: string): string =>
    Number(character.codePointAt(0)).toString(16).toUpperCase().padStart(4, "0");
  return token.replace(/^(.{30}).{2,}/su, "$1…").replace(UNPRINTABLE, (character) => `<U+${code(character)}>`);
}

/** An axis of positions, since a token may occur twice. It looks its labels up in a parameter, so none is ever parsed. */
function tokenAxis(parameter: string, tokens: readonly string[]): object {
  // Vega guesses a label's width, and too low for the square characters of East Asian scripts.
  const minExtent = 12 * Math.max(...tokens.map((token) => labelOf(token).match(/\P{ASCII}/gu)?.length ?? 0));
  return {
    labelExpr: `${parameter}[datum.value]`,
    labelLimit: 0,
    labelPadding: 4,
    minExtent,
    title: null,
    ticks: false,
    domain: false,
    aria: false,
  };
}

/** Heat maps with a row for each query and a column for each key. */
export function plotAttention(trace: AttentionTrace, options: AttentionPlotOptions = {}): Plot {
  refuseExtra("plotAttention", arguments, 2);
  const present = KINDS.filter((each) => trace?.[each]?.length > 0);
  const { kind = present[0] ?? "cross", head = "all" } = checkOptions(OP, options, ["kind", "layer", "head"]);
  if (!KINDS.includes(kind)) {
    throw new RangeError(`${OP}: kind must be cross, encoder or decoder, got ${describe(kind)}`);
  }
  if (![trace?.source, trace?.target, trace?.[kind]].every(Array.isArray)) {
    throw new TypeError(`${OP}: expected { source, target, ${kind} }, as traceAttention gives, got ${describe(trace)}`);
  }
  const { source, target, [kind]: layers } = trace;
  if (layers.length === 0) {
    const has = present.length > 0 ? `no ${kind} attention, only ${present.join(" and ")}` : "no attention to draw";
    throw new RangeError(`${OP}: this model has ${has}`);
  }
  const [title, subtitle, queries, keys] = (
    {
      cross: ["Cross-attention", "Rows: tokens written. Columns: the source.", target, source],
      encoder: ["Encoder self-attention", "Each row attends to the columns.", source, source],
      decoder: [
        "Decoder self-attention",
        source.length > 0 ? "Rows: tokens written. Columns: tokens read." : "Each row attends to the columns.",
        target,
        trace.read ?? ["<s>", ...target.slice(0, -1)],
      ],
    } as const
  )[kind];

  const panels = pick("layer", options.layer ?? layers.length, layers.length, ["all"]).flatMap((layer) => {
    const heads = layers[layer];
    if (heads.some((rows) => rows.length !== queries.length || rows.some((row) => row.length !== keys.length))) {
      throw new RangeError(
        `${OP}: each head must have ${queries.length} rows of ${keys.length} weights, as the tokens do`,
      );
    }
    if (head === "mean") return [{ name: `layer ${layer + 1}, mean of ${heads.length} heads`, heads }];
    const chosen = pick("head", head, heads.length, ["all", "mean"]);
    return chosen.map((i) => ({ name: `layer ${layer + 1}, head ${i + 1}`, heads: [heads[i]] }));
  });
  checkCells(OP, panels.length * queries.length * keys.length, "choose one layer or head");
  const values = panels.flatMap(({ name, heads }) =>
    queries.flatMap((_, query) =>
      keys.map((_, key) => {
        const weight = heads.reduce((sum, rows) => sum + rows[query][key], 0) / heads.length;
        return { panel: name, query, key, weight };
      }),
    ),
  );

  const fitting = Math.max(1, Math.floor(PAGE / (CELL * keys.length + 100)));
  return new Plot({
    title: { text: title, subtitle },
    params: Object.entries({ queries, keys }).map(([name, tokens]) => ({ name, value: tokens.map(labelOf) })),
    data: { values },
    facet: { field: "panel", sort: null, header: { title: null, labelFontSize: 12, labelPadding: 4 } },
    // A power of two, so that a layer's heads usually fill whole rows.
    columns: Math.min(2 ** Math.floor(Math.log2(fitting)), head === "all" ? layers[0].length : Infinity),
    resolve: { scale: { x: "independent", y: "independent" } },
    spec: {
      width: CELL * keys.length,
      height: CELL * queries.length,
      view: { stroke: null },
      mark: { type: "rect", aria: false },
      encoding: {
        x: { field: "key", type: "ordinal", axis: { ...tokenAxis("keys", keys), labelAngle: -60 } },
        y: { field: "query", type: "ordinal", axis: tokenAxis("queries", queries) },
        color: {
          field: "weight",
          type: "quantitative",
          scale: { domain: [0, 1], range: ["#f1f6fb", "#4292c6", "#08306b"], interpolate: "rgb" },
          legend: { gradientLength: 100 },
        },
      },
    },
  });
}
