// A runtime with a model loaded in one precision, in a child process: side.js or side.py.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { Child } from "../child.js";
import { peerEnvironment } from "../peer.js";
import { pythonIn } from "./prepare.js";
import type { Job, Precision, Runtime, Suite, Way } from "./workloads.js";

export const NAMES: Record<Runtime, string> = {
  heed: "heed",
  onnxruntime: "ONNX Runtime",
  "transformers.js": "Transformers.js",
  ctranslate2: "CTranslate2",
  "llama.cpp": "llama.cpp",
};

/** What a side loads. A peer has its packages in `folder`, and its form of the model in `files`. */
export interface Loading {
  runtime: Runtime;
  suite: Suite;
  precision: Precision;
  threads: number;
  model: string;
  folder?: string;
  files?: string;
}

const Ran = z.object({
  ms: z.number().positive(),
  doneAt: z.number(),
  outputs: z.union([z.array(z.string()), z.array(z.array(z.number()))]),
});
export type Outputs = z.infer<typeof Ran>["outputs"];

function environmentOf({ runtime, threads }: Loading): NodeJS.ProcessEnv {
  // The allocator's settings would swell the resident memory, and these runtimes keep their own buffers.
  const { MALLOC_MMAP_MAX_: _most, MALLOC_TRIM_THRESHOLD_: _trim, ...forPeers } = peerEnvironment(process.env, threads);
  // NumPy only pools, and needs no threads to compete with the runtime's.
  const own =
    runtime === "heed" ? { ...process.env, HEED_THREADS: String(threads) } : { ...forPeers, OPENBLAS_NUM_THREADS: "1" };
  return { ...own, RAYON_NUM_THREADS: String(threads) };
}

export class Side extends Child {
  constructor(readonly loading: Loading) {
    const { runtime, precision, folder = "" } = loading;
    const inPython = runtime === "onnxruntime" || runtime === "ctranslate2";
    const [program, script] = inPython ? [pythonIn(folder), "side.py"] : [process.execPath, "side.js"];
    super(`${NAMES[runtime]} in ${precision}`, [program, join(import.meta.dirname, script)], environmentOf(loading));
  }

  /** Calls `use` with a new process for the same side, which has loaded nothing yet. */
  async anew<Result>(use: (fresh: Side) => Promise<Result>): Promise<Result> {
    const fresh = new Side(this.loading);
    return use(fresh).finally(() => fresh.stop());
  }

  /** Gives the runtime's version. */
  async load(): Promise<string> {
    return (await this.ask({ op: "load", ...this.loading }, z.object({ version: z.string() }))).version;
  }

  /** The outputs are sent only if they are to be kept. */
  run(job: Job, way: Way, keep = false): Promise<z.infer<typeof Ran>> {
    return this.ask({ op: "run", job, way, keep }, Ran);
  }

  /** Loads and does a job, with no pause between. */
  first(job: Job): Promise<z.infer<typeof Ran>> {
    return this.ask({ op: "first", loading: this.loading, job }, Ran);
  }

  async perplexity(texts: string[]): Promise<number> {
    return (await this.ask({ op: "perplexity", texts }, z.object({ perplexity: z.number() }))).perplexity;
  }

  /** The bytes of heed's weights, as it holds them. */
  async weigh(): Promise<number> {
    return (await this.ask({ op: "weigh" }, z.object({ bytes: z.number() }))).bytes;
  }

  /** Known only under Linux. */
  residentBytes(): number | undefined {
    const path = `/proc/${this.pid}/status`;
    return existsSync(path) ? 1024 * Number(/VmRSS:\s*(\d+)/.exec(readFileSync(path, "utf8"))?.[1]) : undefined;
  }
}
