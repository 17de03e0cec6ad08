// The thread behind every task. It opens one service, and answers each call as soon as that is done.
import { type MessagePort, parentPort } from "node:worker_threads";
import type { DownloadProgress } from "../pretrained/hub/cache.js";
import { Batcher } from "./batcher.js";
import type { Answer, Caller, Request, ServiceName, TaskOptions } from "./protocol.js";

/** Only the one that is asked for is imported. */
const SERVICES = {
  AsyncTranslator: () => import("./translating.js"),
  Classifier: () => import("./classifying.js"),
  Embedder: () => import("./embedding.js"),
  TextGenerator: () => import("./generating.js"),
};

type Service = Record<string, (...args: unknown[]) => Promise<unknown>>;

const port = parentPort as MessagePort;
const calls = new Map<number, AbortController | undefined>();
let closing = false;

let service = {
  async load(
    name: ServiceName,
    model: string,
    { threads, ...given }: TaskOptions,
    caller: Caller<DownloadProgress>,
  ): Promise<void> {
    if (threads !== undefined) (await import("../native/runtime.js")).setThreads(threads);
    const options = { ...given, signal: caller.signal, onProgress: caller.onEvent };
    service = (await (await SERVICES[name]()).load(model, options, new Batcher(true))) as unknown as Service;
  },
} as unknown as Service;

const outbox: Answer[] = [];

/** A batch's answers go together, so that the caller's thread is woken once. */
function send(message: Answer): void {
  if (outbox.push(message) === 1) process.nextTick(() => port.postMessage(outbox.splice(0)));
}

async function answer(id: number, method: string, args: unknown[], abortable: boolean): Promise<void> {
  const controller = abortable ? new AbortController() : undefined;
  calls.set(id, controller);
  const caller: Caller<unknown> = { signal: controller?.signal, onEvent: (event) => send({ id, event }) };
  try {
    send({ id, value: await service[method](...args, caller) });
  } catch (error) {
    send({ id, error });
  }
  calls.delete(id);
}

port.on("message", async (request: Request) => {
  if (request === "close") closing = true;
  else if ("abort" in request) calls.get(request.abort)?.abort();
  else await answer(request.id, request.method, request.args, request.abortable);
  // The thread ends by itself, once the tokenizer's threads have nothing more to hand it.
  if (closing && calls.size === 0) process.nextTick(() => port.close());
});
