// `Linear`, and the ways in which a parent asks more of one than `forward(x)`. Each does the plain thing for a layer that
// has been replaced or hooked, which is then called with x alone.

import { checkOptions, refuseExtra } from "../checks/options.js";
import { activate, gate } from "../ops/activation.js";
import { feedForward } from "../ops/feed-forward.js";
import {
  type Activation,
  type CrossEntropyOptions,
  crossEntropy,
  type LinearOptions,
  linear,
  linearCrossEntropy,
} from "../ops/index.js";
import type { PackedMatrix } from "../ops/packed-matrix.js";
import { zeros } from "../tensor/create.js";
import { Tensor } from "../tensor/tensor.js";
import { uniform, xavier } from "./init.js";
import { Module } from "./module.js";
import { checkSizes } from "./options.js";
import { checkedParameter, parameter } from "./parameter.js";

/** What a `Linear` starts with. */
export interface LinearStart {
  /** Whether it has one, by default true; or the tensor to use, [outputs]. */
  bias?: boolean | Tensor;
  /** The tensor to use, [outputs, inputs]. It is not copied, so another module's weight is tied to this one. */
  weight?: Tensor;
}

/** A new parameter, uniform within ±1 / √inputs. */
export function smallParameter(shape: readonly number[], inputs: number): Tensor {
  return uniform(parameter(zeros(shape)), { low: -(inputs ** -0.5), high: inputs ** -0.5 });
}

/** x · weightᵀ + bias. Both start uniform within ±1 / √inputs. */
export class Linear extends Module {
  /** @internal A subclass whose `forward` heeds its options says so again, and is then given them. */
  static readonly takesOptions: boolean = true;
  /** [outputs, inputs]. To tie it to another module's, assign that one here. */
  weight: Tensor;
  bias: Tensor | undefined;
  /** @internal In place of the weight, after `packWeights`. */
  packed: PackedMatrix | undefined;

  constructor(inputs: number, outputs: number, options: LinearStart = {}) {
    refuseExtra("Linear", arguments, 3);
    super();
    const { bias = true, weight } = checkOptions("Linear", options, ["bias", "weight"]);
    checkSizes("Linear", { inputs, outputs });
    const shape = [outputs, inputs];
    this.weight = weight ? checkedParameter("Linear: weight", weight, shape) : smallParameter(shape, inputs);
    if (bias instanceof Tensor) this.bias = checkedParameter("Linear: bias", bias, [outputs]);
    else this.bias = bias ? smallParameter([outputs], inputs) : undefined;
  }

  /** An `activation` is applied as the product is written. `outputs` computes only those from one index up to another. */
  forward(x: Tensor, options?: LinearOptions): Tensor {
    refuseExtra("Linear.forward", arguments, 2);
    return this.packed ? this.packed.linear(x, this.bias, options) : linear(x, this.weight, this.bias, options);
  }
}

/** A `Linear` as those of a Transformer start: by Glorot and Bengio's rule, with the bias at zero. */
export function xavierLinear(inputs: number, outputs: number, bias = true): Linear {
  const layer = new Linear(inputs, outputs, { bias });
  xavier(layer.weight);
  layer.bias?.assign(0);
  return layer;
}

/** An output layer that scores with whatever matrix `embedding` has at the time. */
export function tiedLinear(embedding: () => { weight: Tensor }): Linear {
  const { weight } = embedding();
  const layer = new Linear(weight.shape[1], weight.shape[0], { weight, bias: false });
  const untie = (value: Tensor): void =>
    void Object.defineProperty(layer, "weight", { value, writable: true, enumerable: true });
  return Object.defineProperty(layer, "weight", { get: () => embedding().weight, set: untie, configurable: true });
}

/** Whether a fused op may read the layer's weight, and leave the layer uncalled. */
function isDense(layer: Module): layer is Linear {
  return layer.isPlain(Linear) && !(layer as Linear).packed;
}

/** Some of a layer's outputs. */
export function outputsOf(layer: Linear, x: Tensor, from: number, to: number): Tensor {
  const ranged = Object.hasOwn(layer.constructor, "takesOptions") && layer.isPlain(layer.constructor);
  return ranged ? layer.forward(x, { outputs: [from, to] }) : layer.forward(x).slice(-1, from, to);
}

/** The one output of a layer for each row of x. With the weight on the left it is a product of one row, which is quicker. */
export function singleOutput(layer: Linear, x: Tensor): Tensor {
  return isDense(layer) && !layer.bias ? linear(layer.weight, x).squeeze(0) : layer.forward(x).squeeze(1);
}

/** A layer's outputs, activated. */
export function activated(layer: Linear, x: Tensor, activation: Activation): Tensor {
  return layer.isPlain(Linear) ? layer.forward(x, { activation }) : activate(layer.forward(x), activation);
}

/** The `gate` of a layer's outputs. */
export function gated(layer: Linear, x: Tensor, activation: Activation): Tensor {
  const packed = layer.isPlain(Linear) && layer.packed;
  return packed ? packed.gated(x, layer.bias, activation) : gate(layer.forward(x), activation);
}

/** outer(activation(inner(x))). */
export function throughBoth(inner: Linear, activation: Activation, outer: Linear, x: Tensor): Tensor {
  if (![inner, outer].every(isDense)) return outer.forward(activated(inner, x, activation));
  return feedForward(x, inner.weight, inner.bias, outer.weight, outer.bias, activation);
}

/** The cross-entropy of a layer's outputs, where it can be without ever holding them all. */
export function lossOf(layer: Module, x: Tensor, targets: Tensor, options?: CrossEntropyOptions): Tensor {
  const fused = isDense(layer) && !layer.bias;
  return fused
    ? linearCrossEntropy(x, layer.weight, targets, options)
    : crossEntropy(layer.forward(x), targets, options);
}
