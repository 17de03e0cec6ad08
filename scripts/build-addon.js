// Compiles the addon into build/Release/heed.node: with cmake-js where CMake is installed, and otherwise with node-gyp.
// HEED_BUILDER=cmake-js or node-gyp chooses.
import { spawnSync } from "node:child_process";
import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";

const builder = process.env.HEED_BUILDER || (spawnSync("cmake", ["--version"]).status === 0 ? "cmake-js" : "node-gyp");
const jobs = String(availableParallelism());
const options = { cwd: fileURLToPath(new URL("..", import.meta.url)), stdio: ["ignore", 2, 2] };

function build() {
  if (builder === "cmake-js") {
    const cmakeJs = createRequire(import.meta.url).resolve("cmake-js/bin/cmake-js");
    return spawnSync(process.execPath, [cmakeJs, "compile", "--parallel", jobs, "--log-level", "warn"], options);
  }
  // npm puts its own node-gyp on the path of every script that it runs.
  if (builder === "node-gyp") return spawnSync("node-gyp", ["rebuild", "--jobs", jobs, "--loglevel", "warn"], options);
  throw new Error(`HEED_BUILDER is "${builder}", but must be cmake-js or node-gyp`);
}

const { status, error } = build();
if (status !== 0) {
  console.error(`heed: ${builder} could not build the addon${error ? ` (${error.message})` : ""}.`);
  console.error("It needs make and a C++17 compiler (GCC 11 or Clang 14, or newer), and either CMake or Python 3.");
  process.exit(1);
}
