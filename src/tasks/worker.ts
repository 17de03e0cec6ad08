// The thread behind an AsyncTranslator. It sends one answer for each request, in order.
import { type MessagePort, parentPort } from "node:worker_threads";
import { setThreads } from "../native/runtime.js";
import type { AsyncTranslatorOptions } from "./async-translator.js";
import { Translator } from "./translator.js";

/** A method and its arguments. */
export type Request =
  | ["load", string, AsyncTranslatorOptions]
  | ["translate", ...Parameters<Translator["translate"]>]
  | ["nBest", ...Parameters<Translator["nBest"]>];

/** What it returned or threw. */
export type Answer = { value: unknown } | { error: unknown };

const port = parentPort as MessagePort;
let translator: Translator;

async function serve(request: Request): Promise<unknown> {
  if (request[0] === "translate") return translator.translate(request[1], request[2]);
  if (request[0] === "nBest") return translator.nBest(request[1], request[2], request[3]);
  const [, directory, { device, threads }] = request;
  if (threads !== undefined) setThreads(threads);
  translator = await Translator.load(directory, { device });
}

port.on("message", (request: Request) =>
  serve(request).then(
    (value) => port.postMessage({ value }),
    (error) => port.postMessage({ error }),
  ),
);
