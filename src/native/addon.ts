import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { BUNDLED, ownFile } from "./own-file.js";

/** The bytes of tensor memory on one device. */
export interface MemoryUse {
  /** Held by tensors now. */
  liveBytes: number;
  /** The most that was live since the start, or since `resetPeakMemory`. */
  peakBytes: number;
  /** Freed, and kept by the pool for reuse. */
  cachedBytes: number;
}

/** A graphics card. */
export interface Gpu {
  name: string;
  /** Its compute capability: 90 for sm_90. */
  architecture: number;
  totalBytes: number;
}

export type HostArray = Float32Array | Float64Array | Int32Array | Uint8Array;

/** What native/addon/addon.cpp exports. A handle is a number that stands for a block of device memory. */
interface Addon {
  readonly kernels: readonly string[];
  readonly gpuKernels: readonly string[];
  readonly functions: readonly string[];
  readonly instructionSets: readonly string[];
  /** Whether the AVX-512 kernels multiply bfloat16 faster than float32 here. */
  readonly fastBfloat16: boolean;
  readonly maxThreads: number;
  /** On a Mac that has efficiency cores too. Otherwise 0. */
  readonly performanceCores: number;
  readonly agingSeconds: number;
  readonly builder: string;
  readonly compiler: string;
  /** 1000 · major + 10 · minor, or 0 in a build without CUDA. */
  readonly cudaVersion: number;
  /** Devices are numbered: the CPU is −1, and each GPU has its ordinal. */
  openCpu(instructionSet: string): void;
  openGpu(ordinal: number, caching: boolean): void;
  surveyGpus(): { status: string; detail: string; cards: Gpu[] };
  setThreads(count: number): void;
  /** The block is reclaimed some time after `owner` is collected, unless it is released first. */
  allocate(owner: object, bytes: number, device: number): number;
  release(handle: number): void;
  upload(handle: number, byteOffset: number, from: HostArray): void;
  download(handle: number, byteOffset: number, to: HostArray): void;
  /** The command is `length` doubles. */
  launch(command: ArrayBuffer, length: number): void;
  /** Gives a block a recording to carry: commands, each after its own length. */
  compile(handle: number, commands: Float64Array): void;
  replay(handle: number): void;
  synchronize(): void;
  memory(device: number): MemoryUse;
  resetPeak(): void;
  /** Empties the pools of one device, or of all. */
  releaseMemory(device?: number): void;
  /** Unless it did so within `seconds`, frees the cached blocks that have lain unused since it last did. */
  ageMemory(seconds: number): void;
  /** Opens heed-mpi.so and starts MPI. The fields are those of `Ranks` in native/collective/ranks.h. */
  joinRanks(path: string, mayUnbind: boolean): Record<"rank" | "size" | "localRank" | "localSize" | "sharers", number>;
  leaveRanks(): void;
  /** Locks an open file until it is closed, where the file system has locks. False if another holds the lock. */
  lockFile(descriptor: number): boolean;
  /** On Windows, keeps the loaded library that has this file name until the process ends. */
  pinLibrary(name: string): void;
}

const BUILD =
  "To compile it, run `npm rebuild heed`, or where install scripts are held back, as by npm 12 and pnpm, " +
  "`npm run install --prefix node_modules/heed`. In a clone of heed, run `npm run build`.";

// One compiled on this machine comes before the tarball's. The tests name the simulator in HEED_ADDON.
const places = process.env.HEED_ADDON
  ? [resolve(process.env.HEED_ADDON)]
  : ["build/Release", `binaries/${process.platform}-${process.arch}`].map((folder) => ownFile(`${folder}/heed.node`));
const path = places.find(existsSync);
if (!path) throw new Error(`heed's native addon is not at ${places.join(" or ")}. ${BUNDLED} ${BUILD}`);

/** The library that links MPI. It is there only if heed was built with MPI. */
export const MPI_LIBRARY: string = resolve(path, "../heed-mpi.so");

function load(file: string): Addon {
  try {
    return createRequire(file)(file);
  } catch (cause) {
    throw new Error(`heed's native addon ${file} does not load here: ${(cause as Error).message}. ${BUILD}`, { cause });
  }
}

export const addon: Addon = load(path);
