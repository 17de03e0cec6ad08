// The generator behind `rand`, `randn` and dropout. Its whole state is a seed and a count of the calls made so far.
import { randomInt } from "node:crypto";
import { checkCount, refuseExtra } from "../checks/options.js";
import type { Device } from "../native/devices.js";
import { launch } from "../native/launch.js";
import { cannotRepeat, currentRecording, everyRun } from "../native/observers.js";
import { allocate, type TensorOptions, uploadedEachRun } from "./create.js";
import { empty, mapInto } from "./kernels.js";
import type { Shape } from "./layout.js";
import { checkFloating, type Tensor } from "./tensor.js";

/** Everything that decides the next random numbers. It can be stored as JSON. */
export interface RngState {
  seed: number;
  calls: number;
}

const LARGEST_BFLOAT16_BELOW_ONE = 1 - 2 ** -8;

let state: RngState = { seed: randomInt(2 ** 47), calls: 0 };

/** Makes every later random draw a function of `seed`. Without it, each process starts from a seed of its own. */
export function manualSeed(seed: number): void {
  refuseExtra("manualSeed", arguments, 1);
  cannotRepeat("call manualSeed");
  state = { seed: checkCount("manualSeed", "the seed", seed, 0), calls: 0 };
}

/** A copy of the generator's state. */
export function getRngState(): RngState {
  refuseExtra("getRngState", arguments, 0);
  return { seed: state.seed, calls: state.calls };
}

/** Puts the generator back where `getRngState` found it. */
export function setRngState(saved: RngState): void {
  refuseExtra("setRngState", arguments, 1);
  cannotRepeat("call setRngState");
  state = {
    seed: checkCount("setRngState", "seed", saved?.seed, 0),
    calls: checkCount("setRngState", "calls", saved.calls, 0),
  };
}

/** A kernel's share of the generator. With an origin, the seed is read there, and calls are counted from there. */
export type Stream = readonly [seed: number, call: number, origin: Tensor | undefined];

/** For a kernel that draws nothing. */
export const NO_STREAM: Stream = [0, 0, undefined];

/** Each recording's copy of the state on a device, with the count of calls at which it was first made. */
const origins = new WeakMap<object, Map<Device, { first: number; origin: Tensor }>>();

/** Where this process's dropout starts among the 2⁴⁸ calls of a seed. */
let dropoutStart = 0;

/** Gives each of 2¹⁴ ranks its own dropout. `rand` and `randn` stay the same on all of them. */
export function setDropoutRank(rank: number): void {
  dropoutStart = (rank % 2 ** 14) * 2 ** 34;
}

let redrawing = false;

/** Runs `fn` on the numbers that were drawn after `from`, and leaves the generator alone. In a replay, so it is too. */
export function redraw<T>(from: RngState, fn: () => T): T {
  const before = { state, redrawing };
  [state, redrawing] = [{ ...from }, true];
  try {
    return fn();
  } finally {
    ({ state, redrawing } = before);
  }
}

/** The stream for one kernel to draw from. A replay draws what the same call would have drawn if it had been run. */
export function nextStream(device: Device, skip = dropoutStart): Stream {
  const recording = currentRecording();
  if (!recording) return [state.seed, skip + state.calls++, undefined];
  const known = origins.get(recording) ?? new Map();
  const words = (): Int32Array => new Int32Array(BigInt64Array.of(BigInt(state.seed), BigInt(state.calls)).buffer);
  const start = known.get(device) ?? {
    first: state.calls,
    origin: uploadedEachRun([4], { dtype: "int32", device }, words),
  };
  origins.set(recording, known.set(device, start));
  const call = state.calls - start.first;
  if (redrawing) state.calls++;
  else everyRun(() => state.calls++);
  return [0, skip + call, start.origin];
}

function draw(x: Tensor, normal: boolean, low = 0, high = 0): Tensor {
  const flat = { store: x.store, dtype: x.dtype, offset: x.offset, dims: [x.size], strides: [1] };
  launch("random", flat, ...nextStream(x.device, 0), normal, low, high);
  return x;
}

function random(op: "rand" | "randn", shape: Shape, options: TensorOptions): Tensor {
  const x = allocate(op, shape, options);
  checkFloating(op, x);
  draw(x, op === "randn");
  return op === "rand" && x.dtype === "bfloat16" ? mapInto(x, "minimum", x, LARGEST_BFLOAT16_BELOW_ONE) : x;
}

/** Numbers drawn uniformly from [0, 1). */
export function rand(shape: Shape, options: TensorOptions = {}): Tensor {
  refuseExtra("rand", arguments, 2);
  return random("rand", shape, options);
}

/** Numbers drawn from the standard normal distribution. */
export function randn(shape: Shape, options: TensorOptions = {}): Tensor {
  refuseExtra("randn", arguments, 2);
  return random("randn", shape, options);
}

/** Whole numbers drawn uniformly from `low` up to but not including `high`, as int32 unless `options.dtype` says otherwise. */
export function randint(low: number, high: number, shape: Shape, options: TensorOptions = {}): Tensor {
  refuseExtra("randint", arguments, 4);
  checkCount("randint", "low", low, -(2 ** 31), 2 ** 31 - 1);
  checkCount("randint", "high", high, low + 1, 2 ** 31);
  const x = allocate("randint", shape, options, "int32");
  if (x.dtype === "int32") return draw(x, false, low, high);
  using whole = draw(empty(x.dims, x, "int32"), false, low, high);
  return mapInto(x, "copy", whole);
}
