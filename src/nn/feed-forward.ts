import { checkActivation } from "../ops/activation.js";
import { feedForward } from "../ops/feed-forward.js";
import type { Activation } from "../ops/index.js";
import { checkOptions } from "../tensor/options.js";
import type { Tensor } from "../tensor/tensor.js";
import { Dropout, Linear } from "./basic.js";
import { xavier } from "./init.js";
import { checkSizes, Module } from "./module.js";
import { PART_OPTIONS } from "./options.js";

/** The sizes, activation and dropout of a `FeedForward`. */
export interface FeedForwardOptions {
  /** Default 512. */
  dModel?: number;
  /** The width of the inner layer. Default 2048. */
  dFF?: number;
  /** Default "relu". */
  activation?: Activation;
  /** On the inner layer's output. Default 0, as in the paper. */
  dropout?: number;
}

/** Equation 2 of the paper, at each position alike: FFN(x) = max(0, x W₁ + b₁) W₂ + b₂. */
export class FeedForward extends Module {
  readonly inner: Linear;
  readonly outer: Linear;
  readonly dropout: Dropout;
  readonly activation: Activation;

  constructor(options: FeedForwardOptions = {}) {
    super();
    const {
      dModel = 512,
      dFF = 2048,
      activation = "relu",
      dropout = 0,
    } = checkOptions("FeedForward", options, PART_OPTIONS);
    checkSizes("FeedForward", { dModel, dFF });
    this.activation = checkActivation("FeedForward", activation);
    this.inner = new Linear(dModel, dFF);
    this.outer = new Linear(dFF, dModel);
    this.dropout = new Dropout(dropout);
    xavier(this.inner);
    xavier(this.outer);
  }

  forward(x: Tensor): Tensor {
    const { inner, outer, dropout, activation } = this;
    if (dropout.training && dropout.p > 0) return outer.forward(dropout.forward(inner.forward(x, { activation })));
    return feedForward(x, inner.weight, inner.bias, outer.weight, outer.bias, activation);
  }
}
