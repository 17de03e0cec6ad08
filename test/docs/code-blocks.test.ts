import { cpSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { scratch, writeScratch } from "../text/helpers.js";
import "../train/helpers.js";
import { blocksOf, compile, page, ROOT, run } from "./helpers.js";

const MAIN = join(ROOT, "dist/cli/main.js");
const GUIDES = ["training.md", "pytorch.md", "plots.md", "models.md"];
/** A program that needs a model from the hub, a GPU or several ranks. */
const NOT_RUN = /from "heed\/(tasks|pretrained|distributed)"|device: "cuda"/;

test("every TypeScript example compiles strictly, and those that can run here print what their comments say", () => {
  const pages = ["../README.md", ...readdirSync(join(ROOT, "docs")).filter((name) => name.endsWith(".md"))];
  const examples = pages.flatMap((name) => blocksOf(name, "ts"));
  const files = examples.map((code, i) => writeScratch(`example${i}.ts`, code));
  compile(files, { types: ["node"], skipLibCheck: true });
  const blocks = examples.map((code) => (NOT_RUN.test(code) ? "" : code));
  const all = writeScratch("all.js", blocks.map((code, i) => code && `await import("./example${i}.js");`).join("\n"));
  const promised = [...blocks.join("").matchAll(/^console\.log\(.*; \/\/ (.*)$/gm)].map((match) => match[1]);
  assert.equal(run(process.execPath, all).trimEnd().split("\n"), promised);
});

/** Runs a page's shell examples in order, in a directory of their own that holds {train,valid,test}.{en,de}. */
function runShell(name) {
  for (const part of ["train", "valid", "test"])
    for (const language of ["en", "de"])
      cpSync(join(scratch, `train.${language}`), join(scratch, name, `${part}.${language}`));
  const script = [`cd ${name}`, `heed() { "${process.execPath}" "${MAIN}" "$@"; }`, ...blocksOf(name, "sh")];
  return run("bash", "-eo", "pipefail", "-c", script.join("\n"));
}

test("the shell examples of cli.md run", () => {
  assert.match(runShell("cli.md"), /^BLEU = .*instruction set.*\nBLEU = /s);
});

for (const name of GUIDES) test(`the shell examples of ${name} run`, () => void runShell(name));

test("the flags that the docs list are the ones that exist", () => {
  const flagsIn = (text) => [...new Set(text.match(/--[a-z][a-z-]+/g))].filter((flag) => flag !== "--help").sort();
  for (const [command, name, heading] of [
    ["train", "training.md", "Flags"],
    ...["translate", "generate", "embed", "classify", "score"].map((name) => [name, "cli.md", `heed ${name}`]),
    ...["attention", "positions", "training"].map((kind) => [`plot ${kind}`, "plots.md", `heed plot ${kind}`]),
  ]) {
    const section = page(name)
      .split("\n## ")
      .find((part) => part.startsWith(heading));
    assert.equal(flagsIn(section), flagsIn(run(process.execPath, MAIN, ...command.split(" "), "--help")));
  }
});

test.run();
