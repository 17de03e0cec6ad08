import { checkOptions, refuseExtra } from "../checks/options.js";
import { checkActivation } from "../ops/activation.js";
import type { Activation } from "../ops/index.js";
import type { Tensor } from "../tensor/tensor.js";
import { Dropout } from "./basic.js";
import { activated, gated, type Linear, throughBoth, xavierLinear } from "./linear.js";
import { Module } from "./module.js";
import { checkChild, checkSizes, PART_OPTIONS } from "./options.js";

/** The sizes, activation and dropout of a `FeedForward`. */
export interface FeedForwardOptions {
  /** Default 512. */
  dModel?: number;
  /** The width between the two layers. Default 2048. */
  dFF?: number;
  /** Default "relu", or for a gated block "silu". */
  activation?: Activation;
  /** Between the two layers. Default 0, as in the paper. */
  dropout?: number;
  /** Whether the layers have biases. Default true, or for a gated block false. */
  bias?: boolean;
  /** The layers to use, in place of new ones. */
  inner?: Linear;
  outer?: Linear;
}

/** Equation 2 of the paper, at each position alike: FFN(x) = max(0, x W₁ + b₁) W₂ + b₂. */
export class FeedForward extends Module {
  inner: Linear;
  outer: Linear;
  dropout: Dropout;
  readonly activation: Activation;

  constructor(options: FeedForwardOptions = {}) {
    refuseExtra("FeedForward", arguments, 1);
    super();
    const hasGate = this instanceof GatedFeedForward;
    const name = hasGate ? "GatedFeedForward" : "FeedForward";
    checkOptions(name, options, [...PART_OPTIONS, "inner", "outer"]);
    const { dModel = 512, dFF = 2048, activation = hasGate ? "silu" : "relu", dropout = 0, bias = !hasGate } = options;
    checkSizes(name, { dModel, dFF });
    this.activation = checkActivation(name, activation);
    this.inner = checkChild(`${name}: inner`, options.inner) ?? xavierLinear(dModel, hasGate ? 2 * dFF : dFF, bias);
    this.outer = checkChild(`${name}: outer`, options.outer) ?? xavierLinear(dFF, dModel, bias);
    this.dropout = new Dropout(dropout);
  }

  forward(x: Tensor): Tensor {
    refuseExtra("FeedForward.forward", arguments, 1);
    const { inner, activation, dropout, outer } = this;
    const idle = dropout.isPlain(Dropout) && !(dropout.training && dropout.p > 0);
    if (idle) return throughBoth(inner, activation, outer, x);
    return outer.forward(dropout.forward(activated(inner, x, activation)));
  }
}

/** Shazeer's gated block: (activation(x W) ⊙ x V) W₂, which with SiLU is SwiGLU. `inner` holds W and then V. */
export class GatedFeedForward extends FeedForward {
  override forward(x: Tensor): Tensor {
    refuseExtra("GatedFeedForward.forward", arguments, 1);
    return this.outer.forward(this.dropout.forward(gated(this.inner, x, this.activation)));
  }
}
