// Compiles the addon into build/Release/heed.node: with cmake-js where CMake 3.20 is installed, or else node-gyp.
// It does nothing if the package has a binary that loads here, unless a variable below asks for a builder, CUDA or MPI.
// HEED_BUILDER=cmake-js or node-gyp chooses. CUDA is built if nvcc and a driver are found; HEED_CUDA=1 or 0 decides.
// HEED_CUDA_ARCHITECTURES limits it to some cards: 80,90 for example, or native for those in this machine.
// With CMake, MPI support is built if MPI is found; HEED_MPI=1 or 0 decides.
// Arguments are CMake definitions, such as HEED_WERROR=ON.
import { spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { availableParallelism, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const require = createRequire(import.meta.url);
const runs = (command, ...args) => spawnSync(command, args).status === 0;
const { HEED_BUILDER, HEED_CUDA, HEED_CUDA_ARCHITECTURES, HEED_MPI, CUDACXX = "nvcc" } = process.env;
const binary = fileURLToPath(new URL(`../binaries/${process.platform}-${process.arch}/heed.node`, import.meta.url));
const asked = HEED_BUILDER || [HEED_CUDA, HEED_MPI].some((value) => value && value !== "0");
if (!asked && existsSync(binary) && runs(process.execPath, "-e", "require(process.argv[1])", binary)) process.exit(0);
if (process.platform === "win32") {
  console.error("heed: MSVC cannot compile the addon. On Windows, install the tarball that has binaries, or use WSL.");
  process.exit(1);
}

function hasCmake() {
  const { stdout } = spawnSync("cmake", ["--version"], { encoding: "utf8" });
  const [, major, minor] = /(\d+)\.(\d+)/.exec(stdout ?? "") ?? [];
  return major > 3 || (major === "3" && minor >= 20);
}

const builder = HEED_BUILDER || (hasCmake() ? "cmake-js" : "node-gyp");
const hasGpu = () => builder === "cmake-js" && runs(CUDACXX, "--version") && runs("nvidia-smi", "-L");
const mpi = HEED_MPI ? (HEED_MPI === "0" ? "OFF" : "ON") : "AUTO";
const jobs = String(availableParallelism());
const options = { cwd: fileURLToPath(new URL("..", import.meta.url)), stdio: ["ignore", 2, 2] };

/** The compute capabilities to build for, as CMakeLists.txt takes them. */
function architectures() {
  if (!HEED_CUDA_ARCHITECTURES) return "ALL";
  const native = HEED_CUDA_ARCHITECTURES === "native";
  const query = () =>
    spawnSync("nvidia-smi", ["--query-gpu=compute_cap", "--format=csv,noheader"], { encoding: "utf8" });
  const list = native
    ? (query().stdout ?? "").trim().replaceAll(".", "").replaceAll("\n", ",")
    : HEED_CUDA_ARCHITECTURES;
  if (/^\d+(,\d+)*$/.test(list)) return list;
  const why = native ? "nvidia-smi names no card" : "it must be native, or a list such as 80,90";
  console.error(`heed: HEED_CUDA_ARCHITECTURES is "${HEED_CUDA_ARCHITECTURES}", but ${why}.`);
  process.exit(1);
}

/** node-gyp would download Node's headers. Those beside Node will do, and otherwise Node-API's alone are enough. */
function nodeGyp() {
  // npm puts its own node-gyp on the path of every script that it runs.
  const rebuild = (nodedir) =>
    spawnSync("node-gyp", ["rebuild", "--nodedir", nodedir, "--jobs", jobs, "--loglevel", "warn"], options);
  const prefix = join(process.execPath, "../..");
  if (existsSync(join(prefix, "include/node/common.gypi"))) return rebuild(prefix);
  const nodedir = mkdtempSync(join(tmpdir(), "heed-headers-"));
  try {
    const headers = join(nodedir, "include/node");
    cpSync(require("node-api-headers").include_dir, headers, { recursive: true });
    const common = { target_defaults: { configurations: { Release: {} }, ldflags: ["-pthread"] } };
    writeFileSync(join(headers, "common.gypi"), JSON.stringify(common));
    writeFileSync(join(headers, "config.gypi"), JSON.stringify(process.config));
    return rebuild(nodedir);
  } finally {
    rmSync(nodedir, { recursive: true });
  }
}

function build(cuda) {
  if (cuda && (builder !== "cmake-js" || !runs(CUDACXX, "--version"))) {
    return { error: new Error("HEED_CUDA asks for CUDA, which needs both CMake 3.20 and nvcc on the path") };
  }
  if (mpi === "ON" && builder !== "cmake-js") {
    return { error: new Error("HEED_MPI asks for MPI, which needs CMake 3.20 on the path") };
  }
  if (builder === "cmake-js") {
    const script = require.resolve("cmake-js/bin/cmake-js");
    const cmakeJs = (...args) => spawnSync(process.execPath, [script, ...args, "--log-level", "warn"], options);
    // `compile` alone would ignore a definition that has changed.
    const definitions = [
      `HEED_CUDA=${cuda ? "ON" : "OFF"}`,
      `HEED_CUDA_ARCHITECTURES=${cuda ? architectures() : "ALL"}`,
      `HEED_MPI=${mpi}`,
      ...process.argv.slice(2),
    ];
    const configured = cmakeJs("configure", ...definitions.map((text) => `--CD${text}`));
    return configured.status === 0 ? cmakeJs("build", "--parallel", jobs) : configured;
  }
  if (builder === "node-gyp") return nodeGyp();
  throw new Error(`HEED_BUILDER is "${builder}", but must be cmake-js or node-gyp`);
}

const cuda = HEED_CUDA ? HEED_CUDA !== "0" : hasGpu();
let { status, error } = build(cuda);
if (status !== 0 && cuda && !HEED_CUDA) {
  console.error("heed: the CUDA kernels did not build (they need CUDA 12.5 or newer). Building for the CPU alone.");
  ({ status, error } = build(false));
}
if (status !== 0) {
  console.error(`heed: ${builder} could not build the addon${error ? ` (${error.message})` : ""}.`);
  console.error("It needs make and GCC 9 or Clang 14 or newer, and either CMake 3.20 or Python 3.");
  process.exit(1);
}
