import { checkFunction, checkOptions, refuseExtra } from "../checks/options.js";
import { checkProbability } from "../ops/dropout.js";
import { dropoutAdd } from "../ops/index.js";
import { dropoutAddNorm } from "../ops/norm.js";
import type { Tensor } from "../tensor/tensor.js";
import { LayerNorm } from "./basic.js";
import { Module } from "./module.js";
import { checkChild, PART_OPTIONS } from "./options.js";

/** The options of `AddNorm`. */
export interface AddNormOptions {
  /** Default 512. */
  dModel?: number;
  /** On the sublayer's output. Default 0.1. */
  dropout?: number;
  /** Normalise the sublayer's input instead of the sum. Default false, as in the paper. */
  normFirst?: boolean;
  /** The options of its `LayerNorm`; or the norm to use. */
  eps?: number;
  bias?: boolean;
  norm?: LayerNorm;
}

/**
 * The "Add & Norm" of Figure 1, around a sublayer: LayerNorm(x + Dropout(Sublayer(x))).
 * With `normFirst` it is x + Dropout(Sublayer(LayerNorm(x))), which bears higher learning rates.
 */
export class AddNorm extends Module {
  norm: LayerNorm;
  normFirst: boolean;
  dropout: number;

  constructor(options: AddNormOptions = {}) {
    refuseExtra("AddNorm", arguments, 1);
    super();
    checkOptions("AddNorm", options, [...PART_OPTIONS, "norm"]);
    const { dModel = 512, dropout = 0.1, normFirst = false, eps, bias, norm } = options;
    this.norm = checkChild("AddNorm: norm", norm) ?? new LayerNorm(dModel, { eps, bias });
    this.normFirst = normFirst;
    this.dropout = checkProbability("AddNorm", dropout);
  }

  forward(x: Tensor, sublayer: (x: Tensor) => Tensor): Tensor {
    refuseExtra("AddNorm.forward", arguments, 2);
    checkFunction("AddNorm: sublayer", sublayer);
    const p = this.training ? this.dropout : 0;
    if (this.normFirst) return dropoutAdd(sublayer(this.norm.forward(x)), x, p);
    if (!this.norm.isPlain(LayerNorm)) return this.norm.forward(dropoutAdd(sublayer(x), x, p));
    return dropoutAddNorm(sublayer(x), x, p, this.norm);
  }
}
