// `npm run pack:binaries -- DIR [--platforms A,B | none] [--no-cuda]`, on x86-64 Linux: builds the addon for each
// platform into DIR/binaries, and writes a tarball of heed with every addon that is there. See docs/installing.md.
import { execFile, execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { availableParallelism, tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs, promisify } from "node:util";

const GLIBC = 28;
/** Each platform as Node names it, and as Zig does. Linux x64 is left to GCC, which nvcc needs. */
const TARGETS = {
  "linux-x64": undefined,
  "linux-arm64": `aarch64-linux-gnu.2.${GLIBC}`,
  "darwin-arm64": "aarch64-macos.11.0",
  "darwin-x64": "x86_64-macos.11.0",
  "win32-x64": "x86_64-windows-gnu",
};

const { ZIG = "zig", CXX = "x86_64-conda-linux-gnu-g++", INIT_CWD = "." } = process.env;
const { values, positionals } = parseArgs({
  options: { platforms: { type: "string", default: Object.keys(TARGETS).join() }, "no-cuda": { type: "boolean" } },
  allowPositionals: true,
});
const platforms = values.platforms === "none" ? [] : values.platforms.split(",");
if (positionals.length !== 1 || !platforms.every((name) => name in TARGETS)) {
  console.error(`usage: npm run pack:binaries -- DIR [--platforms ${Object.keys(TARGETS)} | none] [--no-cuda]`);
  process.exit(2);
}
const out = resolve(INIT_CWD, positionals[0]);
process.chdir(fileURLToPath(new URL("..", import.meta.url)));

const require = createRequire(import.meta.url);
const napi = require("node-api-headers");
const includes = [napi.include_dir, dirname(require.resolve("node-addon-api"))];
const run = (command, ...args) =>
  execFileSync(command, args, { encoding: "utf8", stdio: ["ignore", "pipe", 2], maxBuffer: Infinity });
const sourcesIn = (folder) =>
  readdirSync(folder).flatMap((name) => (name.endsWith(".cpp") ? [`${folder}/${name}`] : []));

/** CMake's own build, with the C++ library inside it. */
function buildWithGcc(addon, scratch) {
  const definitions = {
    HEED_CUDA: values["no-cuda"] ? "OFF" : "ON",
    HEED_MPI: "OFF",
    CMAKE_BUILD_TYPE: "Release",
    CMAKE_CXX_COMPILER: CXX,
    CMAKE_CUDA_HOST_COMPILER: CXX,
    CMAKE_CXX_FLAGS: "-DNAPI_VERSION=9",
    CMAKE_JS_INC: includes.join(";"),
    CMAKE_SHARED_LINKER_FLAGS: "-s -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL,-Bsymbolic",
  };
  const flags = Object.entries(definitions).map(([name, value]) => `-D${name}=${value}`);
  run("cmake", "-B", scratch, "--no-warn-unused-cli", ...flags);
  run("cmake", "--build", scratch, "--parallel", String(availableParallelism()));
  const built = join(scratch, "heed.node");
  // conda-forge's GCC would have the addon look for libraries in the compiler's own folder.
  writeFileSync(join(scratch, "rpath.cmake"), `file(RPATH_REMOVE FILE "${built}")`);
  run("cmake", "-P", join(scratch, "rpath.cmake"));
  const needed = Math.max(...[...run("objdump", "-p", built).matchAll(/GLIBC_2\.(\d+)/g)].map(([, minor]) => minor));
  if (needed > GLIBC) throw new Error(`${CXX} made an addon that needs glibc 2.${needed}, and 2.${GLIBC} must do`);
  cpSync(built, addon);
}

/** What the linker needs to leave Node-API's functions to Node. */
function linkFlags(platform, scratch) {
  if (platform.startsWith("linux")) return ["-Wl,-z,nodelete"];
  if (platform.startsWith("darwin")) return ["-Wl,-undefined,dynamic_lookup,-install_name,heed.node"];
  const library = join(scratch, "node.lib");
  run(ZIG, "dlltool", "-m", "i386:x86-64", "-d", napi.def_paths.node_api_def, "-l", library);
  return [library];
}

/** The build that binding.gyp describes, with its flags. */
async function buildWithZig(addon, scratch, platform) {
  const { variables, targets } = JSON.parse(readFileSync("binding.gyp", "utf8").replace(/^\s*#.*/gm, ""));
  const zig = ["c++", "-target", TARGETS[platform], "-O3", "-g0", "-s", "-fPIC"];
  const compile = [...zig, ...variables.flags, "-DNDEBUG", "-Inative", "-c"];
  if (platform.startsWith("win32")) compile.push("-D_USE_MATH_DEFINES");
  const host = [
    ...targets[0].defines.map((text) => `-D${text.replace("node-gyp", "zig")}`),
    ...includes.flatMap((folder) => ["-isystem", folder]),
  ];
  // Zig takes -mtune as leave to use all of that processor's instructions.
  const flagsOf = (set) => (variables[`${set}_flags`] ?? []).filter((flag) => !flag.startsWith("-mtune"));
  const units = [
    ...["native/addon", "native/core", "native/cpu"].flatMap(sourcesIn).map((file) => [file, ...host]),
    ...targets[0].sources.slice(1).map((file) => [file, ...host]),
    ...["baseline", ...(platform.endsWith("x64") ? ["avx2", "avx512"] : [])].flatMap((set) =>
      sourcesIn("native/cpu/kernels").map((file) => [file, `-DHEED_ISA=${set}`, ...flagsOf(set)]),
    ),
  ];
  const objects = units.map((_, i) => join(scratch, `${i}.o`));
  const waiting = units.entries();
  const work = async () => {
    for (const [i, unit] of waiting) await promisify(execFile)(ZIG, [...compile, ...unit, "-o", objects[i]]);
  };
  await Promise.all(Array.from({ length: availableParallelism() }, work));
  const built = join(scratch, "heed.node");
  run(ZIG, ...zig, "-shared", ...objects, ...linkFlags(platform, scratch), "-o", built);
  cpSync(built, addon);
}

/** `npm pack`'s tarball, with the binaries added. */
function pack(scratch) {
  rmSync("dist", { recursive: true, force: true }); // tsc would leave what came from sources that are gone
  const name = run("npm", "pack", "--silent", "--pack-destination", scratch).trim();
  run("tar", "-xzf", join(scratch, name), "-C", scratch);
  cpSync(join(out, "binaries"), join(scratch, "package/binaries"), { recursive: true });
  run("tar", "-czf", join(out, name), "--owner=0", "--group=0", "-C", scratch, "package");
  console.error(`It has the addon for ${readdirSync(join(out, "binaries")).join(", ")}.`);
  console.log(join(out, name));
}

const scratch = mkdtempSync(join(tmpdir(), "heed-binaries-"));
try {
  for (const platform of platforms) {
    console.error(`> ${platform}`);
    mkdirSync(join(scratch, platform));
    const build = TARGETS[platform] ? buildWithZig : buildWithGcc;
    await build(join(out, "binaries", platform, "heed.node"), join(scratch, platform), platform);
  }
  pack(scratch);
} catch (error) {
  console.error(`pack:binaries: ${error.message}\ndocs/installing.md lists the tools that it needs.`);
  process.exitCode = 1;
} finally {
  rmSync(scratch, { recursive: true, force: true, maxRetries: 3 });
}
