#!/usr/bin/env node
// The command line. Each command loads only what it uses, so `heed score` and `--help` need no addon.
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { Command } from "commander";
import { classifyCommand } from "./classify.js";
import { embedCommand } from "./embed.js";
import { generateCommand } from "./generate.js";
import { print } from "./output.js";
import { plotCommand } from "./plot.js";
import { scoreCommand } from "./score.js";
import { trainCommand } from "./train.js";
import { translateCommand } from "./translate.js";

const { version } = createRequire(import.meta.url)("../../package.json") as { version: string };
const program = new Command("heed").version(version).description('The Transformer of "Attention Is All You Need"');

for (const command of [
  trainCommand,
  translateCommand,
  generateCommand,
  embedCommand,
  classifyCommand,
  scoreCommand,
  plotCommand,
])
  program.addCommand(command);

program
  .command("info")
  .description("print the instruction set, the threads, the GPUs and how the addon was built")
  .action(async () => {
    const { simd, availableSimd, threads, cuda, build } = (await import("../native/runtime.js")).info();
    await print(`heed ${version} on Node ${process.versions.node}, ${process.platform} ${process.arch}\n`);
    await print(`instruction set: ${simd} (available: ${availableSimd.join(", ")})\n`);
    await print(`threads: ${threads}\n`);
    const problem = (await import("../native/devices.js")).gpuProblem();
    const cards = cuda.map(
      (gpu) => `${gpu.name} (sm_${gpu.architecture}, ${Math.round(gpu.totalBytes / 2 ** 30)} GiB)`,
    );
    await print(`GPUs: ${problem ? `none: ${problem}` : cards.join(", ")}\n`);
    const { MPI_LIBRARY } = await import("../native/addon.js");
    await print(`MPI: ${existsSync(MPI_LIBRARY) ? "built" : "not built, so mpirun cannot start heed"}\n`);
    await print(`addon: built by ${build.tool} with ${build.compiler}${build.cuda ? ` and CUDA ${build.cuda}` : ""}\n`);
  });

/** Help and the version are output too. */
function usePrint(command: Command): void {
  command.configureOutput({ writeOut: print }).commands.forEach(usePrint);
}
usePrint(program);

try {
  await program.parseAsync();
} catch (error) {
  console.error(`heed: ${(error as Error).message}`);
  process.exitCode = 1;
}
