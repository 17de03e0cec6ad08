// How a line is cut into words before it is scored. Scores compare with sacreBLEU's only if the cuts are the same.

/** What Python splits on. Unlike `\s`, it has U+001C to U+001F and U+0085, and lacks U+FEFF. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: Python counts these four separators as whitespace
const WHITESPACE = /[\p{White_Space}\x1c-\x1f]/u;

/** ASCII punctuation, less the apostrophe, comma, hyphen and full stop. */
const SYMBOL = /[!"#$%&()*+/:;<=>?@[\\\]^_`{|}~]/g;

function splitOnWhitespace(line: string): string[] {
  return line.split(WHITESPACE).filter((word) => word !== "");
}

/**
 * What sacreBLEU's `zh` takes for Chinese. It has all of U+2001 to U+2A6D, such as curly quotes and dashes, and none of
 * the ideographs beyond U+FFFF.
 */
const CHINESE =
  /[\u2001-\u2a6d\u2e80-\u2fdf\u2ff0-\u303f\u3100-\u312f\u31a0-\u31ef\u3200-\u4db5\u4e00-\u9fbb\uf900-\ufa2d\ufa30-\ufa6a\ufa70-\ufad9\ufe10-\ufe1f\ufe30-\ufe4f\uff00-\uffef]/g;

/** A full stop or comma stays attached only between digits, and a hyphen comes loose only after one. */
function splitOffPunctuation(line: string): string[] {
  const spaced = line
    .replace(SYMBOL, " $& ")
    .replace(/(\D)([.,])/g, "$1 $2 ")
    .replace(/([.,])(\D)/g, " $1 $2")
    .replace(/(\d)-/g, "$1 - ");
  return splitOnWhitespace(spaced);
}

/** The rules of NIST's mteval-v13a. Their order matters: "&amp;lt;" ends up as "<", but "&amp;quot;" is no quote. */
function split13a(line: string): string[] {
  let end = line.length;
  while (end > 0 && WHITESPACE.test(line[end - 1])) end--;
  const plain = line
    .slice(0, end)
    .replaceAll("<skipped>", "")
    .replaceAll("-\n", "")
    .replaceAll("&quot;", '"')
    .replaceAll("&amp;", "&")
    .replaceAll("&lt;", "<")
    .replaceAll("&gt;", ">");
  return splitOffPunctuation(` ${plain} `);
}

/** The ways to cut a line, under sacreBLEU's names for them. */
export const SCORE_TOKENIZERS = {
  "13a": split13a,
  zh: (line: string): string[] => splitOffPunctuation(splitOnWhitespace(line).join(" ").replace(CHINESE, " $& ")),
  char: (line: string): string[] => [...line].filter((character) => !WHITESPACE.test(character)),
  none: splitOnWhitespace,
};

/** A character of Chinese; one of another script that puts no spaces between words; or a word of any other script. */
const UNITS =
  /(\p{sc=Han})|([\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}])|\p{L}(?:(?!\p{scx=Han}|\p{scx=Hiragana}|\p{scx=Katakana})[\p{L}\p{M}]){0,99}/gu;

/** The way to cut text in the script that most of `lines` are in. */
export function tokenizerFor(lines: readonly string[]): keyof typeof SCORE_TOKENIZERS {
  let [han, unspaced, words] = [0, 0, 0];
  for (const line of lines) {
    for (const [, chinese, other] of line.matchAll(UNITS)) {
      if (chinese) han++;
      else if (other) unspaced++;
      else words++;
    }
  }
  if (han + unspaced <= words) return "13a";
  // About half of Japanese is kana, and Chinese has a few only where it quotes a name.
  return unspaced > han / 10 ? "char" : "zh";
}
