import { existsSync, readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { inspect } from "node:util";
import { refuseExtra } from "../checks/options.js";
import { addon, type Gpu } from "./addon.js";
import { gpus } from "./devices.js";

/** What heed runs on, and how it was built. */
export interface Info {
  /** The instruction set of the CPU kernels in use: "avx512", "avx2" or "baseline", which on arm64 is NEON. */
  simd: string;
  /** Every set that this processor can run, best first. */
  availableSimd: string[];
  threads: number;
  /** The GPUs that CUDA reports, by ordinal. */
  cuda: Gpu[];
  /** `cuda` is the version of the toolkit, or null in a build without it. */
  build: { tool: string; compiler: string; cuda: string | null };
}

const textOf = (path: string): string => (existsSync(path) ? readFileSync(path, "utf8").trim() : "");

/**
 * The processors that this process's quota pays for: the least over its cgroup and those above it, since systemd's
 * `CPUQuota` may be on a service or on its slice. A container sees its own as the top one.
 */
export function cpuQuota(root = "/sys/fs/cgroup", membership = "/proc/self/cgroup"): number {
  const groups = textOf(membership);
  const quotas = (line: RegExp, mount: string, files: string[]): number[] => {
    const names = (line.exec(groups)?.[1] ?? "").split("/");
    return names.map((_, depth) => {
      const folder = join(root, mount, ...names.slice(0, depth + 1));
      const [quota, period] = files.flatMap((file) => textOf(join(folder, file)).split(" ")).map(Number);
      return quota > 0 && period > 0 ? Math.max(1, Math.floor(quota / period)) : Infinity;
    });
  };
  return Math.min(
    ...quotas(/^0::(.*)/m, "", ["cpu.max"]),
    ...quotas(/^\d+:(?:\w+,)*cpu(?:,\w+)*:(.*)/m, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]),
  );
}

const simd = process.env.HEED_SIMD || addon.instructionSets[0];
if (!addon.instructionSets.includes(simd)) {
  throw new Error(`HEED_SIMD is "${simd}", but this machine can run only ${addon.instructionSets.join(", ")}`);
}
addon.openCpu(simd);
// Kernel launches age the memory pools too, but an idle process makes none.
setInterval(() => addon.ageMemory(addon.agingSeconds), 500 * addon.agingSeconds).unref();

/** Whether the CPU kernels in use multiply bfloat16 faster than float32. */
export const fastBfloat16: boolean = simd === "avx512" && addon.fastBfloat16;

let threads = 1;

function useThreads(who: string, count: number, given: unknown): void {
  if (!Number.isInteger(count) || count < 1 || count > addon.maxThreads) {
    throw new RangeError(`${who}: expected a whole number from 1 to ${addon.maxThreads}, got ${given}`);
  }
  addon.setThreads(count);
  threads = count;
}

const asked = process.env.HEED_THREADS;
let chosen = Boolean(asked);

/** Unless a count has been chosen, takes an even share of this process's cores, and of its quota. */
export function shareCores(onCores: number, onQuota: number): void {
  const cores = Math.min(availableParallelism(), addon.performanceCores || Infinity);
  const share = Math.floor(Math.min(cores / onCores, cpuQuota() / onQuota, addon.maxThreads));
  if (!chosen) useThreads("heed", Math.max(1, share), share);
}

if (asked) useThreads("HEED_THREADS", Number(asked), asked);
shareCores(1, 1);

/** Sets how many threads the CPU kernels use, for calls made from this JavaScript thread. */
export function setThreads(count: number): void {
  refuseExtra("setThreads", arguments, 1);
  useThreads("setThreads", count, inspect(count));
  chosen = true;
}

/** Describes the kernels in use and the build that they came from. */
export function info(): Info {
  refuseExtra("info", arguments, 0);
  const { builder: tool, compiler, cudaVersion: version } = addon;
  const build = { tool, compiler, cuda: version ? `${Math.floor(version / 1000)}.${(version % 1000) / 10}` : null };
  return { simd, availableSimd: [...addon.instructionSets], threads, cuda: gpus(), build };
}
