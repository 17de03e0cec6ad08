// Modules from a checkpoint, a tensor at a time, with no random start and no second copy.
import { noGrad } from "../autograd/mode.js";
import type { Device } from "../native/devices.js";
import { Embedding, init, LayerNorm, Linear, parameter, RMSNorm } from "../nn/index.js";
import { packLayers, type WeightFormat } from "../nn/pack.js";
import { concat } from "../ops/index.js";
import { zeros } from "../tensor/create.js";
import { isFloating } from "../tensor/dtype.js";
import { type Shape, sameShape, show } from "../tensor/layout.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";

/** Stored tensors. Each is read when it is asked for, on the CPU and contiguous. */
export interface Checkpoint {
  readonly names: readonly string[];
  read(name: string): Tensor;
}

/** For each form: the shape that a part is stored in, and the ways from the checkpoint and back to it. */
const FORMS = {
  plain: { shape: (own: Shape) => own, read: (x: Tensor) => x, write: (x: Tensor) => x },
  transposed: {
    shape: (own: Shape) => own.toReversed(),
    read: (x: Tensor) => x.transpose(),
    write: (x: Tensor) => x.transpose(),
  },
  row: { shape: (own: Shape) => [1, ...own], read: (x: Tensor) => x.squeeze(0), write: (x: Tensor) => x.unsqueeze(0) },
};

/** What a parameter was made of: the stored tensors that lie along its first axis. */
export interface Source {
  parts: readonly { name: string; rows: number }[];
  /** How each is stored: as it is; a matrix transposed; or a vector as a matrix of one row. */
  form: keyof typeof FORMS;
  /** Whether the parameter has been written to since it was read. */
  changed(): boolean;
  /** A type that holds all its stored values. */
  stored: "float32" | "bfloat16";
}

/** The parameters that have been made, each with its source. */
export type Sources = Map<Tensor, Source>;

interface Place {
  device?: Device;
  /** Each layer is packed for inference as it is made. */
  format?: WeightFormat;
  prefix?: string;
  /** A prefix that the checkpoint may leave out. */
  optional?: string;
  /** Which tensors start at random: those that the checkpoint lacks, or all. */
  fresh?: "missing" | "all";
  sources?: Sources;
}

/** A checkpoint under a prefix. */
export class Weights {
  readonly #checkpoint: Checkpoint;
  readonly #place: Place;
  readonly sources: Sources;

