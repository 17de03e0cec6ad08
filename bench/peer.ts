// PyTorch in a child process, peer.py, which answers each line of JSON with another and idles in between.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { z } from "zod";
import { METHOD } from "./timing.js";
import type { BenchDevice, Workload } from "./workloads.js";

const SCRIPT = fileURLToPath(new URL("peer.py", import.meta.url));

const Description = z.object({ version: z.string(), blas: z.string(), simd: z.string(), threads: z.number() });
const Timed = z.object({ ms: z.number().positive() });
const Done = z.object({});
const Failed = z.object({ error: z.string() });

export type PeerDescription = z.infer<typeof Description> & { python: string };

/** The environment in which PyTorch is at its best, on the threads and the instruction set that heed has. */
export function peerEnvironment(inherited: NodeJS.ProcessEnv, threads: number): NodeJS.ProcessEnv {
  const { OPENBLAS_CORETYPE: _core, OPENBLAS_L2_SIZE: _cache, ...rest } = inherited;
  const avx2 = {
    ATEN_CPU_CAPABILITY: "avx2",
    MKL_ENABLE_INSTRUCTIONS: "AVX2",
    ONEDNN_MAX_CPU_ISA: "AVX2",
    OPENBLAS_CORETYPE: "Haswell",
  };
  return {
    ...rest,
    ...(inherited.HEED_SIMD === "avx2" && avx2),
    // Otherwise malloc hands large blocks back to the system, and page faults are what is timed.
    MALLOC_MMAP_MAX_: "0",
    MALLOC_TRIM_THRESHOLD_: String(2 ** 34),
    OMP_NUM_THREADS: String(threads),
    MKL_NUM_THREADS: String(threads),
    OPENBLAS_NUM_THREADS: String(threads),
    PYTHONDONTWRITEBYTECODE: "1",
  };
}

function parseJson(line: string): unknown {
  try {
    return JSON.parse(line);
  } catch {
    return undefined;
  }
}

export class Peer {
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #replies: AsyncIterator<string>;
  /** Why the child is gone, once it is. */
  readonly #ending: Promise<string>;

  constructor(
    readonly python: string,
    readonly threads: number,
  ) {
    const child = spawn(python, [SCRIPT], { env: peerEnvironment(process.env, threads) });
    let errors = "";
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      errors = (errors + text).slice(-2000);
    });
    // A write to a child that has gone shows up as a missing reply.
    child.stdin.on("error", () => {});
    this.#ending = new Promise((resolve) => {
      child.on("error", ({ message }) =>
        resolve(`could not be started (${message}): give the path of a Python with PyTorch`),
      );
      child.on("close", (code, signal) => resolve(`ended with ${signal ?? `status ${code}`}\n${errors}`.trim()));
    });
    this.#replies = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    this.#child = child;
  }

  async #ask<Reply>(request: object, schema: z.ZodType<Reply>): Promise<Reply> {
    this.#child.stdin.write(`${JSON.stringify(request)}\n`);
    const { done, value: line } = await this.#replies.next();
    if (done) throw new Error(`the peer ${this.python} ${await this.#ending}`);
    const json = parseJson(line);
    const [failure, reply] = [Failed.safeParse(json), schema.safeParse(json)];
    if (failure.success) throw new Error(`the peer ${this.python} failed: ${failure.data.error}`);
    if (!reply.success) throw new Error(`the peer ${this.python} gave an unexpected reply: ${line}`);
    return reply.data;
  }

  async start(device: BenchDevice): Promise<PeerDescription> {
    return { python: this.python, ...(await this.#ask({ op: "start", device, threads: this.threads }, Description)) };
  }

  /** Sets a workload up, and runs it once. */
  async prepare(workload: Workload): Promise<void> {
    await this.#ask({ op: "prepare", workload }, Done);
  }

  /** The milliseconds that a call of the prepared workload takes, in one round. */
  async timeRound(): Promise<number> {
    return (await this.#ask({ op: "time", method: METHOD }, Timed)).ms;
  }

  async free(): Promise<void> {
    await this.#ask({ op: "free" }, Done);
  }

  stop(): void {
    this.#child.stdin.end();
    this.#child.kill();
  }
}
