import { existsSync, readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { inspect } from "node:util";
import { addon, type Gpu } from "./addon.js";
import { gpus } from "./devices.js";

/** What heed runs on, and how it was built. */
export interface Info {
  /** The instruction set of the CPU kernels in use: "avx512", "avx2" or "baseline". */
  simd: string;
  /** Every set that this processor can run, best first. */
  availableSimd: string[];
  threads: number;
  /** The GPUs that CUDA reports, by ordinal. */
  cuda: Gpu[];
  /** `cuda` is the version of the toolkit, or null in a build without it. */
  build: { tool: string; compiler: string; cuda: string | null };
}

/** The processors that a container's quota pays for, from the cgroup files under `root`. */
export function cpuQuota(root = "/sys/fs/cgroup"): number {
  const words = (file: string): string[] =>
    existsSync(`${root}/${file}`) ? readFileSync(`${root}/${file}`, "utf8").trim().split(" ") : [];
  const [quota, period] = ["cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"].flatMap(words).map(Number);
  return quota > 0 && period > 0 ? Math.max(1, Math.floor(quota / period)) : Infinity;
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

/** Unless a count has been chosen, takes an even share of this process's cores, and of its container's quota. */
export function shareCores(onCores: number, onQuota: number): void {
  const share = Math.floor(Math.min(availableParallelism() / onCores, cpuQuota() / onQuota, addon.maxThreads));
  if (!chosen) useThreads("heed", Math.max(1, share), share);
}

if (asked) useThreads("HEED_THREADS", Number(asked), asked);
shareCores(1, 1);

/** Sets how many threads the CPU kernels use, for calls made from this JavaScript thread. */
export function setThreads(count: number): void {
  useThreads("setThreads", count, inspect(count));
  chosen = true;
}

/** Describes the kernels in use and the build that they came from. */
export function info(): Info {
  const { builder: tool, compiler, cudaVersion: version } = addon;
  const build = { tool, compiler, cuda: version ? `${Math.floor(version / 1000)}.${(version % 1000) / 10}` : null };
  return { simd, availableSimd: [...addon.instructionSets], threads, cuda: gpus(), build };
}
