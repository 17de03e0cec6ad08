// A row of the table, and how to evaluate one in any type, on any device, and with its inputs in any layout.
import { autocast, full, manualSeed, scope, Tensor, tensor, unfused } from "../../../src/index.js";
import { Module } from "../../../src/nn/index.js";
import { sizeOf } from "../../../src/tensor/layout.js";
import { generator } from "../../helpers.js";

/**
 * `name` starts with the export that the row covers. `build(make)` lists the arguments of `run`, which gives a tensor.
 * Gradients are checked for each argument from `make` that wants one, and for the parameters of each module.
 */
export function row(name, build, run) {
  return { name, covers: /^\w+/.exec(name)[0], build, run, large: false };
}

/** A row with too many elements for a whole Jacobian. It is checked along one direction for each input. */
export function large(name, build, run) {
  return { ...row(name, build, run), large: true };
}

/** Ways to lay a contiguous tensor out. The broadcast ones change its values, so compare them with `compact` copies. */
export const LAYOUTS = {
  transposed(x) {
    const axes = [...x.shape.keys()].reverse();
    return x.permute(axes).contiguous().permute(axes);
  },
  sliced(x) {
    const inner = (part, size, axis) => part.slice(axis, 1, size + 1);
    return x.shape
      .reduce(
        inner,
        filler(
          x,
          x.shape.map((size) => size + 2),
        ),
      )
      .assign(x);
  },
  stepped: (x) =>
    filler(x, [...x.shape, 2])
      .slice(-1, 1)
      .squeeze(-1)
      .assign(x),
  "broadcast rows": (x) => (x.shape.length > 0 ? x.slice(0, 0, 1).expand(x.shape) : x),
  "broadcast columns": (x) => (x.shape.length > 0 ? x.slice(-1, 0, 1).expand(x.shape) : x),
};

/** Values that spoil the result of any kernel that strays outside its view. */
function filler({ dtype, device }, shape) {
  return full(shape, { int32: -7, bool: 1 }[dtype] ?? NaN, { dtype, device });
}

/** Cuts values to eight significant bits, which every floating type holds exactly. */
function coarsen(values) {
  const bits = new Int32Array(values.buffer);
  for (let i = 0; i < bits.length; i++) bits[i] &= 0xffff0000;
  return values;
}

/** Makes a row's inputs. The same calls give the same values, whatever the settings. */
function maker({ dtype = "float64", device = "cpu", layout = undefined, compact = false }, seed) {
  const next = generator(seed);
  const draw = (shape, low = 0, high = 1) => {
    const values = new Float32Array(sizeOf(shape));
    for (let i = 0; i < values.length; i++) values[i] = low + (high - low) * next();
    return values;
  };
  const place = (values, shape, type) => {
    const x = tensor(values, { shape, device }).to(type);
    const laid = layout ? LAYOUTS[layout](x) : x;
    return compact ? laid.clone() : laid;
  };
  const learned = (x) => Object.assign(x, { requiresGrad: true });
  const constant = (shape, low = -1, high = 1, type = dtype) => place(coarsen(draw(shape, low, high)), shape, type);
  return {
    constant,
    real: (shape, low = -1, high = 1) => learned(constant(shape, low, high)),
    /** Up to 256 values with no two alike, for ops that choose between elements. */
    distinct(shape) {
      const ranks = draw(shape).map((x, _, all) => all.filter((y) => y < x).length);
      return learned(
        place(
          ranks.map((rank) => rank / 8 - 1),
          shape,
          dtype,
        ),
      );
    },
    ids: (shape, count) => place(draw(shape, 0, count).map(Math.floor), shape, "int32"),
    mask: (shape) =>
      place(
        draw(shape).map((x) => Number(x < 0.7)),
        shape,
        "bool",
      ),
    /** Lengths or offsets, as a tensor. */
    indices: (values) => tensor(values, { dtype: "int32", device }),
    /** The module with every parameter redrawn, so that no bias is zero and no gain is one. */
    module(module) {
      for (const x of module.parameters()) {
        const bound = x.shape.length > 1 ? x.shape.at(-1) ** -0.5 : 1;
        x.assign(tensor(coarsen(draw(x.shape, -bound, bound)), { shape: x.shape }));
      }
      return module.to(dtype).to(device);
    },
  };
}

/** Calls `use` with a row's leaves, its seeded forward pass, and a source of further tensors. Then frees them all. */
export function withRow({ build, run }, settings, use) {
  return scope(() => {
    const args = build(maker(settings, 1));
    const owned = args.flatMap((arg) => (arg instanceof Module ? [...arg.stateDict().values()] : [arg]));
    const tensors = owned.filter((x) => x instanceof Tensor);
    const forward = () => {
      manualSeed(7);
      return autocast(settings.autocast ?? "float32", () =>
        settings.unfused ? unfused(() => run(...args)) : run(...args),
      );
    };
    try {
      return use({ leaves: tensors.filter((x) => x.requiresGrad), forward, make: maker(settings, 2) });
    } finally {
      for (const x of tensors) x.dispose();
    }
  });
}

/**
 * A row's value, and its gradients for a fixed incoming one, as typed arrays.
 * The settings are `dtype`, `device`, `autocast`, `unfused`, a `layout` and `compact`; `passes`, the number of backward passes to
 * add up; and `only`, the index of the one leaf that is to want a gradient.
 */
export function evaluate(row, settings = {}) {
  const { passes = 1, only } = settings;
  return withRow(row, settings, ({ leaves, forward, make }) => {
    for (const [i, x] of leaves.entries()) x.requiresGrad = i === (only ?? i);
    const y = forward();
    const dy = make.constant(y.shape, -1, 1, y.dtype);
    y.backward(dy);
    for (let pass = 1; pass < passes; pass++) forward().backward(dy);
    return { shape: y.shape, value: y.data(), gradients: leaves.map((x) => x.grad?.data()) };
  });
}
