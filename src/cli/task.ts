// What the commands that run a model share. With one caller and no event loop to spare, they need no worker.
import { Command } from "commander";
import type { Batcher } from "../tasks/batcher.js";
import { InputError } from "../tasks/inputs.js";
import type { ModelOptions } from "../tasks/protocol.js";
import type { ReadOptions } from "../text/index.js";
import { showingDownloads } from "./download.js";
import { DEVICE, ENCODING } from "./flags.js";
import { input } from "./input.js";

/** The most results to hold before they are printed: enough to fill several batches with lines of like length. */
export const WINDOW = 2000;

/** The flags of every such command. */
export type TaskFlags = Pick<ModelOptions, "revision" | "device"> & ReadOptions & { int8?: boolean };

export const REVISION = ["--revision <name>", "a branch, tag or commit of a model on the hub (default: main)"] as const;
export const TRUNCATE = ["--truncate", "cut text that is longer than the model reads (default: an error)"] as const;
export const MODEL = ["<model>", "a folder, or a name on the Hugging Face hub"] as const;

export function modelCommand(name: string, description: string): Command {
  return new Command(name)
    .description(description)
    .argument(...MODEL)
    .option(...REVISION)
    .option(...ENCODING)
    .option(...DEVICE)
    .option("--int8", "round the weights to 8 bits, which is quicker and takes less memory (CPU only)");
}

/** A command's flags less those that every one has. */
export function ownFlags<Flags extends TaskFlags>({
  revision,
  device,
  encoding,
  int8,
  ...own
}: Flags): Omit<Flags, keyof TaskFlags> {
  return own;
}

/** Loads a model for one of the services in tasks/. */
export async function open<Service>(
  service: Promise<{ load(model: string, options: ModelOptions, batcher: Batcher): Promise<Service> }>,
  model: string,
  { revision, device, int8 }: TaskFlags,
): Promise<Service> {
  const [{ load }, { Batcher }] = await Promise.all([service, import("../tasks/batcher.js")]);
  const weights = int8 ? "int8" : undefined;
  return showingDownloads((onProgress) => load(model, { revision, device, weights, onProgress }, new Batcher(false)));
}

/** Awaits a call of the library. Its error loses the call's name, and names flags in place of options. */
export async function inFlags<T>(call: Promise<T>): Promise<T> {
  try {
    return await call;
  } catch (cause) {
    const flag = (_: string, name: string): string => `--${name.replace(/[A-Z]/g, "-$&").toLowerCase()}`;
    const message = (cause as Error).message.replace(/^\w+: /, "").replace(/the option "(\w+)"/g, flag);
    throw new Error(message, { cause });
  }
}

/**
 * Gives `answer` the lines as they arrive, with the count of those before. It gets none first, so that flags which do
 * not suit the model are refused before input is waited for. The lines before a bad one are still answered.
 */
export async function eachWindow(
  file: string | undefined,
  { encoding }: ReadOptions,
  answer: (lines: string[], done: number) => Promise<void>,
  size = WINDOW,
): Promise<void> {
  let done = 0;
  async function attempt(lines: string[]): Promise<void> {
    try {
      await answer(lines, done);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      await attempt(lines.slice(0, error.number - 1));
      throw new RangeError(`line ${done + error.number} ${error.problem}`);
    }
  }
  await inFlags(attempt([]));
  for await (const arrived of input(file, { encoding })) {
    while (arrived.length > 0) {
      const lines = arrived.splice(0, size);
      await inFlags(attempt(lines));
      done += lines.length;
    }
  }
}
