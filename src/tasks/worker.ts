// The thread behind every task. It opens one service, and answers each call as soon as that is done.
import { type MessagePort, parentPort } from "node:worker_threads";
import { Batcher } from "./batcher.js";
import type { TaskOptions } from "./thread.js";

/** Only the one that is asked for is imported. */
const SERVICES = {
  AsyncTranslator: () => import("./translating.js"),
};

export type ServiceName = keyof typeof SERVICES;

export type Request = { id: number; method: string; args: unknown[] } | { abort: number } | "close";

/** Any number of events, and then what the call returned or threw. */
export type Answer = { id: number } & ({ event: unknown } | { value: unknown } | { error: unknown });

/** The last argument of a service's methods. */
export interface Caller<Event = never> {
  signal?: AbortSignal;
  onEvent?: (event: Event) => void;
}

type Service = Record<string, (...args: unknown[]) => Promise<unknown>>;

const port = parentPort as MessagePort;
const calls = new Map<number, AbortController>();
let closing = false;

let service = {
  async load(name: ServiceName, model: string, { threads, ...options }: TaskOptions): Promise<void> {
    if (threads !== undefined) (await import("../native/runtime.js")).setThreads(threads);
    service = (await (await SERVICES[name]()).load(model, options, new Batcher(true))) as unknown as Service;
  },
} as unknown as Service;

async function answer(id: number, method: string, args: unknown[]): Promise<void> {
  const controller = new AbortController();
  calls.set(id, controller);
  const caller: Caller<unknown> = { signal: controller.signal, onEvent: (event) => port.postMessage({ id, event }) };
  try {
    port.postMessage({ id, value: await service[method](...args, caller) });
  } catch (error) {
    port.postMessage({ id, error });
  }
  calls.delete(id);
}

port.on("message", async (request: Request) => {
  if (request === "close") closing = true;
  else if ("abort" in request) calls.get(request.abort)?.abort();
  else await answer(request.id, request.method, request.args);
  // The thread ends by itself, once the tokenizer's threads have nothing more to hand it.
  if (closing && calls.size === 0) port.close();
});
