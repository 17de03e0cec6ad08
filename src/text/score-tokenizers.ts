// How a line is cut into words before it is scored. Scores compare with sacreBLEU's only if the cuts are the same.

/** What Python splits on. Unlike `\s`, it has U+001C to U+001F and U+0085, and lacks U+FEFF. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: Python counts these four separators as whitespace
const WHITESPACE = /[\p{White_Space}\x1c-\x1f]/u;

/** ASCII punctuation, less the apostrophe, comma, hyphen and full stop. */
const SYMBOL = /[!"#$%&()*+/:;<=>?@[\\\]^_`{|}~]/g;

function splitOnWhitespace(line: string): string[] {
  return line.split(WHITESPACE).filter((word) => word !== "");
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
  // A full stop or comma stays attached only between digits, and a hyphen comes loose only after one.
  const spaced = ` ${plain} `
    .replace(SYMBOL, " $& ")
    .replace(/(\D)([.,])/g, "$1 $2 ")
    .replace(/([.,])(\D)/g, " $1 $2")
    .replace(/(\d)-/g, "$1 - ");
  return splitOnWhitespace(spaced);
}

/** The ways to cut a line, under sacreBLEU's names for them. */
export const SCORE_TOKENIZERS = {
  "13a": split13a,
  char: (line: string): string[] => [...line].filter((character) => !WHITESPACE.test(character)),
  none: splitOnWhitespace,
};
