// The names of devices, opening them, and saying why one cannot be used.
import { addon, type Gpu } from "./addon.js";

/** Where a tensor lives. "cuda" is the first GPU, and "cuda:0" another name for it. */
export type Device = "cpu" | "cuda" | `cuda:${number}`;

const OLDEST_ARCHITECTURE = 80;
const CUDA = `CUDA ${Math.floor(addon.cudaVersion / 1000)}`;
const OR_CPU = 'or use the device "cpu"';

/** By the statuses of `Survey` in native/cuda/device.h. */
const PROBLEMS: Record<string, string> = {
  notBuilt: `this heed was built without CUDA. Install CMake and the CUDA toolkit (12.5 or newer) and run \`HEED_CUDA=1 npm rebuild heed\`, ${OR_CPU}`,
  noDriver: `no NVIDIA driver was found. Install one that supports ${CUDA} (in a container, pass --gpus), ${OR_CPU}`,
  oldDriver: `the NVIDIA driver is too old for ${CUDA}. Upgrade it, rebuild heed with an older toolkit, ${OR_CPU}`,
  noGpu: `the NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES, ${OR_CPU}`,
};

/** The addon's number for each open device. */
const numbers = new Map<Device, number>([["cpu", -1]]);

export function deviceNumber(device: Device): number {
  return numbers.get(device) as number;
}

/** Whether a device can run the kernel of that name. */
export function hasKernel(device: Device, kernel: string): boolean {
  return (device === "cpu" ? addon.kernels : addon.gpuKernels).includes(kernel);
}

/** The GPUs that this machine has, whether or not they are new enough. */
export function gpus(): Gpu[] {
  return addon.surveyGpus().cards;
}

/** Why heed cannot use a GPU, and what to do about it; or undefined if it can. */
export function gpuProblem(ordinal = 0): string | undefined {
  const { status, detail, cards } = addon.surveyGpus();
  if (status !== "ready") return PROBLEMS[status] ?? `CUDA could not start (${detail}). Check nvidia-smi, ${OR_CPU}`;
  const card = cards[ordinal];
  if (!card) return `this machine has ${cards.length} GPU${cards.length > 1 ? "s" : ""}, numbered from 0`;
  if (card.architecture >= OLDEST_ARCHITECTURE) return undefined;
  return `the ${card.name} is sm_${card.architecture}, which is too old. Use a card of sm_${OLDEST_ARCHITECTURE} or newer, ${OR_CPU}`;
}

/** Opens a device if need be, and returns its usual name. */
export function checkDevice(device: string): Device {
  if (numbers.has(device as Device)) return device as Device;
  if (typeof device !== "string")
    throw new TypeError(`unknown device of type ${typeof device}: expected a name such as "cpu"`);
  const match = /^cuda(?::(\d+))?$/.exec(device);
  if (!match) throw new TypeError(`unknown device "${device}": expected "cpu", "cuda" or "cuda:N"`);
  const ordinal = Number(match[1] ?? 0);
  const name: Device = ordinal === 0 ? "cuda" : `cuda:${ordinal}`;
  if (numbers.has(name)) return name;
  const problem = gpuProblem(ordinal);
  if (problem) throw new Error(`cannot use ${device}: ${problem}`);
  try {
    addon.openGpu(ordinal, process.env.HEED_CUDA_CACHE !== "0");
  } catch (cause) {
    const { fault, message } = cause as Error & { fault?: string };
    throw new Error(`cannot use ${device}: ${fault ? "its memory is full" : message}`, { cause });
  }
  numbers.set(name, ordinal);
  return name;
}
