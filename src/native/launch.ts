// Kernels are called through one array of numbers, which costs far less than passing objects across Node-API.
// The arguments of each are listed in native/core/kernels.h.
import { refuseExtra } from "../checks/options.js";
import { addon, type HostArray } from "./addon.js";
import { type Block, observers } from "./observers.js";
import "./runtime.js";

/** The element types, in the order of `DType` in native/core/dtype.h. */
export const DTYPES = ["float32", "float64", "bfloat16", "int32", "bool"] as const;

/** What a kernel needs to know of a tensor. */
export interface View {
  readonly store: Block;
  readonly dtype: (typeof DTYPES)[number];
  readonly offset: number;
  readonly dims: readonly number[];
  readonly strides: readonly number[];
}

/** A kernel's argument. `undefined` leaves an optional view out. */
export type Argument = View | number | boolean | undefined;

/** What kernels are running for. */
interface Activity {
  /** The op on whose behalf they run, for errors and profiles to name; and a number that no other call of an op has. */
  op: string | undefined;
  call: number;
}

export const activity: Activity = { op: undefined, call: 0 };

const FAULTS: Record<string, (value: number, limit: number) => string> = {
  index: (value, limit) => `index ${value} is out of range for a size of ${limit}`,
  target: (value, limit) => `target ${value} is out of range for ${limit} classes`,
  keyLength: (value, limit) => `key length ${value} is out of range for ${limit} keys`,
  offset: (value, limit) => `offset ${value} is out of order, or out of range for ${limit} rows`,
  sentenceLength: (value, limit) => `a sentence of ${value} rows is longer than the stated maximum, ${limit}`,
  memory: () => "out of memory",
  overflow: () => "a result does not fit int32, which holds -2147483648 to 2147483647: use a floating type",
};

/** The addon's error, in words if it is about the values or the memory that `who` was given. */
export function explain(error: unknown, who: string): unknown {
  const { fault, value, limit } = error as { fault?: string; value: number; limit: number };
  return fault ? new RangeError(`${who}: ${FAULTS[fault](value, limit)}`) : error;
}

/** A GPU meets a bad index long after its op has returned, so it is reported by the next wait. */
function waiting(wait: () => void): void {
  try {
    wait();
  } catch (error) {
    throw explain(error, "an earlier op on the GPU");
  }
}

/** Waits for all queued work. On the CPU, every op has finished by the time it returns. */
export function synchronize(): void {
  refuseExtra("synchronize", arguments, 0);
  waiting(addon.synchronize);
}

/** Waits for a device, and copies from its memory. */
export function download(storage: Block, byteOffset: number, to: HostArray): void {
  waiting(() => addon.download(storage.handle, byteOffset, to));
}

/** Each name's place in a list. Once it has been an object's key, V8 finds a name without comparing its letters. */
export function idsOf(names: readonly string[]): Map<string, number> {
  return new Map(Object.entries(Object.fromEntries(names.map((name, id) => [name, id]))));
}

const [kernelIds, dtypeIds] = [addon.kernels, DTYPES].map(idsOf);
const MOST_NUMBERS_AN_ARGUMENT = 20;
let command = new Float64Array(1024);
let bytes = command.buffer;

function send(length: number): void {
  addon.launch(bytes, length);
}

function refusal(error: unknown, op: string, args: readonly Argument[]): unknown {
  const devices = new Set(args.flatMap((arg) => (typeof arg === "object" ? arg.store.device : [])));
  if (devices.size > 1) return new TypeError(`${op}: devices ${[...devices].join(" and ")} differ: use to()`);
  const { fault, message } = error as Error & { fault?: string };
  return !fault && message.startsWith("heed addon:")
    ? new Error(`${op}: ${message}`, { cause: error })
    : explain(error, op);
}

/** Runs a kernel on the device that holds its views. */
export function launch(kernel: string, ...args: Argument[]): void {
  if (args.length * MOST_NUMBERS_AN_ARGUMENT >= command.length) {
    command = new Float64Array(2 * args.length * MOST_NUMBERS_AN_ARGUMENT);
    bytes = command.buffer;
  }
  const numbers = command;
  let length = 0;
  numbers[length++] = kernelIds.get(kernel) ?? -1;
  for (let i = 0; i < args.length; i++) {
    const arg = args[i];
    if (typeof arg !== "object") {
      numbers[length++] = typeof arg === "number" ? arg : arg ? 1 : 0;
      continue;
    }
    const { dims: shape, strides } = arg;
    numbers[length++] = arg.store.handle;
    numbers[length++] = arg.dtype === "float32" ? 0 : (dtypeIds.get(arg.dtype) as number);
    numbers[length++] = arg.offset;
    numbers[length++] = shape.length;
    for (let axis = 0; axis < shape.length; axis++) numbers[length++] = shape[axis];
    for (let axis = 0; axis < shape.length; axis++) numbers[length++] = strides[axis];
  }
  try {
    if (observers.timer) observers.timer.time(kernel, args, send.bind(null, length));
    else send(length);
  } catch (error) {
    throw refusal(error, activity.op ?? kernel, args);
  }
  observers.recorder?.launched(numbers.subarray(0, length), args);
}
