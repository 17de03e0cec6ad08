// `profile`: where the time goes, op by op.
import { type Argument, activity, download, synchronize, type View } from "../native/launch.js";
import { observers } from "../native/observers.js";
import { sizeOf } from "../tensor/layout.js";
import { callSynchronous, type Synchronous } from "../tensor/scope.js";

/** The kernels of one op. Its backward pass is listed apart, and a kernel that belongs to no op under its own name. */
export interface OpProfile {
  name: string;
  calls: number;
  milliseconds: number;
  /** A multiply-add counts as two. Outside products and attention, each element counts as one. */
  gflopPerSecond: number;
}

/** What `profile` found. It prints as a table. */
export interface Profile {
  /** In all. What the ops leave over was spent in JavaScript. */
  milliseconds: number;
  /** The slowest first. */
  ops: OpProfile[];
  toString(): string;
}

function valuesOf({ store, offset, dims, strides }: View): number[] {
  const span = new Int32Array(dims[0] && (dims[0] - 1) * strides[0] + 1);
  download(store, 4 * offset, span);
  return Array.from({ length: dims[0] }, (_, i) => span[i * strides[0]]);
}

/** The two products of attention, over the pairs of a query and a key that are not skipped. */
function attentionFlops(args: readonly Argument[]): number {
  const [, , q, k, v, , keyLengths, queryOffsets, keyOffsets] = args as View[];
  const lengths = (offsets: View): number[] => valuesOf(offsets).flatMap((at, i, all) => (i ? at - all[i - 1] : []));
  const alike = ({ dims }: View): number[] => new Array(dims[0]).fill(dims[2]);
  const queries = queryOffsets ? lengths(queryOffsets) : alike(q);
  const keys = keyOffsets ? lengths(keyOffsets) : keyLengths ? valuesOf(keyLengths) : alike(k);
  const causal = args[12];
  const pairs = queries.reduce((sum, n, s) => sum + n * keys[s] - (causal ? Math.min(n, keys[s]) ** 2 / 2 : 0), 0);
  return 2 * pairs * q.dims[1] * (q.dims[3] + v.dims[3]);
}

function flopsOf(kernel: string, args: readonly Argument[]): number {
  const views = args as View[];
  const sizes = args.map((arg) => (typeof arg === "object" ? sizeOf(arg.dims) : 0));
  if (kernel === "gemm") return 2 * sizes[0] * (views[1].dims.at(-1) ?? 0);
  if (kernel === "attention") return attentionFlops(args);
  if (kernel === "attentionBackward") return 2.5 * attentionFlops(args.slice(5));
  if (kernel === "attentionStep")
    return valuesOf(views[7]).reduce((sum, n) => sum + 4 * n * sizeOf(views[0].dims.slice(1)), 0);
  if (kernel === "adam") return sizes.reduce((sum, size, i) => sum + (i % 9 === 0 ? size : 0), 0);
  return kernel === "gather" ? sizes[0] : kernel === "scatterAdd" ? sizes[1] : Math.max(...sizes);
}

function table({ milliseconds, ops }: Profile): string {
  const rest = ops.reduce((left, op) => left - op.milliseconds, milliseconds);
  const row = (name: string, time: number, calls = "", speed = ""): string[] => {
    return [name, calls, time.toFixed(2), `${((100 * time) / milliseconds).toFixed(1)}%`, speed];
  };
  const rows = [
    ["op", "calls", "ms", "share", "GFLOP/s"],
    ...ops.map((op) => row(op.name, op.milliseconds, `${op.calls}`, op.gflopPerSecond.toFixed(1))),
    row("(JavaScript)", rest),
    row("total", milliseconds),
  ];
  const widths = rows[0].map((_, i) => Math.max(...rows.map((cells) => cells[i].length)));
  const line = (cells: string[]): string =>
    cells.map((cell, i) => (i === 0 ? cell.padEnd(widths[i]) : cell.padStart(widths[i]))).join("  ");
  return rows.map((cells) => line(cells).trimEnd()).join("\n");
}

/** @internal Adds up any number of runs. */
export class Profiler {
  readonly #ops = new Map<string, { calls: number; last: number; milliseconds: number; flops: number }>();
  #milliseconds = 0;
  #outer: typeof observers.timer;

  /** Each kernel is waited for, so that its time on a GPU is its own. */
  time(kernel: string, args: readonly Argument[], run: () => void): void {
    const started = performance.now();
    if (this.#outer) this.#outer.time(kernel, args, run);
    else run();
    synchronize();
    const ended = performance.now();
    const name = activity.op ?? kernel;
    const op = this.#ops.get(name) ?? { calls: 0, last: -1, milliseconds: 0, flops: 0 };
    if (!activity.op || op.last !== activity.call) op.calls++;
    op.last = activity.call;
    op.milliseconds += ended - started;
    op.flops += flopsOf(kernel, args);
    this.#ops.set(name, op);
    this.#milliseconds -= performance.now() - ended;
  }

  run<T>(fn: () => T): T {
    synchronize();
    const started = performance.now();
    this.#outer = observers.timer;
    observers.timer = this;
    try {
      return callSynchronous("profile", fn);
    } finally {
      observers.timer = this.#outer;
      this.#milliseconds += performance.now() - started;
    }
  }

  report(): Profile {
    const ops = [...this.#ops].map(([name, { calls, milliseconds, flops }]) => {
      return { name, calls, milliseconds, gflopPerSecond: flops && flops / milliseconds / 1e6 };
    });
    const report: Profile = {
      milliseconds: this.#milliseconds,
      ops: ops.sort((a, b) => b.milliseconds - a.milliseconds),
    };
    return Object.defineProperty(report, "toString", { value: () => table(report) });
  }
}

/** Runs `fn`, and gives the time, calls and speed of each op in it. Captured functions run their ops one by one here. */
export function profile<T>(fn: () => Synchronous<T>): Profile {
  const profiler = new Profiler();
  profiler.run(fn);
  return profiler.report();
}
