// Laying a model's weights out once, for inference.

import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { PackedMatrix } from "../ops/packed-matrix.js";
import type { Tensor } from "../tensor/tensor.js";
import { Embedding } from "./basic.js";
import { Linear } from "./linear.js";
import { Module } from "./module.js";
import { packedError, packedLayers } from "./state.js";

/** "packed" changes results only by rounding. "int8" is smaller and quicker still. */
export type WeightFormat = "packed" | "int8";

/** A layer with fewer, such as a classifier's last, costs nothing to keep exact. */
const FEWEST_INT8_OUTPUTS = 16;

/** Returns `weights`, which a user has asked `op` for. Only the CPU has these formats. */
export function checkWeightFormat(
  op: string,
  weights: WeightFormat | undefined,
  device: string,
): WeightFormat | undefined {
  if (weights !== undefined && weights !== "packed" && weights !== "int8")
    throw new TypeError(`${op}: weights must be "packed" or "int8", got ${describe(weights)}`);
  if (weights && device !== "cpu") throw new Error(`${op}: ${weights} weights run only on the CPU, not on ${device}`);
  return weights;
}

/** The format for a model that only a task will run: the one that was asked for, or else the quickest exact one. */
export function forInference<Options extends { device?: string; weights?: WeightFormat }>(options: Options): Options {
  return { ...options, weights: options.weights ?? ((options.device ?? "cpu") === "cpu" ? "packed" : undefined) };
}

/** Gives the layers that hold one weight a packed matrix in its place, and frees it. `stored` holds all its values. */
export function packLayers(
  layers: readonly (Linear | Embedding)[],
  weights: WeightFormat,
  stored: "float32" | "bfloat16" = "float32",
): void {
  const { weight } = layers[0];
  const packed = new PackedMatrix(
    weight,
    weights === "int8" && weight.shape[0] >= FEWEST_INT8_OUTPUTS ? weights : stored,
  );
  for (const layer of layers) {
    layer.packed = packed;
    packedLayers.add(layer);
    const refuse = (): never => {
      throw packedError(`${layer.constructor.name}.weight`);
    };
    Object.defineProperty(layer, "weight", { get: refuse, set: refuse, enumerable: false });
  }
  weight.dispose();
}

/**
 * Readies a model for inference on the CPU. The weight of each `Linear` is replaced by a packed matrix, which an
 * embedding that is tied to it shares, and nothing is learned any more.
 */
export function packWeights<Model extends Module>(model: Model, options: { weights?: WeightFormat } = {}): Model {
  refuseExtra("packWeights", arguments, 2);
  const op = "packWeights";
  const { weights = "packed" } = checkOptions(op, options, ["weights"]);
  if (!(model instanceof Module)) throw new TypeError(`${op}: expected a module, got ${describe(model)}`);
  const parameters = model.parameters();
  for (const { device, dtype } of parameters) {
    checkWeightFormat(op, weights, device);
    if (dtype !== "float32") throw new TypeError(`${op}: the model must be float32, not ${dtype}`);
  }
  const holders = new Map<Tensor, Module[]>();
  for (const module of model.namedModules().values()) {
    const own = module instanceof Linear && !module.packed ? [module.weight] : Object.values(module).flat();
    for (const x of own) holders.set(x, [...(holders.get(x) ?? []), module]);
  }
  for (const x of parameters) {
    x.requiresGrad = false;
    // Any other class may read its weight.
    const layers = holders.get(x) ?? [];
    const plain = layers.every((layer) => [Linear, Embedding].some((kind) => layer.isPlain(kind)));
    if (plain && layers.some((layer) => layer instanceof Linear)) packLayers(layers as Linear[], weights);
  }
  return model;
}
