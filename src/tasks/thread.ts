// The caller's side of a task: it hands calls to a worker thread, and loads nothing that the worker does.
import { existsSync } from "node:fs";
import { Worker } from "node:worker_threads";
import { describe } from "../checks/describe.js";
import { checkCount, checkFunction, checkOptions, refuseExtra } from "../checks/options.js";
import { BUNDLED, ownFile } from "../native/own-file.js";
import { charactersIn, plain } from "./inputs.js";
import type { Answer, CallOptions, Request, ServiceName, TaskOptions } from "./protocol.js";

const WORKER = ownFile("dist/tasks/worker.js");
const LOAD_KEYS = ["revision", "device", "weights", "threads", "onProgress", "signal"];

/** What may wait for an answer at one time. A call with no text counts as one. */
const QUEUE = { texts: 1_000_000, characters: 250_000_000 };

/** For the worker's new objects. Nearly all are gone within a step, and V8's own limit would keep 32 MiB for them. */
const YOUNG_MB = 12;

interface Waiting {
  settle(answer: { value: unknown } | { error: unknown }): void;
  onEvent?(event: never): void;
}

/** What each signal aborts. One listener serves all its calls, since an EventTarget warns of more than ten. */
const aborts = new WeakMap<AbortSignal, Set<() => void>>();

function abortsOf(signal: AbortSignal): Set<() => void> {
  const known = aborts.get(signal);
  if (known) return known;
  const all = new Set<() => void>();
  aborts.set(signal, all);
  signal.addEventListener("abort", () => {
    for (const abort of all) abort();
  });
  return all;
}

/** A worker with a model. While no call is waiting, it lets the process exit. */
export class Thread {
  // The program's own flags, such as --input-type, could keep a worker from starting.
  readonly #worker = new Worker(WORKER, { execArgv: [], resourceLimits: { maxYoungGenerationSizeMb: YOUNG_MB } });
  readonly #waiting = new Map<number, Waiting>();
  readonly #queued = { texts: 0, characters: 0 };
  readonly #exited: Promise<void>;
  /** Why no more calls are taken. */
  #ended: Error | undefined;
  #lastId = 0;

  private constructor(readonly name: string) {
    this.#worker.on("message", (answers: Answer[]) => {
      for (const answer of answers) this.#receive(answer);
    });
    this.#worker.on("error", (error) => (this.#ended ??= error));
    this.#exited = new Promise((resolve) =>
      this.#worker.on("exit", (code) => {
        this.#ended ??= new Error(`${name}: its thread ended with status ${code}`);
        for (const { settle } of this.#waiting.values()) settle({ error: this.#ended });
        resolve();
      }),
    );
  }

  /** Starts a thread for the class called `name`, and has it open the model. */
  static async start(name: ServiceName, model: string, options: TaskOptions): Promise<Thread> {
    const op = `${name}.load`;
    const { onProgress, ...others } = checkOptions(op, options, LOAD_KEYS);
    const { threads } = others;
    if (onProgress !== undefined) checkFunction(`${op}: onProgress`, onProgress);
    if (threads !== undefined) checkCount(op, "threads", threads, 1);
    if (!existsSync(WORKER)) throw new Error(`${op}: heed's worker is not at ${WORKER}. ${BUNDLED}`);
    const thread = new Thread(name);
    try {
      await thread.call("load", [name, model], others, onProgress);
      return thread;
    } catch (error) {
      thread.close();
      throw error;
    }
  }

  /**
   * Calls a method of the worker's service, with `args`, of which the first holds the texts, and the options.
   * @param left aborts it too, when a stream's reader leaves
   */
  call<T>(
    method: string,
    args: unknown[],
    given: CallOptions,
    onEvent?: Waiting["onEvent"],
    left?: AbortSignal,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#ended) throw this.#ended;
      const { signal, ...options } = plain(method, given);
      if (signal !== undefined && !(signal instanceof AbortSignal))
        throw new TypeError(`${method}: signal must be an AbortSignal, got ${describe(signal)}`);
      signal?.throwIfAborted();
      const { texts, characters } = this.#admit(method, Array.isArray(args[0]) ? args[0] : [args[0]]);
      const id = ++this.#lastId;
      this.#post({ id, method, args: [...args, options], abortable: Boolean(signal ?? left ?? onEvent) });
      const abort = (): void => this.#cancel(id, signal?.reason);
      const settle: Waiting["settle"] = (answer) => {
        this.#waiting.delete(id);
        this.#queued.texts -= texts;
        this.#queued.characters -= characters;
        if (signal) abortsOf(signal).delete(abort);
        if (this.#waiting.size === 0 && !this.#ended) this.#worker.unref();
        if ("error" in answer) reject(answer.error);
        else resolve(answer.value as T);
      };
      this.#waiting.set(id, { settle, onEvent });
      this.#queued.texts += texts;
      this.#queued.characters += characters;
      if (signal) abortsOf(signal).add(abort);
      left?.addEventListener("abort", abort);
      this.#worker.ref();
    });
  }

  close(): Promise<void> {
    this.#ended ??= new Error(`${this.name}: it has been closed`);
    this.#worker.ref();
    this.#post("close");
    return this.#exited;
  }

  #admit(op: string, inputs: unknown[]): typeof QUEUE {
    const check = (unit: keyof typeof QUEUE, more: number): number => {
      if (this.#queued[unit] + more <= QUEUE[unit]) return more;
      throw new RangeError(
        `${op}: at most ${QUEUE[unit]} ${unit} may wait, and this call adds ${more} to ${this.#queued[unit]}`,
      );
    };
    const texts = check("texts", inputs.length || 1);
    const characters = inputs.reduce((sum: number, input) => sum + charactersIn(input), 0);
    return { texts, characters: check("characters", characters) };
  }

  #receive(answer: Answer): void {
    const waiting = this.#waiting.get(answer.id);
    try {
      if ("event" in answer) waiting?.onEvent?.(answer.event as never);
      else waiting?.settle(answer);
    } catch (error) {
      this.#cancel(answer.id, error);
    }
  }

  #cancel(id: number, error: unknown): void {
    this.#post({ abort: id });
    this.#waiting.get(id)?.settle({ error });
  }

  #post(request: Request): void {
    this.#worker.postMessage(request);
  }
}

/** A model on a thread of its own, whose calls share batches. */
export abstract class Task {
  protected constructor(protected readonly thread: Thread) {}

  /** Answers the calls made so far, then ends the thread and frees the model. */
  close(): Promise<void> {
    refuseExtra("Task.close", arguments, 0);
    return this.thread.close();
  }
}
