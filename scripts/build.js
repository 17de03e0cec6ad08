// Installs and builds whatever is missing or out of date in a clone. It prints nothing to standard output.
import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, rmSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

function lastChange(path) {
  const inside = statSync(path).isDirectory() ? readdirSync(path, { recursive: true }) : [];
  return Math.max(...["", ...inside].map((name) => statSync(join(path, name)).mtimeMs));
}

/** Runs `command` if `product` is missing or older than one of its sources. */
function make(product, sources, command, prepare = () => {}) {
  if (existsSync(product) && sources.every((source) => lastChange(source) <= lastChange(product))) return;
  console.error(`> ${command}`);
  prepare();
  if (spawnSync(command, { shell: true, stdio: ["ignore", 2, 2] }).status !== 0) process.exit(1);
  utimesSync(product, new Date(), new Date());
}

make("node_modules/.package-lock.json", ["package-lock.json"], "npm ci --include=dev --ignore-scripts");
make("build/Release/heed.node", ["native", "CMakeLists.txt", "binding.gyp"], "node scripts/build-addon.js");
make("dist/index.js", ["src", "tsconfig.json"], "npm run --silent prepare", () =>
  rmSync("dist", { recursive: true, force: true }),
);
