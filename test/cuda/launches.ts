// The simulator's log of launches, with each kernel named from the addon's symbols.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { synchronize } from "../../src/index.js";
import { writeScratch } from "../text/helpers.js";

const log = writeScratch("launches", "");
process.env.HEED_SIMULATE_LAUNCHES = log;

/** "softmax<BFloat16>" for `void heed::cuda::(anonymous namespace)::softmax_kernel<heed::BFloat16>(heed::Softmax)`. */
function shortName(symbol) {
  const plain = symbol
    .replace(/\(anonymous namespace\)::|\w+::/g, "")
    .replaceAll("(Major)0", "K")
    .replaceAll("(Major)1", "MN");
  const found = /^(?:void )?(\w+)_kernel(<[^(]*>)?\([^{[]*\)$/.exec(plain);
  return found && found[1] + (found[2] ?? "");
}

const names = new Map();

/** Every kernel in the simulated addon, by its address. */
export function kernelNames() {
  if (names.size > 0) return names;
  const symbols = execFileSync("nm", ["-C", process.env.HEED_ADDON], { encoding: "utf8", maxBuffer: 2 ** 28 });
  for (const [, at, symbol] of symbols.matchAll(/^(\w+) [tTW] (.*_kernel.*)$/gm)) {
    const name = shortName(symbol);
    if (name) names.set(Number.parseInt(at, 16), name);
  }
  return names;
}

/** A kernel's name without its template's arguments. */
export const familyOf = (kernel) => kernel.replace(/<.*/, "");

/** The families that native/cuda defines, in the files whose names pass `filter`. */
export function definedFamilies(filter = (_name) => true) {
  const folder = join(import.meta.dirname, "../../native/cuda");
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((name) => /\.cuh?$/.test(name));
  const sources = files.filter(filter).map((name) => readFileSync(join(folder, name), "utf8"));
  return new Set(sources.join().match(/\w+(?=_kernel\()/g));
}

/** What `fn` launched, in order: each `kernel`, its `blocks` and `threads`, and the bytes `read` and `written` in packs. */
export function launchesOf(fn) {
  synchronize();
  truncateSync(log);
  fn();
  synchronize();
  const lines = readFileSync(log, "utf8").split("\n").filter(Boolean);
  return lines.map((line) => JSON.parse(line)).map((each) => ({ ...each, kernel: kernelNames().get(each.address) }));
}

export function kernelsOf(fn) {
  return launchesOf(fn).map(({ kernel }) => kernel);
}
