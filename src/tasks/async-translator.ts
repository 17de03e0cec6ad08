import { refuseExtra } from "../checks/options.js";
import { takeLimit } from "./inputs.js";
import type { CallOptions, TaskOptions } from "./protocol.js";
import { Task, Thread } from "./thread.js";
import type { TranslateOptions, Translation } from "./translation.js";

/** Where an `AsyncTranslator` does its work. */
export type AsyncTranslatorOptions = TaskOptions;

/** A `Translator` on a worker thread, whose calls share batches. While it is idle, it lets the process exit. */
export class AsyncTranslator extends Task {
  /** Starts the thread, and has it open a directory that `train` wrote, or a pretrained model by its folder or name. */
  static async load(model: string, options: AsyncTranslatorOptions = {}): Promise<AsyncTranslator> {
    refuseExtra("AsyncTranslator.load", arguments, 2);
    return new AsyncTranslator(await Thread.start("AsyncTranslator", model, options));
  }

  /** See `Translator.translate`. */
  async translate(lines: readonly string[], options: TranslateOptions & CallOptions = {}): Promise<string[]> {
    refuseExtra("AsyncTranslator.translate", arguments, 2);
    return (await this.#lists("translate", [lines], options)).map(([best]) => best.text);
  }

  /** See `Translator.nBest`. */
  nBest(lines: readonly string[], n: number, options: TranslateOptions & CallOptions = {}): Promise<Translation[][]> {
    refuseExtra("AsyncTranslator.nBest", arguments, 3);
    return this.#lists("nBest", [lines, n], options);
  }

  async #lists(op: string, args: unknown[], given: TranslateOptions & CallOptions): Promise<Translation[][]> {
    const [options, report] = takeLimit(op, "line", given);
    const lists = await this.thread.call<Translation[][]>(op, args, options);
    for (const [index, [best]] of lists.entries()) if (best.truncated) report(index);
    return lists;
  }
}
