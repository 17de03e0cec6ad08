// What passes between a task, its worker and the service that runs there.
import type { Device } from "../native/devices.js";
import type { WeightFormat } from "../nn/pack.js";
import type { HubOptions } from "../pretrained/hub/cache.js";

/** What every call of a task takes. */
export interface CallOptions {
  /** An abort rejects the call with the signal's reason, and stops its work. */
  signal?: AbortSignal;
}

/** Which model a task opens, and where it runs. */
export interface TaskOptions extends HubOptions {
  device?: Device;
  /** On the CPU: "packed", the default, or "int8". */
  weights?: WeightFormat;
  /** For the worker's CPU kernels. By default, as many as any thread starts with. */
  threads?: number;
}

/** Those that go to the loading of the model. */
export type ModelOptions = Omit<TaskOptions, "threads">;

export type ServiceName = "AsyncTranslator" | "Classifier" | "Embedder" | "TextGenerator";

export type Request = { id: number; method: string; args: unknown[]; abortable: boolean } | { abort: number } | "close";

/** Any number of events, and then what the call returned or threw. */
export type Answer = { id: number } & ({ event: unknown } | { value: unknown } | { error: unknown });

/** The last argument of a service's methods. */
export interface Caller<Event = never> {
  signal?: AbortSignal;
  onEvent?: (event: Event) => void;
}
