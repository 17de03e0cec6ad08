import { cpSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { scratch, writeScratch } from "../text/helpers.js";
import "../translate/helpers.js";
import { blocksOf, compile, page, ROOT, run } from "./helpers.js";

const MAIN = join(ROOT, "dist/cli/main.js");

test("every TypeScript example compiles strictly, runs, and prints what its comments say", () => {
  const blocks = ["../README.md", "api.md", "memory.md", "formats.md"].flatMap((name) => blocksOf(name, "ts"));
  const files = blocks.map((code, i) => writeScratch(`example${i}.ts`, code));
  compile(files, { types: ["node"], skipLibCheck: true });
  const all = writeScratch("all.js", blocks.map((_, i) => `await import("./example${i}.js");`).join("\n"));
  const promised = [...blocks.join("").matchAll(/^console\.log\(.*; \/\/ (.*)$/gm)].map((match) => match[1]);
  assert.equal(run(process.execPath, all).trimEnd().split("\n"), promised);
});

test("every shell example runs", () => {
  for (const language of ["en", "de"]) cpSync(join(scratch, `train.${language}`), join(scratch, `test.${language}`));
  const script = [`heed() { "${process.execPath}" "${MAIN}" "$@"; }`, ...blocksOf("cli.md", "sh")].join("\n");
  assert.match(run("bash", "-eo", "pipefail", "-c", script), /^BLEU = .*instruction set.*\nroter Hund\nBLEU = /s);
});

test("the flags that cli.md lists are the ones that exist", () => {
  const flagsIn = (text) => [...new Set(text.match(/--[a-z][a-z-]+/g))].filter((flag) => flag !== "--help").sort();
  for (const command of ["train", "translate", "score"]) {
    const section = page("cli.md")
      .split("\n## ")
      .find((part) => part.startsWith(`heed ${command}`));
    assert.equal(flagsIn(section), flagsIn(run(process.execPath, MAIN, command, "--help")));
  }
});

test.run();
