import { refuseExtra } from "../checks/options.js";
import { countMatches, fixed, listsOf, type References } from "./bleu.js";
import { SCORE_TOKENIZERS } from "./score-tokenizers.js";

/** A chrF score and what it was made from, each from 0 to 100. */
export interface ChrfResult {
  score: number;
  /** The means over the n-gram orders that occur. */
  precision: number;
  recall: number;
}

const MAX_ORDER = 6;
/** Recall counts this many times as much as precision. */
const BETA = 2;

/** For n-grams of one order: how many match, and how many the hypothesis and the reference have. */
type Counts = { matches: number; found: number; wanted: number };

/** A line does not count towards an order that its reference is too short to have. */
function countsOf(hypothesis: string[], reference: string[]): Counts[] {
  return Array.from({ length: Math.min(MAX_ORDER, reference.length) }, (_, i) => ({
    matches: countMatches(hypothesis, [reference], i + 1),
    found: Math.max(0, hypothesis.length - i),
    wanted: reference.length - i,
  }));
}

function resultOf(orders: Counts[]): ChrfResult {
  const used = orders.filter(({ found }) => found > 0);
  const [precision, recall] = (["found", "wanted"] as const).map(
    (total) => used.reduce((sum, sums) => sum + sums.matches / sums[total], 0) / (used.length || 1),
  );
  const score = recall > 0 ? ((1 + BETA ** 2) * precision * recall) / (BETA ** 2 * precision + recall) : 0;
  return { score: 100 * score, precision: 100 * precision, recall: 100 * recall };
}

/**
 * Corpus chrF (Popović, 2015): an F-score of character n-grams, spaces left out. Each line counts against the reference
 * that it scores best against. It equals sacreBLEU's default.
 */
export function chrf(hypotheses: readonly string[], references: References): ChrfResult {
  refuseExtra("chrf", arguments, 2);
  const lists = listsOf("chrf", hypotheses, references);
  const totals = Array.from({ length: MAX_ORDER }, () => ({ matches: 0, found: 0, wanted: 0 }));
  for (const [line, text] of hypotheses.entries()) {
    const hypothesis = SCORE_TOKENIZERS.char(text);
    const best = lists
      .map((list) => countsOf(hypothesis, SCORE_TOKENIZERS.char(list[line])))
      .reduce((best, next) => (resultOf(next).score > resultOf(best).score ? next : best));
    for (const [i, counts] of best.entries()) {
      for (const key of ["matches", "found", "wanted"] as const) totals[i][key] += counts[key];
    }
  }
  return resultOf(totals);
}

/** The line that sacreBLEU prints: "chrF2 = 59.73". */
export function formatChrf({ score }: ChrfResult): string {
  refuseExtra("formatChrf", arguments, 1);
  return `chrF${BETA} = ${fixed(score, 2)}`;
}
