// What a run of the suite of ops comes to, as it is saved and as it is printed.
import { z } from "zod";
import { figure, paragraphs, type Style, table, times } from "../report.js";

/** A call's best time on each side. */
const Row = z.object({ name: z.string(), layout: z.string(), heedMs: z.number(), peerMs: z.number() });
export type Row = z.infer<typeof Row>;

const Group = z.object({ name: z.string(), rows: z.number(), mean: z.number(), slow: z.number(), worst: z.array(Row) });

/** Each layout is a group, and so are all the rows together. */
export const Summary = z.object({ setup: z.string(), groups: z.array(Group) });
export type Summary = z.infer<typeof Summary>;

const SLOW = 0.5;
const WORST_KEPT = 3;

export const ratioOf = ({ heedMs, peerMs }: Row): number => peerMs / heedMs;

function groupOf(name: string, rows: Row[]): z.infer<typeof Group> {
  return {
    name,
    rows: rows.length,
    mean: Math.exp(rows.reduce((sum, row) => sum + Math.log(ratioOf(row)), 0) / rows.length),
    slow: rows.filter((row) => ratioOf(row) < SLOW).length,
    worst: rows.toSorted((a, b) => ratioOf(a) - ratioOf(b)).slice(0, WORST_KEPT),
  };
}

export function summaryOf(rows: Row[], setup: string): Summary {
  const layouts = [...new Set(rows.map(({ layout }) => layout))];
  const inLayout = (name: string): Row[] => rows.filter(({ layout }) => layout === name);
  return { setup, groups: [...layouts.map((name) => groupOf(name, inLayout(name))), groupOf("all", rows)] };
}

export function formatRows(rows: Row[]): string {
  return table(
    rows.map((row) => [
      ["", `${row.layout}: ${row.name}`],
      ["heed, µs", figure(1000 * row.heedMs)],
      ["PyTorch, µs", figure(1000 * row.peerMs)],
      ["PyTorch÷heed", times(ratioOf(row))],
    ]),
    "text",
  );
}

export function formatSummary({ setup, groups }: Summary, style: Style): string {
  const summary = table(
    groups.map(({ name, rows, mean, slow, worst: [worst] }) => [
      ["PyTorch÷heed", name],
      ["Rows", String(rows)],
      ["Geometric mean", times(mean)],
      [`Below ${SLOW}×`, String(slow)],
      ["Lowest", times(ratioOf(worst))],
      ["At", worst.name],
    ]),
    style,
  );
  return paragraphs(summary, setup);
}
