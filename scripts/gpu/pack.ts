// `npm run pack:gpu -- DIR [--corpus FOLDER]`: a folder that tests and times heed on a machine with no Node or network.
// It holds run.sh; heed/, with the native sources, which can be edited there; and two archives of everything else.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join, resolve } from "node:path";
import { brotliCompressSync, constants, gzipSync } from "node:zlib";
import { Command } from "commander";
import { CORPUS_FILES, ROOT } from "./stages.js";

const MOST_MIB = 55;
/** Everything else that the clone depends on goes along, so a new dependency needs no change here. */
const LEFT_BEHIND = /^(@biomejs\/|@tensorflow\/|@types\/|typescript$)/;
/** Types, source maps and prose, and binaries that are named for another system. */
const UNUSED = /\.(map|md|d\.[cm]?ts)$|[.-](android|darwin|freebsd|win32|musl)\b.*\.node$/;

/** The clone's files that stay outside the archives. */
const PLAIN = /^(native\/|CMakeLists\.txt$|docs\/cuda\.md$)/;

const outputOf = (program: string, ...args: string[]): string =>
  execFileSync(program, args, { cwd: ROOT, encoding: "utf8", maxBuffer: 2 ** 28 });

function isNeeded(path: string): boolean {
  const architecture = /\blinux-([a-z\d]+)/.exec(basename(path))?.[1];
  return !UNUSED.test(path) && (!path.endsWith(".node") || (architecture ?? process.arch) === process.arch);
}

/** The folders of the installed packages that go along, with those that they need. */
function packages(): string[] {
  const { dependencies, devDependencies } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  const names = Object.keys({ ...dependencies, ...devDependencies }).filter((name) => !LEFT_BEHIND.test(name));
  const query = names.flatMap((name) => [`:root > [name="${name}"]`, `:root > [name="${name}"] *`]).join(", ");
  return JSON.parse(outputOf("npm", "query", query)).map(({ location }: { location: string }) => location);
}

function addon(): string {
  if (process.env.HEED_ADDON) return process.env.HEED_ADDON;
  const env = { ...process.env, HEED_CUDA: "1" };
  execFileSync(process.execPath, [join(ROOT, "scripts/build-addon.js")], { env, stdio: "inherit" });
  return join(ROOT, "build/Release/heed.node");
}

/** Node is gzipped, which any machine can undo. It then undoes Brotli for the rest, which is smaller for that. */
function writeArchives(directory: string, files: string[], built: string, corpus: string | undefined): void {
  const staging = mkdtempSync(join(tmpdir(), "heed-runtime-"));
  const stage = (from: string, to: string): void =>
    cpSync(from, join(staging, to), { recursive: true, dereference: true, filter: isNeeded });
  try {
    for (const file of files) cpSync(join(ROOT, file), join(staging, file));
    for (const folder of ["dist", ...packages()]) stage(join(ROOT, folder), folder);
    stage(built, "build/Release/heed.node");
    if (corpus) for (const name of CORPUS_FILES) stage(join(corpus, name), join("corpus", name));
    const tar = execFileSync("tar", ["-c", "-C", staging, ...readdirSync(staging)], { maxBuffer: 2 ** 30 });
    const params = { [constants.BROTLI_PARAM_QUALITY]: 9, [constants.BROTLI_PARAM_LGWIN]: 24 };
    writeFileSync(join(directory, "runtime.tar.br"), brotliCompressSync(tar, { params }));
    outputOf("strip", "-o", join(staging, "node"), process.execPath);
    writeFileSync(join(directory, "node.gz"), gzipSync(readFileSync(join(staging, "node"))));
  } finally {
    rmSync(staging, { recursive: true });
  }
}

function check(directory: string, corpus: string | undefined): void {
  if (process.platform !== "linux") throw new Error("the bundle carries this Node and addon, so pack it on Linux");
  const shared = Object.entries(process.config.variables).find(
    ([name, on]) => /^node_shared/.test(name) && `${on}` === "true",
  );
  if (shared) throw new Error(`this Node needs libraries of its own (${shared[0]}): pack with a build from nodejs.org`);
  if (existsSync(directory) && readdirSync(directory).length > 0) throw new Error(`${directory} is not empty`);
  const missing = corpus && CORPUS_FILES.find((name) => !existsSync(join(corpus, name)));
  if (missing) throw new Error(`${corpus} has no ${missing}: a corpus is ${CORPUS_FILES.join(", ")}`);
}

function pack(directory: string, corpus: string | undefined): void {
  check(directory, corpus);
  const built = addon();
  const listed = outputOf("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0");
  const files = listed.filter((name) => name && existsSync(join(ROOT, name)));
  for (const file of files.filter((name) => PLAIN.test(name))) cpSync(join(ROOT, file), join(directory, "heed", file));
  cpSync(join(import.meta.dirname, "run.sh"), join(directory, "run.sh"));
  writeArchives(
    directory,
    files.filter((name) => !PLAIN.test(name)),
    built,
    corpus,
  );

  const paths = readdirSync(directory, { recursive: true, encoding: "utf8" });
  const mib = paths.reduce((sum, path) => sum + statSync(join(directory, path)).size, 0) / 2 ** 20;
  if (mib > MOST_MIB) throw new Error(`${directory} is ${mib.toFixed(1)} MiB, which is over the limit of ${MOST_MIB}`);
  console.log(`${directory}: ${mib.toFixed(1)} MiB. On the GPU's machine: bash ${basename(directory)}/run.sh OUT`);
}

/** npm runs a script in the package's root, wherever it was typed. */
const typed = (path: string): string => resolve(process.env.INIT_CWD ?? "", path);

try {
  new Command("npm run pack:gpu --")
    .description("Writes a folder that tests and times heed on a GPU, with nothing installed but the driver.")
    .argument("<directory>", "a new or empty folder", typed)
    .option("--corpus <folder>", `Multi30k, to train and score on: ${CORPUS_FILES.join(", ")}`, typed)
    .action((directory: string, { corpus }: { corpus?: string }) => pack(directory, corpus))
    .parse();
} catch (error) {
  console.error(`error: ${(error as Error).message}`);
  process.exitCode = 1;
}
