// What the commands that run a model share. With one caller and no event loop to spare, they need no worker.
import type { Batcher } from "../tasks/batcher.js";
import { InputError } from "../tasks/inputs.js";
import type { TaskOptions } from "../tasks/thread.js";
import type { ReadOptions } from "../text/index.js";
import { input } from "./input.js";

/** The most results to hold before they are printed: enough to fill several batches with lines of like length. */
export const WINDOW = 2000;

export type ModelFlags = Pick<TaskOptions, "device">;

export async function open<Service>(
  service: Promise<{ load(model: string, options: TaskOptions, batcher: Batcher): Promise<Service> }>,
  model: string,
  { device }: ModelFlags,
): Promise<Service> {
  const { Batcher } = await import("../tasks/batcher.js");
  return (await service).load(model, { device }, new Batcher(false));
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
  flags: ReadOptions,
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
  for await (const arrived of input(file, flags)) {
    while (arrived.length > 0) {
      const lines = arrived.splice(0, size);
      await inFlags(attempt(lines));
      done += lines.length;
    }
  }
}