  constructor(checkpoint: Checkpoint, place: Place = {}) {
    this.sources = place.sources ?? new Map();
    [this.#checkpoint, this.#place] = [checkpoint, { ...place, sources: this.sources }];
  }

  get device(): Device {
    return this.#place.device ?? "cpu";
  }

  #with(changes: Place): Weights {
    return new Weights(this.#checkpoint, { ...this.#place, ...changes });
  }

  #full(name: string): string {
    return (this.#place.prefix ?? "") + name;
  }

  under(name: string): Weights {
    return this.#with({ prefix: `${this.#full(name)}.` });
  }

  /** `under`, for the model's body, whose name a checkpoint with no head leaves out. */
  body(name: string): Weights {
    return this.#with({ prefix: `${name}.`, optional: `${name}.` });
  }

  /** For a layer that int8 would spoil. */
  exact(): Weights {
    return this.#with({ format: this.#place.format && "packed" });
  }

  /** For a new head. */
  fresh(which: Place["fresh"]): Weights {
    return this.#with({ fresh: which });
  }

  /** What the checkpoint calls a tensor. Old ones call a norm's `gamma` and `beta`. */
  #find(name: string): string | undefined {
    const full = this.#full(name);
    const old = full.replace(/(?<=LayerNorm\.)weight$/, "gamma").replace(/(?<=LayerNorm\.)bias$/, "beta");
    const spellings = [full, old].flatMap((each) => [each, each.slice(this.#place.optional?.length)]);
    return spellings.find((each) => this.#checkpoint.names.includes(each));
  }

  has(name: string): boolean {
    return this.#find(name) !== undefined;
  }

  #read(name: string, shape: Shape): Tensor {
    const [found, { fresh }] = [this.#find(name), this.#place];
    if (fresh === "all" || (fresh && !found))
      return shape.length > 1 ? init.normal(zeros(shape), { std: 0.02 }) : zeros(shape);
    if (!found) throw new Error(`the checkpoint has no ${this.#full(name)}`);
    const x = this.#checkpoint.read(found);
    if (!isFloating(x.dtype)) throw new TypeError(`${found} is ${x.dtype} in the checkpoint, not a floating type`);
    if (sameShape(x.shape, shape)) return x;
    throw new RangeError(`${found} is ${show(x.shape)} in the checkpoint, but the config makes it ${show(shape)}`);
  }

  /** A parameter, in float32. Each of its parts is [rows, ...rest]. */
  #joined(parts: Readonly<Record<string, number>>, rest: Shape, form: Source["form"] = "plain"): Tensor {
    let stored: Source["stored"] = "float32";
    const value = scope(() =>
      noGrad(() => {
        const all = Object.entries(parts).map(([name, rows]) =>
          FORMS[form].read(this.#read(name, FORMS[form].shape([rows, ...rest]))),
        );
        if (all.every(({ dtype }) => dtype === "bfloat16")) stored = "bfloat16";
        return (all.length > 1 ? concat(all) : all[0].contiguous()).to("float32").to(this.device);
      }),
    );
    const named = Object.entries(parts).map(([name, rows]) => ({ name: this.#full(name), rows }));
    const { store } = parameter(value);
    const { version } = store;
    // A tensor that has been moved to another type or device has been written once.
    const changed = (): boolean =>
      value.store === store ? store.version !== version : value.size > 64 && value.store.version > 1;
    this.sources.set(value, { parts: named, form, stored, changed });
    value.requiresGrad = !this.#place.format;
    return value;
  }

  tensor(name: string, [rows, ...rest]: Shape, form?: Source["form"]): Tensor {
    return this.#joined({ [name]: rows }, rest, form);
  }

  #packed(layer: Linear, tied: Embedding[] = []): Linear {
    const { format } = this.#place;
    if (format) packLayers([layer, ...tied], format, this.sources.get(layer.weight)?.stored);
    return layer;
  }

  /** One layer from those that `outputs` names, each with its number of outputs. */
  linear(inputs: number, outputs: Readonly<Record<string, number>>, { bias = true, transposed = false } = {}): Linear {
    const of = (last: string): Record<string, number> =>
      Object.fromEntries(Object.entries(outputs).map(([name, rows]) => [`${name}.${last}`, rows]));
    const weight = this.#joined(of("weight"), [inputs], transposed ? "transposed" : "plain");
    return this.#packed(new Linear(inputs, weight.shape[0], { weight, bias: bias && this.#joined(of("bias"), []) }));
  }

  /** A checkpoint keeps a shared matrix under any one of its `names`. */
  embedding(names: string | readonly string[], count: number, width: number, paddingIndex?: number): Embedding {
    const all = [names].flat().map((name) => `${name}.weight`);
    const weight = this.tensor(all.find((name) => this.has(name)) ?? all[0], [count, width]);
    return new Embedding(count, width, { weight, paddingIndex });
  }

  /** The layer that scores tokens. If it is `tied` it shares the embedding's matrix, unless another one is stored. */
  output(name: string, embedding: Embedding, tied: boolean, bias: Tensor | false = false): Linear {
    const shared = embedding.weight;
    const [count, width] = shared.shape;
    const stored = (): Tensor => this.#read(`${name}.weight`, shared.shape).to(shared.dtype).to(shared.device);
    const differs = (): boolean => scope(() => stored().ne(shared).data().includes(1));
    const own = !tied || (this.has(`${name}.weight`) && differs());
    const layer = new Linear(width, count, {
      weight: own ? this.tensor(`${name}.weight`, shared.shape) : shared,
      bias,
    });
    return this.#packed(layer, own ? [] : [embedding]);
  }

  layerNorm(name: string, width: number, eps: number): LayerNorm {
    const [weight, bias] = ["weight", "bias"].map((last) => this.tensor(`${name}.${last}`, [width]));
    return new LayerNorm(width, { weight, bias, eps });
  }

  rmsNorm(name: string, width: number, eps: number): RMSNorm {
    return new RMSNorm(width, { weight: this.tensor(`${name}.weight`, [width]), eps });
  }

  /** `count` layers, each made from the weights under `name.i`. */
  layers<Layer>(name: string, count: number, make: (weights: Weights, i: number) => Layer): Layer[] {
    const all: Layer[] = [];
    for (let i = 0; i < count; i++) all.push(make(this.under(`${name}.${i}`), i));
    return all;
  }
}

/** A parameter's value as the tensors that it was made of, by their names in a checkpoint. */
export function unjoin(value: Tensor, { parts, form }: Source): [string, Tensor][] {
  const pieces = value.detach().split(parts.map(({ rows }) => rows));
  return parts.map(({ name }, i) => [name, FORMS[form].write(pieces[i])]);
}
