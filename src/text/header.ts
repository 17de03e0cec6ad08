// Whether the first row of a table names its columns.

/** The names that say which of two columns is which. */
export const ROLES = {
  pairs: [
    /^(source|src|input|original|prompt|question|instruction)s?$/,
    /^(target|tgt|trg|output|translation|translated|reference|answer|response|completion)s?$/,
  ],
  labelled: [
    /^(text|sentence|review|comment|message|content|tweet|document|body|utterance|input)s?$/,
    /^(label|class|category|sentiment|polarity|intent|topic|tag|target|rating|emotion)s?$/,
  ],
};

const OTHER_WORDS = /^((word|phrase|segment|column|col|lang|language|article|side)s?|summary|\d+|[abxy])$/;

/** Most three-letter codes are also words. */
const CODE = /^([a-z]{2}|eng|deu|ger|fra|fre|spa|ita|por|rus|zho|cmn|jpn|kor|nld|ara|hin|tur|pol|ces|ukr)$/;

let names: Map<string, string> | undefined;

/** The code of each language by its name, in itself and in some widely used ones. */
function languageNames(): Map<string, string> {
  const namer = (locale: string): Intl.DisplayNames =>
    new Intl.DisplayNames([locale, "en"], { type: "language", fallback: "none" });
  const common = ["en", "de", "fr", "es", "it", "pt", "nl", "ru", "zh", "ja"].map(namer);
  const letters = [..."abcdefghijklmnopqrstuvwxyz"];
  const codes = letters
    .flatMap((first) => letters.map((second) => first + second))
    .filter((code) => common[0].of(code));
  const entries = codes.flatMap((code) => [namer(code), ...common].map((each) => [each.of(code)?.toLowerCase(), code]));
  return new Map([...entries, ...codes.map((code) => [code, code])] as [string, string][]);
}

function languageOf(word: string): string | undefined {
  names ??= languageNames();
  return names.get(CODE.test(word) ? new Intl.Locale(word).language : word);
}

/** "sourceText (en-US)" gives source and text. */
function wordsOf(cell: string): string[] {
  if (cell.length > 60) return [cell];
  const plain = cell.replace(/\(.*\)|(?<=\b[a-z]{2,3})[-_]([A-Z]{2}|[A-Z][a-z]{3})\b/g, "");
  return plain
    .replace(/(?<=[a-z])(?=[A-Z\d])/g, " ")
    .toLowerCase()
    .split(/[\s_/#:-]+/)
    .filter(Boolean);
}

/** Whether two cells are made of the words for columns and languages. "English" and "Englisch" are a translation. */
export function isHeader(cells: readonly string[]): boolean {
  const known = [...ROLES.pairs, ...ROLES.labelled, OTHER_WORDS];
  const meanings = cells.map((cell) => {
    const words = wordsOf(cell);
    if (words.length > 4 || !words.some((word) => /\p{L}{2}/u.test(word))) return undefined;
    // "It" and "Es" are words, and "it" and "ES" are codes.
    if (/^[A-Z][a-z]$/.test(cell.trim())) return undefined;
    const each = words.map((word) => (known.some((pattern) => pattern.test(word)) ? word : languageOf(word)));
    return each.includes(undefined) ? undefined : each.join();
  });
  return !meanings.includes(undefined) && meanings[0] !== meanings[1];
}

/** The two columns whose names give them the two roles, if just one has each. */
export function columnsByRole(cells: readonly string[], roles: readonly RegExp[]): number[] | undefined {
  const words = cells.map((cell) =>
    wordsOf(cell)
      .filter((word, i) => i === 0 || !/^(text|sentence)$/.test(word))
      .join(),
  );
  const found = roles.map((role) => [...words.keys()].filter((i) => role.test(words[i])));
  return found.every(({ length }) => length === 1) ? found.flat() : undefined;
}
