// `profile`: where the time goes, op by op.

import { inspect } from "node:util";
import { refuseExtra } from "../checks/options.js";
import { type Argument, activity, synchronize } from "../native/launch.js";
import { observers, type Timer, unrecorded } from "../native/observers.js";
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

/** Counting may read a tensor, such as the lengths of some sentences, which is no part of the profile. */
function unobserved(count: () => number): number {
  const { timer } = observers;
  observers.timer = undefined;
  try {
    return unrecorded(count);
  } finally {
    observers.timer = timer;
  }
}

function largestView(args: readonly Argument[]): number {
  return args.reduce((most: number, arg) => (typeof arg === "object" ? Math.max(most, sizeOf(arg.dims)) : most), 0);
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
export class Profiler implements Timer {
  count: Timer["count"];
  readonly #ops = new Map<string, { calls: number; last: number; milliseconds: number; flops: number }>();
  #milliseconds = 0;
  #outer: Timer | undefined;

  /** Each kernel is waited for, so that its time on a GPU is its own. */
  time(kernel: string, args: readonly Argument[], run: () => void): void {
    const { count } = this;
    this.count = undefined;
    if (this.#outer) this.#outer.count = count;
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
    op.flops += count ? unobserved(count) : largestView(args);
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
    const printed = { value: () => table(report) };
    return Object.defineProperties(report, { toString: printed, [inspect.custom]: printed });
  }
}

/** Runs `fn`, and gives the time, calls and speed of each op in it. Captured functions run their ops one by one here. */
export function profile<T>(fn: () => Synchronous<T>): Profile {
  refuseExtra("profile", arguments, 1);
  const profiler = new Profiler();
  profiler.run(fn);
  return profiler.report();
}
