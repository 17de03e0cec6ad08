// Rotary positions (Su et al., 2021).
import { defineOp, type Gradient } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { launch } from "../native/launch.js";
import { asIndices, tensor } from "../tensor/create.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { contiguous, converted, denseRows, empty, expand } from "../tensor/kernels.js";
import { broadcastsTo, show } from "../tensor/layout.js";
import { checkFloating, checkIndices, checkTogether, Tensor } from "../tensor/tensor.js";
import { composite, fused } from "./fused.js";
import { concat, stack } from "./shape.js";

/** The options of `rotary`. */
export interface RotaryOptions {
  /** Pair p turns by base^(−2p / width) radians for each position. Default 10,000. */
  base?: number;
  /** Pairs are neighbours, as in GPT-J. By default they are half a head apart, as in Llama. */
  interleaved?: boolean;
  /** In place of `base`, the radians for each pair. With fewer than width / 2, the rest of a head is not turned. */
  frequencies?: Tensor;
}

const KEYS = ["base", "interleaved", "frequencies"];

type Arguments = [x: Tensor, positions: Tensor, frequencies: Tensor | undefined, base: number, interleaved: boolean];

function twin(...[x, positions, frequencies, base, interleaved]: Arguments): Tensor {
  const like = { dtype: accumulatorOf(x.dtype), device: x.device };
  const pairs = frequencies?.size ?? x.dims[x.dims.length - 1] / 2;
  const speeds =
    frequencies ??
    tensor(
      Float64Array.from({ length: pairs }, (_, p) => base ** (-p / pairs)),
      like,
    );
  const angles = positions
    .to(like.dtype)
    .reshape([...positions.dims, 1, 1])
    .mul(speeds.to(like.dtype));
  const [cos, sin, wide] = [angles.cos(), angles.sin(), x.to(like.dtype)];
  const [axis, heads] = [interleaved ? -1 : -2, x.dims.slice(0, -1)];
  const paired = wide.slice(-1, 0, 2 * pairs).reshape([...heads, ...(interleaved ? [pairs, 2] : [2, pairs])]);
  const [a, b] = [0, 1].map((i) => paired.slice(axis, i, i + 1).squeeze(axis));
  const turned = stack([a.mul(cos).sub(b.mul(sin)), b.mul(cos).add(a.mul(sin))], axis);
  return concat([turned.reshape([...heads, 2 * pairs]), wide.slice(-1, 2 * pairs)], -1).to(x.dtype);
}

/** The gradient of a turn is the opposite turn. */
const turn = defineOp(
  "rotary",
  (context, inverse: boolean, ...[x, at, speeds, base, interleaved]: Arguments) => {
    const [positions, frequencies] = [context.save(at), speeds && context.save(speeds)];
    const table = frequencies && contiguous(converted(frequencies, accumulatorOf(x.dtype)));
    const value = empty(x.dims, x);
    launch("rotary", value, denseRows(x), expand(positions, x.dims.slice(0, -2)), table, base, interleaved, inverse);
    return {
      value,
      backward: (dy): Gradient[] => [turn(!inverse, dy, positions, frequencies, base, interleaved), null, null],
    };
  },
  { higherOrder: true },
);

const rotaryOp = fused((...args: Arguments) => turn(false, ...args), twin);

function checkFrequencies(x: Tensor, frequencies: Tensor | undefined): void {
  const width = x.dims[x.dims.length - 1];
  if (frequencies === undefined) {
    if (width % 2 !== 0) throw new RangeError(`rotary: the heads of ${show(x.dims)} have an odd width`);
    return;
  }
  checkFloating("rotary", frequencies);
  checkTogether("rotary", x, frequencies);
  if (frequencies.dims.length !== 1 || 2 * frequencies.size > width) {
    throw new RangeError(`rotary: frequencies ${show(frequencies.dims)} must be a list of at most ${width} / 2`);
  }
}

/** Turns each pair of elements of x [...tokens, heads, width] by an angle that grows with its token's position. */
export function rotary(x: Tensor, positions: Tensor | ArrayLike<number>, options: RotaryOptions = {}): Tensor {
  refuseExtra("rotary", arguments, 3);
  const { base = 1e4, interleaved = false, frequencies } = checkOptions("rotary", options, KEYS);
  checkFloating("rotary", x);
  if (x.dims.length < 2) throw new RangeError(`rotary: ${show(x.dims)} must be [...tokens, heads, width]`);
  if (!Number.isFinite(base) || base <= 0) throw new RangeError(`rotary: base must be above 0, got ${describe(base)}`);
  if (frequencies && options.base !== undefined) throw new TypeError("rotary: give base or frequencies, not both");
  checkFrequencies(x, frequencies);
  return composite(() => {
    const at = positions instanceof Tensor ? positions : asIndices("rotary", "the positions", positions, x.device);
    checkIndices("rotary", "the positions", at);
    checkTogether("rotary", x, at);
    if (!broadcastsTo(at.dims, x.dims.slice(0, -2))) {
      throw new RangeError(
        `rotary: positions ${show(at.dims)} do not fit [...tokens, heads, width] of ${show(x.dims)}`,
      );
    }
    // The kernel has no gradient for frequencies that are learned.
    const op = frequencies?.requiresGrad && mode.recording ? twin : rotaryOp;
    return op(x, at, frequencies, base, Boolean(interleaved));
  });
}
