// What the docs point at must exist: links, headings, files, scripts and names.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";

const ROOT = join(import.meta.dirname, "../..");
const read = (path) => readFileSync(join(ROOT, path), "utf8");
const filesIn = (folder) => readdirSync(join(ROOT, folder), { recursive: true }).map((name) => `${folder}/${name}`);
/** A page without its code blocks, and without the first column of a table of PyTorch's names. */
const prose = (page) =>
  read(page)
    .replace(/^```.*?^```/gms, "")
    .replace(/^\| PyTorch .*?\n\n/gms, (table) => table.replace(/^\|[^|]*/gm, ""));

const PAGES = [
  "README.md",
  "CONTRIBUTING.md",
  "CHANGELOG.md",
  ...filesIn("docs").filter((path) => path.endsWith(".md")),
];
const FOLDERS = ["src", "native", "bench", "examples", "scripts", "test", ".ci"];
const FILES = FOLDERS.flatMap(filesIn);

/** Puts each match of `pattern`, in each page, to `isWrong`. */
function assertNoneWrong(pattern, isWrong) {
  const found = PAGES.flatMap((page) => [...prose(page).matchAll(pattern)].map((match) => ({ page, match })));
  assert.ok(found.length > 0);
  const wrong = found.filter(({ page, match }) => isWrong(match, page));
  assert.equal(
    wrong.map(({ page, match }) => `${page}: ${match[0]}`),
    [],
  );
}

const anchorsOf = (page) =>
  [...prose(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, "")
      .replaceAll(" ", "-"),
  );

test("every link leads to a file, and to a heading if it names one", () => {
  assertNoneWrong(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g, ([, path, anchor], page) => {
    const target = path ? join(dirname(page), path) : page;
    return !existsSync(join(ROOT, target)) || (anchor && !anchorsOf(target).includes(anchor));
  });
});

test("the README's table leads to every page", () => {
  const table = read("README.md").split("\n## Docs\n")[1];
  assert.equal(
    PAGES.filter((page) => !table.includes(`(${page})`)),
    ["README.md"],
  );
});

test("a name that links to a source file is declared there", () => {
  assertNoneWrong(/\[`(#?\w+)`\]\(([^)]*\.ts)\)/g, ([, name, path], page) => {
    const declaration = new RegExp(
      `(class|function|const|interface|type|readonly) ${name}\\b|^  ${name}: |^  (protected )?${name}\\(.*\\{$`,
      "m",
    );
    return !declaration.test(read(join(dirname(page), path)));
  });
});

test("every source file, folder and npm script that is named exists", () => {
  assertNoneWrong(
    /`([\w./-]+\.(?:ts|cpp|h|cuh?))`/g,
    ([, path]) => !FILES.some((file) => `/${file}`.endsWith(`/${path}`)),
  );
  assertNoneWrong(
    new RegExp(`\`((?:${FOLDERS.join("|")})/[\\w./-]*)\``, "g"),
    ([, path]) => !existsSync(join(ROOT, path)),
  );
  const { scripts } = JSON.parse(read("package.json"));
  assertNoneWrong(/`npm run ([\w:]+)/g, ([, name]) => !scripts[name]);
});

test("every function, class, option and variable that is named occurs in the code", () => {
  const sources = FILES.filter((path) => /\.(ts|js|py|cpp|h|cuh?)$|^\.ci/.test(path) && !/\.test\.ts$/.test(path));
  const words = new Set([...sources, "CMakeLists.txt"].flatMap((path) => read(path).match(/\w+/g) ?? []));
  // Plain words may be anything. These are calls, and names with an inner capital, or in capitals with an underscore.
  const names = /\b(?:\w+(?=\()|[A-Za-z]*[a-z][A-Z]\w*|[A-Z]+_[A-Z_]+)\b/g;
  // A signature may call its positional and rest arguments what it likes.
  const placeholders = /\.\.\.\w+|(?<=\(|, )\w+(?=[^{}]*[{)])/g;
  assertNoneWrong(/`([^`\n]+)`/g, ([, code]) =>
    code
      .replace(placeholders, "")
      .match(names)
      ?.some((name) => !words.has(name)),
  );
});

test.run();
