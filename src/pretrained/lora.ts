// LoRA (Hu et al., 2021): a frozen weight W acts as W + (α / r) B A, where only the thin matrices A and B are learned.
import { noGrad } from "../autograd/mode.js";
import { describe } from "../checks/describe.js";
import { checkCount, checkOptions, refuseExtra } from "../checks/options.js";
import { PretrainedModel } from "../models/pretrained.js";
import { Linear, Module, parameter } from "../nn/index.js";
import { smallParameter } from "../nn/linear.js";
import { activate } from "../ops/activation.js";
import { concat, type LinearOptions, linear } from "../ops/index.js";
import { zeros } from "../tensor/create.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";

/** Options of `addLora`. */
export interface LoraOptions {
  /** Default 8. */
  rank?: number;
  /** An adapter's product is scaled by alpha / rank. By default it is the rank. */
  alpha?: number;
  /** The layers to adapt, by the ends of their names here or in the checkpoint. By default, queries and values. */
  targets?: readonly string[];
}

/** Some of a layer's outputs, which a checkpoint has as a layer of their own, such as the queries of `qkv`. */
interface Part {
  name: string;
  first: number;
  rows: number;
}

/** A is [rank, inputs], and B is [rows, rank]. */
export type Adapter = Part & { a: Tensor; b: Tensor };

/** What each family calls the layers that peft adapts by default, and last what heed's own Transformer does. */
const QUERIES_AND_VALUES = ["q", "v", "query", "value", "q_proj", "v_proj", "q_lin", "v_lin", "c_attn", "qkv"];

/** A `Linear` with adapters on some of its outputs. */
export class LoraLinear extends Linear {
  /** @internal */
  static override readonly takesOptions = true;

  constructor(
    { weight, bias }: Linear,
    readonly adapters: readonly Adapter[],
    readonly rank: number,
    readonly alpha: number,
  ) {
    super(weight.shape[1], weight.shape[0], { weight, bias: bias ?? false });
  }

  /** The adapters as one A and one B, which is zero outside each one's own rows. So the input is read only once. */
  #joined(): [a: Tensor, b: Tensor] {
    const outputs = this.weight.shape[0];
    const gap = (rows: number, { dtype, device }: Tensor): Tensor => zeros([rows, this.rank], { dtype, device });
    const columns = this.adapters.map(({ b, first, rows }) =>
      concat([gap(first, b), b, gap(outputs - first - rows, b)]),
    );
    return [concat(this.adapters.map(({ a }) => a)), concat(columns, 1).mul(this.alpha / this.rank)];
  }

  override forward(x: Tensor, { activation, outputs }: LinearOptions = {}): Tensor {
    const [a, b] = this.#joined();
    const y = linear(x, this.weight, this.bias, { outputs }).add(linear(linear(x, a), b, null, { outputs }));
    return activation ? activate(y, activation) : y;
  }

  /** The weight that does alone what this layer does. */
  merged(): Tensor {
    const merge = (): Tensor => {
      const [a, b] = this.#joined();
      return this.weight.add(b.matmul(a));
    };
    return noGrad(() => scope(merge));
  }
}

/** The layers that have adapters, by name. */
export function loraLayers(model: Module): [string, LoraLinear][] {
  return [...model.namedModules()].filter((entry): entry is [string, LoraLinear] => entry[1] instanceof LoraLinear);
}

/** The parameters that `addLora` froze, for `mergeLora` to thaw. */
const frozen = new WeakMap<Module, Tensor[]>();

/** The models whose weights have been trained, or had an adapter merged into them, and so are no longer those of their checkpoint. */
export const changedModels = new WeakSet<Module>();

function checkModel(op: string, model: Module): void {
  if (!(model instanceof Module)) throw new TypeError(`${op}: expected a model, got ${describe(model)}`);
}

/** The head of a classifier, which is learned whole. */
export function headOf(model: Module): Module | undefined {
  return model instanceof PretrainedModel && model.labels.length > 0 ? model.output : undefined;
}

function partsOf(model: Module, path: string, { weight }: Linear): Part[] {
  const source = model instanceof PretrainedModel ? model.sources.get(weight) : undefined;
  let next = 0;
  return (source?.parts ?? [{ name: path, rows: weight.shape[0] }]).map(({ name, rows }) => {
    next += rows;
    return { name: name.replace(/\.weight$/, ""), first: next - rows, rows };
  });
}

