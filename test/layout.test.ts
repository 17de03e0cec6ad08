// The shape of the tree: which way imports run, and what the package shows of itself.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";

const ROOT = join(import.meta.dirname, "..");
const read = (path) => readFileSync(join(ROOT, path), "utf8");
const filesIn = (folder) => readdirSync(join(ROOT, folder), { recursive: true }).filter((name) => name.includes("."));

/** The folders of `root`, in the order of the table in the docs. */
function orderOf(root) {
  const cells = read("docs/architecture.md").match(new RegExp(`^\\| \`${root}/[^|]*`, "gm"));
  return cells.flatMap((cell) => [...cell.matchAll(/(\w+)\/`/g)].map((match) => match[1]));
}

for (const [root, pattern, locate] of [
  ["src", /(?:from |import[ (])"(\.[^"]*)"/g, (file, path) => join(dirname(file), path)],
  ["native", /#include "([^"]*)"/g, (_, path) => path],
]) {
  test(`each folder of ${root}/ imports only from those above it in the architecture's table`, () => {
    const order = orderOf(root);
    const place = (path) => order.indexOf(path.split("/")[0]);
    const files = filesIn(root).filter((file) => file.includes("/"));
    assert.equal([...new Set(files.map((file) => file.split("/")[0]))].sort(), order.toSorted());
    const upward = files.flatMap((file) =>
      [...read(`${root}/${file}`).matchAll(pattern)]
        .map(([, path]) => locate(file, path))
        .filter((path) => place(path) < 0 || place(path) > place(file))
        .map((path) => `${file} imports ${path}`),
    );
    assert.equal(upward, []);
  });
}

test("no two files of src/ import each other, directly or by way of others", () => {
  const importsOf = (file) =>
    [...read(`src/${file}`).matchAll(/(?:from |import )"(\.[^"]*)\.js"/g)].map(([, path]) =>
      join(dirname(file), `${path}.ts`),
    );
  const [done, cycles] = [new Set(), []];
  const visit = (file, path) => {
    if (path.includes(file)) cycles.push([...path.slice(path.indexOf(file)), file].join(" → "));
    else if (!done.has(file)) for (const next of new Set(importsOf(file))) visit(next, [...path, file]);
    done.add(file);
  };
  for (const file of filesIn("src")) visit(file, []);
  assert.equal(cycles, []);
});

/** What a source file exports, as [name, the file that declares it]. */
function exportsOf(file) {
  const text = read(file);
  const own = [...text.matchAll(/^export (?:abstract |async )?(?:function\*?|const|class|interface|type) (\w+)/gm)];
  const passed = [...text.matchAll(/^export (?:type )?(\*|\{[^}]*\}) from "([^"]*)\.js"/gm)].flatMap(
    ([, list, from]) => {
      const all = exportsOf(relative(ROOT, resolve(ROOT, dirname(file), `${from}.ts`)));
      return all.filter(([name]) => list === "*" || list.match(/\w+/g).includes(name));
    },
  );
  return [...own.map(([, name]) => [name, file]), ...passed];
}

const PUBLIC = Object.values(JSON.parse(read("package.json")).exports)
  .filter((path) => path.endsWith(".js"))
  .flatMap((path) => exportsOf(path.replace("./dist", "src").replace(".js", ".ts")));

test("every public name has a doc comment, and none is marked internal", () => {
  assert.ok(PUBLIC.length > 200);
  const lacking = PUBLIC.filter(([name, file]) => {
    const comment = new RegExp(`/\\*\\*((?:(?!\\*/).)*)\\*/\\nexport [\\w *]+? ${name}\\b`, "s").exec(read(file));
    return !comment || comment[1].includes("@internal");
  });
  assert.equal(
    lacking.map(([name, file]) => `${file} ${name}`),
    [],
  );
});

test("every public function and class is named in the docs", () => {
  const pages = filesIn("docs").filter((name) => name.endsWith(".md"));
  const words = new Set(pages.flatMap((name) => read(`docs/${name}`).match(/\w+/g)));
  const isValue = ([name, file]) => !new RegExp(`^export (interface|type) ${name}\\b`, "m").test(read(file));
  assert.equal(
    PUBLIC.filter(isValue)
      .map(([name]) => name)
      .filter((name) => !words.has(name)),
    [],
  );
});

test.run();
