import { Worker } from "node:worker_threads";
import type { Device } from "../native/devices.js";
import { checkCount, checkOptions } from "../tensor/options.js";
import type { TranslateOptions, Translation } from "./translator.js";
import type { Answer, Request } from "./worker.js";

/** Where an `AsyncTranslator` does its work. */
export interface AsyncTranslatorOptions {
  device?: Device;
  /** For the worker's CPU kernels. By default, as many as any thread starts with. */
  threads?: number;
}

/** A `Translator` on a worker thread, which answers calls in order. While it is idle, it lets the process exit. */
export class AsyncTranslator {
  // The program's own flags, such as --input-type, could keep a worker from starting.
  readonly #worker = new Worker(new URL("./worker.js", import.meta.url), { execArgv: [] });
  readonly #waiting: ((answer: Answer) => void)[] = [];
  /** Why no more calls are taken. */
  #ended: Error | undefined;
  #last: Promise<unknown> = Promise.resolve();

  private constructor() {
    this.#worker.on("message", (answer: Answer) => {
      this.#waiting.shift()?.(answer);
      if (this.#waiting.length === 0) this.#worker.unref();
    });
    this.#worker.on("error", (error) => (this.#ended ??= error));
    this.#worker.on("exit", (code) => {
      this.#ended ??= new Error(`AsyncTranslator: its thread ended with status ${code}`);
      for (const settle of this.#waiting.splice(0)) settle({ error: this.#ended });
    });
  }

  /** Starts the thread, and has it open a directory that `train` wrote. */
  static async load(directory: string, options: AsyncTranslatorOptions = {}): Promise<AsyncTranslator> {
    const { device, threads } = checkOptions("AsyncTranslator.load", options, ["device", "threads"]);
    if (threads !== undefined) checkCount("AsyncTranslator.load", "threads", threads, 1);
    const translator = new AsyncTranslator();
    try {
      await translator.#ask(["load", directory, { device, threads }]);
      return translator;
    } catch (error) {
      await translator.close();
      throw error;
    }
  }

  /** See `Translator.translate`. */
  translate(lines: readonly string[], options: TranslateOptions = {}): Promise<string[]> {
    return this.#ask(["translate", lines, options]);
  }

  /** See `Translator.nBest`. */
  nBest(lines: readonly string[], n: number, options: TranslateOptions = {}): Promise<Translation[][]> {
    return this.#ask(["nBest", lines, n, options]);
  }

  /** Answers the calls made so far, then ends the thread and frees the model. */
  async close(): Promise<void> {
    this.#ended ??= new Error("AsyncTranslator: it has been closed");
    await this.#last;
    await this.#worker.terminate();
  }

  async #ask<T>(request: Request): Promise<T> {
    if (this.#ended) throw this.#ended;
    this.#worker.postMessage(request);
    this.#worker.ref();
    const answered = new Promise<Answer>((settle) => this.#waiting.push(settle));
    this.#last = answered;
    const answer = await answered;
    if ("error" in answer) throw answer.error;
    return answer.value as T;
  }
}
