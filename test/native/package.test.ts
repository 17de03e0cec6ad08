// How the package finds its own files, when it is installed with a binary and when a bundler has moved its code.

import { spawnSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";

const ROOT = join(import.meta.dirname, "../..");
const copy = mkdtempSync(join(tmpdir(), "heed-package-"));
const BINARY = join(copy, "binaries", `${process.platform}-${process.arch}`, "heed.node");
const run = (...args) => spawnSync(process.execPath, args, { cwd: copy, encoding: "utf8", env: {} });
const load = () => run("--print", 'require("./dist/native/addon.js").addon.kernels.length > 0');

test.before(() => {
  for (const path of ["package.json", "scripts/build-addon.js", "dist"])
    cpSync(join(ROOT, path), join(copy, path), { recursive: true });
});
test.after(() => rmSync(copy, { recursive: true }));

test("an addon that is lost is an error that gives its path and says to mark heed external", () => {
  assert.match(load().stderr, /addon is not at .*heed-package-.*Release.heed\.node or .*mark heed as external/);
});

test("the tarball's binary is loaded, and the install script then compiles nothing", () => {
  cpSync(process.env.HEED_ADDON || join(ROOT, "build/Release/heed.node"), BINARY);
  assert.is(load().stdout, "true\n");
  const { status, stderr } = run("scripts/build-addon.js");
  assert.equal([status, stderr], [0, ""]);
});

test("a worker that is lost is such an error too", () => {
  rmSync(join(copy, "dist/tasks/worker.js"));
  const { stderr } = run("--eval", 'require("./dist/tasks/thread.js").Thread.start("Embedder", "model", {})');
  assert.match(stderr, /Embedder\.load: heed's worker is not at .*worker\.js\. .*mark heed as external/);
});

test("a tokenizers that does not load is an error that gives the system's reason, and can be caught", () => {
  const folder = join(copy, "node_modules/tokenizers");
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "index.js"), 'throw new Error("npm has a bug", { cause: new Error("no GLIBC_2.30") });');
  const code = 'import("./dist/pretrained/tokenizer/library.js").catch((error) => console.log(error.message))';
  const { status, stdout } = run("--eval", code);
  assert.equal([status, stdout.split("\n")[0]], [0, "cannot load the package tokenizers here: no GLIBC_2.30"]);
});

test("a binary for another system says how to compile, and the install script tries to", () => {
  writeFileSync(BINARY, "not a library");
  assert.match(load().stderr, /heed\.node does not load here: .*npm rebuild heed/s);
  assert.is.not(run("scripts/build-addon.js").status, 0);
});

test.run();
