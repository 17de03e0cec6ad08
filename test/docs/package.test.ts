import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { writeScratch } from "../text/helpers.js";
import { blocksOf, compile, ROOT, run } from "./helpers.js";

const subpaths = Object.keys(JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8")).exports)
  .filter((path) => path !== "./package.json")
  .map((path) => `heed${path.slice(1)}`);

test("the first example and every subpath type-check with no other types installed, and misuse does not", () => {
  const misuse = `
    import { noGrad, ones, scope } from "heed";
    ${subpaths.map((path, i) => `export * as part${i} from "${path}";`).join("\n")}
    export const value: number = scope(() => ones([1]).add(1).item());
    export const first: number = ones([1]).toArray()[0];
    // @ts-expect-error
    scope(async () => 1);
    // @ts-expect-error
    noGrad(async () => {});
    // @ts-expect-error
    ones([1], { dtype: "float" });
    // @ts-expect-error
    ones([1]).store;`;
  const files = [writeScratch("first.ts", blocksOf("api.md", "ts")[0]), writeScratch("misuse.ts", misuse)];
  compile(files, { types: [], noEmit: true });
});

test("the first example learns its two targets", () => {
  const code = `import { manualSeed } from "heed"; manualSeed(1);
    ${blocksOf("api.md", "ts")[0]}
    console.log(layer.forward(x).argmax(1).data().join());`;
  assert.is(run(process.execPath, writeScratch("first.js", code)), "0,2\n");
});

test("importing heed loads no command line, no translator and no other package", () => {
  writeScratch(
    "hooks.js",
    `import { appendFileSync } from "node:fs";
    export function load(url, context, next) {
      appendFileSync("loaded.txt", url + "\\n");
      return next(url, context);
    }`,
  );
  const code = `import { register } from "node:module";
    import { readFileSync } from "node:fs";
    register("./hooks.js", import.meta.url);
    await import("heed");
    console.log(readFileSync("loaded.txt", "utf8"));`;
  const files = run(process.execPath, writeScratch("import.js", code)).match(/^file:.*/gm);
  const places = new Set(files.map((url) => /.*\/dist\/([^/]+)/.exec(url)?.[1] ?? url));
  assert.equal([...places].sort(), ["autograd", "capture", "checks", "index.js", "native", "ops", "tensor"]);
});

test.run();
