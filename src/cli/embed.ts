import { access, constants } from "node:fs/promises";
import { dirname } from "node:path";
import type { Command } from "commander";
import type { ReadingOptions } from "../tasks/index.js";
import { tidySource } from "../text/spacing.js";
import { print } from "./output.js";
import { eachWindow, modelCommand, open, type TaskFlags, TRUNCATE } from "./task.js";

/** Nine digits tell every float32 from the next, where JSON would print seventeen. */
const toJson = (vector: Float32Array): string => `[${Array.from(vector, (x) => Number(x.toPrecision(9)))}]\n`;

async function save(out: string, vectors: Float32Array[], width: number): Promise<void> {
  const [{ saveSafetensors }, { tensor }] = await Promise.all([
    import("../io/index.js"),
    import("../tensor/create.js"),
  ]);
  const values = new Float32Array(vectors.length * width);
  for (const [i, vector] of vectors.entries()) values.set(vector, i * width);
  await saveSafetensors(out, new Map([["embeddings", tensor(values, { shape: [vectors.length, width] })]]));
}

async function embed(
  model: string,
  file: string | undefined,
  flags: TaskFlags & ReadingOptions & { out?: string },
): Promise<void> {
  const { out, truncate } = flags;
  if (out !== undefined) {
    if (!out.endsWith(".safetensors")) throw new Error(`--out must end in .safetensors, and ${out} does not`);
    await access(dirname(out), constants.W_OK).catch((cause) => {
      throw new Error(`cannot write ${out}: ${cause.message}`, { cause });
    });
  }
  const embedder = await open(import("../tasks/embedding.js"), model, flags);
  const all: Float32Array[] = [];
  await eachWindow(file, flags, async (lines) => {
    const vectors = await embedder.embed(lines.map(tidySource), { truncate });
    if (out === undefined) await print(vectors.map(toJson).join(""));
    else all.push(...vectors);
  });
  if (out === undefined) return;
  const [{ length: width }] = all.length > 0 ? all : await embedder.embed(["a"], {});
  await save(out, all, width);
  console.error(`Saved ${all.length} embeddings of ${width} numbers in ${out}`);
}

/** `heed embed`. */
export const embedCommand: Command = modelCommand("embed", "print a vector for each line of input, as a JSON array")
  .argument("[file]", "the texts (default: standard input)")
  .option("--out <file>", "write one matrix, called embeddings, to a .safetensors file")
  .option(...TRUNCATE)
  .action(embed);