/** The layers that `targets` name, each with those of its parts. */
function chooseLayers(model: Module, targets: readonly string[] | undefined): [string, Linear, Part[]][] {
  const [modules, head] = [[...model.namedModules()], [...(headOf(model)?.namedModules().values() ?? [])]];
  const unused = new Set(targets);
  const chosen = modules.flatMap(([path, layer]): [string, Linear, Part[]][] => {
    if (!(layer instanceof Linear) || !path || head.includes(layer)) return [];
    const known = model instanceof PretrainedModel && !targets;
    const parts = partsOf(model, path, layer).filter(({ name }) => {
      const named = (targets ?? QUERIES_AND_VALUES).filter((end) =>
        (known ? [name] : [name, path]).some((each) => `.${each}`.endsWith(`.${end}`)),
      );
      for (const end of named) unused.delete(end);
      return named.length > 0;
    });
    if (parts.length === 0) return [];
    if (!layer.isPlain(Linear)) throw new Error(`addLora: ${path} is no plain Linear: it has been replaced or hooked`);
    if (modules.some(([, other]) => other !== layer && "weight" in other && other.weight === layer.weight)) {
      throw new Error(`addLora: ${path} shares its weight with another module, so an adapter could not be merged`);
    }
    return [[path, layer, parts]];
  });
  if (chosen.length > 0 && unused.size === 0) return chosen;
  throw new Error(
    `addLora: the model has no Linear named ${[...(targets ? unused : QUERIES_AND_VALUES)].join(" or ")}`,
  );
}

/** Freezes a model, but for a classifier's head, and gives some of its layers adapters that at first change nothing. */
export function addLora<M extends Module>(model: M, options: LoraOptions = {}): M {
  refuseExtra("addLora", arguments, 2);
  checkModel("addLora", model);
  const { rank = 8, alpha = rank, targets } = checkOptions("addLora", options, ["rank", "alpha", "targets"]);
  checkCount("addLora", "rank", rank, 1);
  if (!(Number.isFinite(alpha) && alpha > 0))
    throw new RangeError(`addLora: alpha must be above 0, got ${describe(alpha)}`);
  if (
    targets !== undefined &&
    !(Array.isArray(targets) && targets.length > 0 && targets.every((name) => typeof name === "string"))
  ) {
    throw new TypeError(`addLora: targets must be an array of names, got ${describe(targets)}`);
  }
  if (loraLayers(model).length > 0) throw new Error("addLora: the model has adapters already: call mergeLora first");

  const adapted = chooseLayers(model, targets).map(([path, layer, parts]) => {
    const { dtype, device, shape } = layer.weight;
    const adapters = parts.map((part) => ({
      ...part,
      a: parameter(scope(() => smallParameter([rank, shape[1]], shape[1]).detach().to(dtype).to(device))),
      b: parameter(zeros([part.rows, rank], { dtype, device })),
    }));
    return [path, new LoraLinear(layer, adapters, rank, alpha).train(layer.training)] as const;
  });
  const head = headOf(model)?.parameters() ?? [];
  const rest = model.parameters().filter((x) => x.requiresGrad && !head.includes(x));
  for (const x of rest) [x.grad, x.requiresGrad] = [null, false];
  frozen.set(model, rest);
  if (model instanceof PretrainedModel && rest.some((x) => model.sources.get(x)?.changed() ?? true))
    changedModels.add(model);
  for (const [path, layer] of adapted) model.setModule(path, layer);
  return model;
}

/** Adds the adapters to their weights and removes them. The model gives the same results, and all of it learns again. */
export function mergeLora<M extends Module>(model: M): M {
  refuseExtra("mergeLora", arguments, 1);
  checkModel("mergeLora", model);
  for (const [path, layer] of loraLayers(model)) {
    const { weight, bias = false, adapters } = layer;
    scope(() => void weight.assign(layer.merged()));
    model.setModule(path, new Linear(weight.shape[1], weight.shape[0], { weight, bias }).train(layer.training));
    for (const { a, b } of adapters) for (const x of [a, b]) x.dispose();
    changedModels.add(model);
  }
  for (const x of frozen.get(model) ?? []) x.requiresGrad = true;
  frozen.delete(model);
  return model;
}
