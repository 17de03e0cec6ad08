// The small modules that layers are made of.

import { checkProbability } from "../ops/dropout.js";
import { type Activation, dropout, embedding, layerNorm, linear } from "../ops/index.js";
import { ones, zeros } from "../tensor/create.js";
import { describe } from "../tensor/dtype.js";
import { checkOptions } from "../tensor/options.js";
import { randn } from "../tensor/random.js";
import type { Tensor } from "../tensor/tensor.js";
import { uniform } from "./init.js";
import { checkSizes, Module, parameter } from "./module.js";

/** x · weightᵀ + bias. Both start uniform within ±1 / √inputs. */
export class Linear extends Module {
  /** [outputs, inputs]. To tie it to another module's, assign that one here. */
  weight: Tensor;
  readonly bias: Tensor | undefined;

  constructor(inputs: number, outputs: number, options: { bias?: boolean } = {}) {
    super();
    const { bias = true } = checkOptions("Linear", options, ["bias"]);
    checkSizes("Linear", { inputs, outputs });
    this.weight = uniform(parameter(zeros([outputs, inputs])), inputs ** -0.5);
    this.bias = bias ? uniform(parameter(zeros([outputs])), inputs ** -0.5) : undefined;
  }

  /** An `activation` is applied as the product is written. */
  forward(x: Tensor, options?: { activation?: Activation }): Tensor {
    return linear(x, this.weight, this.bias, options);
  }
}

/** A learned vector for each id. They start standard normal. */
export class Embedding extends Module {
  weight: Tensor;

  constructor(count: number, width: number) {
    super();
    checkSizes("Embedding", { count, width });
    this.weight = parameter(randn([count, width]));
  }

  forward(ids: Tensor): Tensor {
    return embedding(this.weight, ids);
  }
}

/** Normalises the last axis, then scales and shifts it by learned vectors. */
export class LayerNorm extends Module {
  readonly weight: Tensor;
  readonly bias: Tensor;
  readonly eps: number;

  constructor(width: number, options: { eps?: number } = {}) {
    super();
    const { eps = 1e-5 } = checkOptions("LayerNorm", options, ["eps"]);
    checkSizes("LayerNorm", { width });
    this.weight = parameter(ones([width]));
    this.bias = parameter(zeros([width]));
    this.eps = eps;
  }

  forward(x: Tensor): Tensor {
    return layerNorm(x, this.weight, this.bias, { eps: this.eps });
  }
}

/** Dropout in training, and nothing after `eval()`. */
export class Dropout extends Module {
  p: number;

  constructor(p = 0.5) {
    super();
    this.p = checkProbability("Dropout", p);
  }

  forward(x: Tensor): Tensor {
    return dropout(x, this.training ? this.p : 0);
  }
}

/** A module, or a plain function such as `relu`. */
export type Step = (Module & { forward(x: Tensor): Tensor }) | ((x: Tensor) => Tensor);

/** Feeds each step's output to the next. The steps may be given one by one or as an array. */
export class Sequential extends Module {
  readonly layers: readonly Step[];

  constructor(...layers: (Step | readonly Step[])[]) {
    super();
    this.layers = layers.flat();
    for (const layer of this.layers) {
      if (layer instanceof Module || typeof layer === "function") continue;
      throw new TypeError(`Sequential: expected modules and functions, got ${describe(layer)}`);
    }
  }

  forward(x: Tensor): Tensor {
    return this.layers.reduce<Tensor>((h, layer) => (typeof layer === "function" ? layer(h) : layer.forward(h)), x);
  }
}
