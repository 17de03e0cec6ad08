import { checkOptions, refuseExtra } from "../checks/options.js";
import { checkLength } from "./limits.js";
import { SCORE_TOKENIZERS, tokenizerFor } from "./score-tokenizers.js";

/** How `bleu` reads its lines. */
export interface BleuOptions {
  /**
   * "13a" splits off punctuation, "zh" each Chinese character too, "char" every character, and "none" splits on whitespace
   * alone. The default is "zh" for Chinese references, "char" for other scripts without spaces, and otherwise "13a".
   */
  tokenize?: keyof typeof SCORE_TOKENIZERS;
}

/** A BLEU score and what it was made from. */
export interface BleuResult {
  /** From 0 to 100. */
  score: number;
  /** For n-grams of 1 to 4 tokens, in percent, after smoothing. */
  precisions: number[];
  brevityPenalty: number;
  hypothesisLength: number;
  referenceLength: number;
  /** How the lines were cut. */
  tokenize: keyof typeof SCORE_TOKENIZERS;
}

/** A reference for each sentence; or several such lists, one from each translator. */
export type References = readonly string[] | readonly (readonly string[])[];

const MAX_ORDER = 4;

/** Corpus BLEU (Papineni et al., 2002), equal to sacreBLEU's under its default settings. */
export function bleu(hypotheses: readonly string[], references: References, options: BleuOptions = {}): BleuResult {
  refuseExtra("bleu", arguments, 3);
  checkOptions("bleu", options, ["tokenize"]);
  const lists = listsOf("bleu", hypotheses, references);
  const { tokenize = tokenizerFor(lists[0]) } = options;
  if (!Object.hasOwn(SCORE_TOKENIZERS, tokenize)) {
    throw new Error(`bleu: tokenize must be one of ${Object.keys(SCORE_TOKENIZERS).join(", ")}, not "${tokenize}"`);
  }

  const matches = new Array<number>(MAX_ORDER).fill(0);
  const totals = new Array<number>(MAX_ORDER).fill(0);
  let referenceLength = 0;
  for (let line = 0; line < hypotheses.length; line++) {
    const hypothesis = SCORE_TOKENIZERS[tokenize](hypotheses[line]);
    const own = lists.map((list) => SCORE_TOKENIZERS[tokenize](list[line]));
    // The length that is nearest to the hypothesis's, or the shorter of two.
    const distance = (length: number): number => Math.abs(length - hypothesis.length);
    referenceLength += own.map(({ length }) => length).sort((a, b) => distance(a) - distance(b) || a - b)[0];
    for (let order = 1; order <= MAX_ORDER; order++) {
      matches[order - 1] += countMatches(hypothesis, own, order);
      totals[order - 1] += Math.max(0, hypothesis.length - order + 1);
    }
  }

  const hypothesisLength = totals[0];
  const brevityPenalty = hypothesisLength < referenceLength ? Math.exp(1 - referenceLength / hypothesisLength) : 1;
  const precisions = smoothedPrecisions(matches, totals);
  const geometricMean = precisions.reduce((product, precision) => product * precision) ** (1 / MAX_ORDER);
  const score = brevityPenalty * geometricMean;
  return { score, precisions, brevityPenalty, hypothesisLength, referenceLength, tokenize };
}

/** The line that sacreBLEU prints: "BLEU = 38.17 70.1/45.2/31.0/21.6 (BP = 1.000 ratio = 1.012 hyp_len = ...)". */
export function formatBleu(result: Omit<BleuResult, "tokenize">): string {
  refuseExtra("formatBleu", arguments, 1);
  const { score, precisions, brevityPenalty, hypothesisLength, referenceLength } = result;
  const ratio = referenceLength > 0 ? hypothesisLength / referenceLength : 0;
  return (
    `BLEU = ${fixed(score, 2)} ${precisions.map((precision) => fixed(precision, 1)).join("/")} ` +
    `(BP = ${fixed(brevityPenalty, 3)} ratio = ${fixed(ratio, 3)} ` +
    `hyp_len = ${hypothesisLength} ref_len = ${referenceLength})`
  );
}

/** The lists of references. Throws unless there are lines to score, and as many in each list. */
export function listsOf(op: string, hypotheses: readonly string[], references: References): readonly string[][] {
  const check = (name: string, lines: readonly string[]): void => {
    if (!Array.isArray(lines) || lines.some((line) => typeof line !== "string")) {
      throw new TypeError(`${op}: ${name} must be an array of strings, one for each sentence`);
    }
    for (const [i, line] of lines.entries()) checkLength(`${op}: line ${i + 1} of the ${name}`, line.length);
    if (lines.length === hypotheses.length) return;
    throw new Error(`${op}: the numbers of hypotheses (${hypotheses.length}) and references (${lines.length}) differ`);
  };
  const lists = (Array.isArray(references?.[0]) ? references : [references]) as string[][];
  check("hypotheses", hypotheses);
  for (const list of lists) check("references", list);
  if (hypotheses.length === 0) throw new Error(`${op}: there are no lines to score`);
  return lists;
}

function countNgrams(tokens: string[], order: number): Map<string, number> {
  const counts = new Map<string, number>();
  for (let start = 0; start + order <= tokens.length; start++) {
    const ngram = tokens.slice(start, start + order).join(" ");
    counts.set(ngram, (counts.get(ngram) ?? 0) + 1);
  }
  return counts;
}

/** How many of the hypothesis's n-grams match. Each can match as often as it occurs in any one reference. */
export function countMatches(hypothesis: string[], references: string[][], order: number): number {
  const available = references.map((reference) => countNgrams(reference, order));
  let matches = 0;
  for (const [ngram, count] of countNgrams(hypothesis, order)) {
    matches += Math.min(count, Math.max(...available.map((counts) => counts.get(ngram) ?? 0)));
  }
  return matches;
}

/** Exponential smoothing: the k-th order with no match is credited with 1/2ᵏ of one, unless not even a word matched. */
function smoothedPrecisions(matches: number[], totals: number[]): number[] {
  let credit = 1;
  return totals.map((total, i) => {
    if (total === 0 || matches[0] === 0) return 0;
    if (matches[i] === 0) credit /= 2;
    return (100 * (matches[i] || credit)) / total;
  });
}

/** `toFixed`, but an exact tie goes to the even digit as in Python: 6.25 prints as 6.2. */
export function fixed(value: number, digits: number): string {
  const isTie = (value * 2 ** (digits + 1)) % 2 === 1;
  const scale = 10 ** digits;
  return (isTie ? (2 * Math.round((value * scale) / 2)) / scale : value).toFixed(digits);
}
