// Installs the peers in a folder of the user's choice, and converts the models for them. What is there is kept.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import type { Runtime } from "./workloads.js";

/** What each peer needs from PyPI and npm, to convert a model and to run it. */
const PACKAGES: Record<Exclude<Runtime, "heed">, { pip: string[]; npm?: string }> = {
  onnxruntime: { pip: ["onnx", "onnxruntime"] },
  "transformers.js": { pip: ["onnx", "onnxruntime"], npm: "@huggingface/transformers" },
  ctranslate2: { pip: ["ctranslate2"] },
  "llama.cpp": { pip: ["gguf"], npm: "node-llama-cpp" },
};

export const pythonIn = (folder: string): string => join(folder, "python/bin/python");

function run(program: string, ...args: string[]): void {
  console.error(`  ${program} ${args.join(" ")}`);
  execFileSync(program, args, { stdio: ["ignore", 2, 2], env: { ...process.env, PYTHONDONTWRITEBYTECODE: "1" } });
}

/**
 * The folder of the files that `runtime` reads for `model`. `python` has PyTorch and `transformers`, and is left as it
 * is: the peers go into an environment on top of it.
 */
export function prepare(runtime: keyof typeof PACKAGES, model: string, folder: string, python: string): string {
  // A snapshot is named for its commit, so a newer model is converted anew.
  const files = join(folder, runtime, basename(model));
  if (existsSync(files)) return files;
  const [{ pip, npm }, partial] = [PACKAGES[runtime], `${files}.partial`];
  rmSync(partial, { recursive: true, force: true });
  mkdirSync(partial, { recursive: true });
  if (!existsSync(pythonIn(folder))) {
    run(python, "-c", "import pip, torch, transformers");
    run(python, "-m", "venv", "--system-site-packages", "--without-pip", join(folder, "python"));
  }
  run(pythonIn(folder), "-m", "pip", "install", "--quiet", ...pip);
  // Their scripts fetch code for GPUs. The binaries for the CPU come in the packages.
  if (npm) run("npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", npm);
  run(pythonIn(folder), join(import.meta.dirname, "convert.py"), runtime, model, partial);
  renameSync(partial, files);
  return files;
}
