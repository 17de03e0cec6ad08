import { spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import * as assert from "uvu/assert";
import { scratch, writeScratch } from "../text/helpers.js";

export const ROOT = join(import.meta.dirname, "../..");

// The scratch directory becomes a user's project, with heed installed as it is built in dist.
mkdirSync(join(scratch, "node_modules"));
symlinkSync(ROOT, join(scratch, "node_modules/heed"));
symlinkSync(join(ROOT, "node_modules/@types"), join(scratch, "node_modules/@types"));
writeScratch("package.json", '{ "type": "module" }');

export const page = (name) => readFileSync(join(ROOT, "docs", name), "utf8");

export const blocksOf = (name, language) =>
  [...page(name).matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "gms"))].map((match) => match[1]);

/** Runs a program in that project, which must succeed, and returns its standard output. */
export function run(program, ...args) {
  const { status, stdout, stderr } = spawnSync(program, args, { cwd: scratch, encoding: "utf8" });
  assert.is(status, 0, stdout + stderr);
  return stdout;
}

/** Compiles files strictly, checking heed's declarations too. */
export function compile(files, options) {
  const compilerOptions = { strict: true, module: "nodenext", target: "es2022", skipLibCheck: false, ...options };
  writeScratch("tsconfig.json", JSON.stringify({ compilerOptions, files }));
  run(join(ROOT, "node_modules/.bin/tsc"));
}
