// `npm test [-- pattern …]`: runs each test file in a process of its own, and ends with "N passed, N failed".
// A file named *.simd.test.ts runs once under each instruction set that this machine has, and one named
// *.cuda.test.ts only if it has a GPU. With --simulator, those run on each simulated card instead, beside *.simulator.test.ts.
// With --mpi, the files named *.mpi.test.ts run instead, one at a time, since each starts several ranks.
import { spawn } from "node:child_process";
import { readdirSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join, relative } from "node:path";
import { parseArgs, stripVTControlCharacters } from "node:util";
import { gpuProblem } from "../src/native/devices.js";
import { info } from "../src/native/runtime.js";

const { values, positionals: patterns } = parseArgs({
  options: { simulator: { type: "boolean" }, mpi: { type: "boolean" } },
  allowPositionals: true,
});
const files = readdirSync(import.meta.dirname, { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(".test.ts") && (patterns.length === 0 || patterns.some((p) => name.includes(p))))
  .map((name) => join(import.meta.dirname, name))
  .sort();
const sets = process.env.HEED_SIMD ? [process.env.HEED_SIMD] : info().availableSimd;
const simulated = (card) => ({
  HEED_SIMULATE: card,
  HEED_ADDON: join(import.meta.dirname, "../build/simulator/heed.node"),
  LD_LIBRARY_PATH: join(import.meta.dirname, "../build/simulator/nccl"),
});

/** The environment of each run of a file. */
function runsOf(file) {
  const kind = /\.(\w+)\.test\.ts$/.exec(file)?.[1];
  if ((kind === "mpi") !== Boolean(values.mpi)) return [];
  if (values.simulator) return { cuda: ["sm_80", "sm_90a"], simulator: ["sm_90a"] }[kind]?.map(simulated) ?? [];
  if (kind === "simulator" || (kind === "cuda" && gpuProblem())) return [];
  return (kind === "simd" ? sets : [sets[0]]).map((simd) => ({ HEED_SIMD: simd }));
}

const jobs = files.flatMap((file) => runsOf(file).map((env) => ({ file, env })));

function run({ file, env }) {
  // A mistyped folder would otherwise be looked for on the Hugging Face hub.
  const child = spawn(process.execPath, ["--import", "tsx", file], {
    env: { ...process.env, HF_HUB_OFFLINE: "1", ...env },
  });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", (text) => (output += text));
  child.stdin.end();
  return new Promise((resolve) =>
    child.on("close", (code) => resolve({ code, output: stripVTControlCharacters(output) })),
  );
}

const totals = { passed: 0, failed: 0 };

async function work() {
  for (let job = jobs.shift(); job; job = jobs.shift()) {
    const started = performance.now();
    const { code, output } = await run(job);
    const count = (label) => Number(new RegExp(`^ +${label}: +(\\d+)`, "m").exec(output)?.[1] ?? 0);
    const passed = count("Passed");
    // A file that crashes, skips a test or runs none has failed, whatever uvu's exit status.
    const failed = count("Total") - passed + count("Skipped") || Number(code !== 0 || passed === 0);
    totals.passed += passed;
    totals.failed += failed;
    const seconds = ((performance.now() - started) / 1000).toFixed(1);
    console.log(
      `${failed ? "FAIL" : "ok  "} ${relative(".", job.file)} (${Object.values(job.env)[0]}): ${passed} in ${seconds} s`,
    );
    if (failed) console.log(output);
  }
}

await Promise.all(Array.from({ length: values.mpi ? 1 : availableParallelism() }, work));
console.log(`\n${totals.passed} passed, ${totals.failed} failed`);
process.exitCode = totals.failed > 0 || totals.passed === 0 ? 1 : 0;
