// A model that learned from single sentences drops all but one when it is given several, and invents one when it is
// given none. This finds the sentences of a line, and says whether a corpus taught a model to do without that.
// Intl.Segmenter would cut after every abbreviation, never in lowercased text, and on Node 20 takes quadratic time.

const wordsOf = (list: string): Set<string> => new Set(list.split(/\s+/));

/** Abbreviations that lead up to something, and so end no sentence. */
const LEADING = wordsOf(`mr mrs ms messrs dr prof sgt lt col capt gov sen vs cf approx e.g i.e
  hrn dipl ing bzw bspw vgl ggf evtl inkl zzgl sog geb z.b d.h u.a mme mlle sra srta dra dott avv ул проф`);

/** Abbreviations that may also be a sentence's last word. */
const TRAILING = wordsOf(`etc inc ltd co corp bros jr sr st mt ft gen rev hon dept ave blvd rd al ph.d
  hr fr ca usw str mio mrd jh tel`);

/** Words that are abbreviations only before a number, as in "No. 5". */
const NUMBERED = wordsOf(`no nos nr vol fig figs eq pp ch sec art abs abb kap bd tab
  jan feb mar apr jun jul aug sep sept oct okt nov dec dez`);

/** German writes an ordinal with a full stop, after one of these or before a month. */
const BEFORE_ORDINAL =
  /^(?:[aiu]m|vom|zu[mr]|beim|ins|ab|bis|seit|de[mnrs]|die|das|(?:[dkms]?ein|ihr|unser|jed)(?:e[mnrs]?)?)$/i;
const MONTH = /^(?:januar|februar|märz|april|mai|ju[nl]i|august|(?:septem|okto|novem|dezem)ber)$/i;

/** Common first words that are no names. After a full stop that is in doubt, they settle it. */
const OPENERS =
  wordsOf(`The A An I He She It We You They This That These Those There Then But And In My His Her Our What
  Der Die Das Ein Eine Ich Er Sie Es Wir Dann Aber Und Le La Les Un Une Je Il Elle Nous El Los Las Una`);

/** Marks that can end a sentence, with the quotes and brackets that close after them. Chinese needs no space to follow. */
const ENDING = /[。！？｡]+[\p{Pe}\p{Pf}]*\s*|(?<![\p{STerm}…])[\p{STerm}…]+(?:[\p{Pe}\p{Pf}\p{Pi}"']|\s»(?=\s))*\s+/gu;

const ADDRESS = /^[<([]?(?:[a-z][a-z\d+]{1,15}:\/\/|www\.|mailto:|[\w.+-]{1,64}@[\w-]{1,63}\.\w)/i;

/** Farther than any abbreviation or ordinal reaches. Looking no farther keeps the time linear. */
const CONTEXT = 40;

/** Whether `mark` ends a sentence that so far is `before`. A small letter after it speaks against that, in a `cased` line. */
function ends(before: string, mark: string, after: string, cased: boolean): boolean {
  const next = /^[^\p{L}\p{N}]*([\p{L}\p{N}]+)(\.?)/u.exec(after);
  if (!next || /^[,;:]/.test(after)) return false;
  if (/^[。！？｡]/.test(mark)) return !/[」』]/.test(mark) || !/^[とっ]/.test(after);
  const [word, previous] = before.split(/[^\p{L}\p{M}\p{N}.'’]+/u).reverse();
  if (/^\p{Ll}\P{Lu}*$/u.test(next[1]) && !ADDRESS.test(after)) {
    const plain = cased ? /^\.\s/.test(mark) && /^\p{Ll}{4,}$/u.test(word) : /^[.!?]\s/.test(mark);
    if (!plain || !/^\p{L}/u.test(after)) return false;
  }
  if (!/^\.\s/.test(mark)) return true;

  const [lower, opens] = [word.toLowerCase(), OPENERS.has(next[1]) && !next[2]];
  if (LEADING.has(lower) || (NUMBERED.has(lower) && /^\d/.test(after))) return false;
  if (/^(?:\d{1,3}\.)*\d{1,3}$|^[IVX]{2,4}$/.test(word)) {
    if (previous === undefined) return false; // the number of an item in a list
    return opens || !(BEFORE_ORDINAL.test(previous) || MONTH.test(next[1]) || /^[IVX]/.test(word));
  }
  const initials = /^(?:\p{LC}{1,2}\.)*\p{LC}$/u.test(word);
  return opens || !(initials || TRAILING.has(lower));
}

/** The sentences of a line, without the space between them. */
export function splitSentences(line: string): string[] {
  const cased = /\p{Lu}/u.test(line);
  const sentences: string[] = [];
  let start = 0;
  for (const { 0: mark, index } of line.matchAll(ENDING)) {
    const end = index + mark.length;
    const before = line.slice(Math.max(start, index - CONTEXT), index);
    if (before === "" || !ends(before, mark, line.slice(end, end + CONTEXT), cased)) continue;
    sentences.push(line.slice(start, end).trim());
    start = end;
  }
  return [...sentences, line.slice(start).trim()];
}

/** Sentences as one line. */
export function joinSentences(first: string, second: string): string {
  return first === "" || /[。！？｡][\p{Pe}\p{Pf}]*$/u.test(first) ? first + second : `${first} ${second}`;
}

/** Whether there is nothing to see: only space, and characters such as U+200B. */
export function isBlank(text: string): boolean {
  return !/[^\s\p{Cc}\p{Default_Ignorable_Code_Point}]/u.test(text);
}

/** Whether there is anything to translate, beyond marks, numbers and the addresses of web pages and mailboxes. */
export function hasWords(text: string): boolean {
  return text.split(/[\s，。、]+/).some((word) => /\p{L}/u.test(word) && !ADDRESS.test(word));
}

/** What training records of its text, so that translating can give the model what it knows. */
export interface TrainedOn {
  /** A fifth of the source lines, or more, had several sentences. */
  paragraphs: boolean;
  /** One in a hundred, or more, had no words. */
  symbols: boolean;
  /** In tokens. */
  longestTarget: number;
}

/** What kinds of line the sources of a corpus are. */
export function surveyLines(sources: Iterable<string>): Pick<TrainedOn, "paragraphs" | "symbols"> {
  let [lines, paragraphs, symbols] = [0, 0, 0];
  for (const line of sources) {
    if (isBlank(line)) continue;
    lines++;
    if (splitSentences(line).length > 1) paragraphs++;
    if (!hasWords(line)) symbols++;
  }
  return { paragraphs: paragraphs > 0 && paragraphs >= lines / 5, symbols: symbols > 0 && symbols >= lines / 100 };
}
