// Compiles and runs peak.cpp, which measures the most that the processor can multiply and add, or read.
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { info } from "heed";

const BUILD = join(import.meta.dirname, "../build");

let program: string | undefined;

function compile(simd: string): string {
  mkdirSync(BUILD, { recursive: true });
  const directory = mkdtempSync(join(BUILD, "peak-"));
  process.on("exit", () => rmSync(directory, { recursive: true }));
  const set = simd === "baseline" ? [] : [simd === "avx2" ? "-mavx2" : "-mavx512f", "-mfma"];
  const [source, output] = [join(import.meta.dirname, "peak.cpp"), join(directory, "peak")];
  execFileSync("c++", ["-std=c++17", "-O3", "-ffp-contract=fast", "-pthread", ...set, source, "-o", output]);
  return output;
}

/** The peak just now, on heed's threads and instruction set: in G operations a second, or for "read" in GB/s. */
export function measurePeak(what: "float32" | "bfloat16" | "int8" | "read"): number {
  const { simd, threads } = info();
  program ??= compile(simd);
  return Number(execFileSync(program, [String(threads), what], { encoding: "utf8" }));
}
