// The small modules that layers are made of.

import { describe } from "../checks/describe.js";
import { checkCount, checkOptions, refuseExtra } from "../checks/options.js";
import type { Device } from "../native/devices.js";
import { checkProbability } from "../ops/dropout.js";
import { dropout, embedding, layerNorm, rmsNorm, where } from "../ops/index.js";
import type { PackedMatrix } from "../ops/packed-matrix.js";
import { ones, zeros } from "../tensor/create.js";
import { randn } from "../tensor/random.js";
import { scope } from "../tensor/scope.js";
import { Tensor } from "../tensor/tensor.js";
import { constant } from "./init.js";
import { Module } from "./module.js";
import { checkSizes } from "./options.js";
import { checkedParameter } from "./parameter.js";

/** What an `Embedding` starts with. */
export interface EmbeddingOptions {
  /** This id's vector starts at zero, and gets no gradient. */
  paddingIndex?: number;
  /** The tensor to use, [count, width]. */
  weight?: Tensor;
}

/** A learned vector for each id. They start standard normal. */
export class Embedding extends Module {
  weight: Tensor;
  /** @internal In place of the weight, if it is tied to an output layer, after `packWeights`. */
  packed: PackedMatrix | undefined;
  readonly paddingIndex: number | undefined;

  constructor(count: number, width: number, options: EmbeddingOptions = {}) {
    refuseExtra("Embedding", arguments, 3);
    super();
    const { paddingIndex: pad, weight } = checkOptions("Embedding", options, ["paddingIndex", "weight"]);
    checkSizes("Embedding", { count, width });
    if (pad !== undefined) checkCount("Embedding", "paddingIndex", pad, -count, count - 1);
    this.weight = checkedParameter("Embedding: weight", weight ?? randn([count, width]), [count, width]);
    const row = pad === undefined ? pad : (pad + count) % count;
    if (row !== undefined && !weight) scope(() => void constant(this.weight.detach().slice(0, row, row + 1), 0));
    this.paddingIndex = row;
  }

  /** Where its ids must be. */
  get device(): Device {
    return this.packed ? "cpu" : this.weight.device;
  }

  forward(ids: Tensor): Tensor {
    refuseExtra("Embedding.forward", arguments, 1);
    const y = this.packed ? this.packed.rows(ids) : embedding(this.weight, ids);
    return this.paddingIndex === undefined ? y : where(ids.eq(this.paddingIndex).unsqueeze(-1), y.detach(), y);
  }
}

/** What a norm starts with. */
export interface NormOptions {
  /** Added under the root. Default 1e-5. */
  eps?: number;
  /** The tensor to use, [width]. */
  weight?: Tensor;
}

/** Divides the last axis by its root mean square, then scales it by a learned vector. */
export class RMSNorm extends Module {
  weight: Tensor;
  readonly eps: number;

  constructor(width: number, options: NormOptions = {}) {
    refuseExtra("RMSNorm", arguments, 2);
    super();
    const { eps = 1e-5, weight } = checkOptions("RMSNorm", options, ["eps", "weight"]);
    checkSizes("RMSNorm", { width });
    this.weight = checkedParameter("RMSNorm: weight", weight ?? ones([width]), [width]);
    this.eps = eps;
  }

  forward(x: Tensor): Tensor {
    refuseExtra("RMSNorm.forward", arguments, 1);
    return rmsNorm(x, this.weight, { eps: this.eps });
  }
}

/** Normalises the last axis, then scales and shifts it by learned vectors. */
export class LayerNorm extends Module {
  weight: Tensor;
  bias?: Tensor;
  readonly eps: number;

  /** `bias` says whether there is one, by default true, or is the tensor to use. */
  constructor(width: number, options: NormOptions & { bias?: boolean | Tensor } = {}) {
    refuseExtra("LayerNorm", arguments, 2);
    super();
    const { eps = 1e-5, weight, bias = true } = checkOptions("LayerNorm", options, ["eps", "weight", "bias"]);
    checkSizes("LayerNorm", { width });
    this.weight = checkedParameter("LayerNorm: weight", weight ?? ones([width]), [width]);
    if (bias) this.bias = checkedParameter("LayerNorm: bias", bias instanceof Tensor ? bias : zeros([width]), [width]);
    this.eps = eps;
  }

  forward(x: Tensor): Tensor {
    refuseExtra("LayerNorm.forward", arguments, 1);
    return layerNorm(x, this.weight, this.bias, { eps: this.eps });
  }
}

/** Dropout in training, and nothing after `eval()`. */
export class Dropout extends Module {
  p: number;

  constructor(p = 0.5) {
    refuseExtra("Dropout", arguments, 1);
    super();
    this.p = checkProbability("Dropout", p);
  }

  forward(x: Tensor): Tensor {
    refuseExtra("Dropout.forward", arguments, 1);
    return dropout(x, this.training ? this.p : 0);
  }
}

/** A module, or a plain function such as `relu`. */
export type Step = (Module & { forward(x: Tensor): Tensor }) | ((x: Tensor) => Tensor);

/** Feeds each step's output to the next. The steps may be given one by one or as an array. */
export class Sequential extends Module {
  layers: Step[];

  constructor(...layers: (Step | readonly Step[])[]) {
    super();
    this.layers = layers.flat();
    for (const layer of this.layers) {
      if (layer instanceof Module || typeof layer === "function") continue;
      throw new TypeError(`Sequential: expected modules and functions, got ${describe(layer)}`);
    }
  }

  forward(x: Tensor): Tensor {
    refuseExtra("Sequential.forward", arguments, 1);
    return this.layers.reduce<Tensor>((h, layer) => (typeof layer === "function" ? layer(h) : layer.forward(h)), x);
  }
}
