// Kernels are called through one array of numbers, which costs far less than passing objects across Node-API.
// The arguments of each are listed in native/core/kernels.h.
import { addon, type HostArray } from "./addon.js";
import "./runtime.js";

/** The element types, in the order of `DType` in native/core/dtype.h. */
export const DTYPES = ["float32", "float64", "bfloat16", "int32", "bool"] as const;

/** What a kernel needs to know of a tensor. */
export interface View {
  readonly storage: { readonly handle: number; readonly device: string };
  readonly dtype: (typeof DTYPES)[number];
  readonly offset: number;
  readonly shape: readonly number[];
  readonly strides: readonly number[];
}

/** A kernel's argument. `undefined` leaves an optional view out. */
export type Argument = View | number | boolean | undefined;

/** The op on whose behalf kernels are running, for their errors to name. */
export const activity: { op: string | undefined } = { op: undefined };

const FAULTS: Record<string, (value: number, limit: number) => string> = {
  index: (value, limit) => `index ${value} is out of range for a size of ${limit}`,
  target: (value, limit) => `target ${value} is out of range for ${limit} classes`,
  keyLength: (value, limit) => `key length ${value} is out of range for ${limit} keys`,
  offset: (value, limit) => `offset ${value} is out of order, or out of range for ${limit} rows`,
  sentenceLength: (value, limit) => `a sentence of ${value} rows is longer than the stated maximum, ${limit}`,
  memory: () => "out of memory",
};

/** The addon's error, in words if it is about the values or the memory that `who` was given. */
function explain(error: unknown, who: string): unknown {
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
  waiting(addon.synchronize);
}

/** Waits for a device, and copies from its memory. */
export function download(storage: View["storage"], byteOffset: number, to: HostArray): void {
  waiting(() => addon.download(storage.handle, byteOffset, to));
}

const kernelIds = new Map(addon.kernels.map((name, id) => [name, id]));
const command = new Float64Array(512);

/** Runs a kernel on the device that holds its views. */
export function launch(kernel: string, ...args: Argument[]): void {
  let length = 0;
  command[length++] = kernelIds.get(kernel) ?? -1;
  for (const arg of args) {
    if (typeof arg !== "object") {
      command[length++] = Number(arg ?? 0);
      continue;
    }
    const { shape, strides } = arg;
    command[length++] = arg.storage.handle;
    command[length++] = DTYPES.indexOf(arg.dtype);
    command[length++] = arg.offset;
    command[length++] = shape.length;
    for (let axis = 0; axis < shape.length; axis++) command[length++] = shape[axis];
    for (let axis = 0; axis < shape.length; axis++) command[length++] = strides[axis];
  }
  try {
    addon.launch(command, length);
  } catch (error) {
    const op = activity.op ?? kernel;
    const devices = new Set(args.flatMap((arg) => (typeof arg === "object" ? arg.storage.device : [])));
    if (devices.size > 1) throw new TypeError(`${op}: devices ${[...devices].join(" and ")} differ: use to()`);
    throw explain(error, op);
  }
}
