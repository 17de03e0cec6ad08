// What autograd adds to Tensor.
import { checkValue } from "../tensor/dtype.js";
import { copy, mapInto } from "../tensor/kernels.js";
import { broadcastsTo, sameShape, show } from "../tensor/layout.js";
import "../tensor/read.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { touchesGradient } from "../native/observers.js";
import { scope } from "../tensor/scope.js";
import { addMethods, checkAlike, checkTensor, scoped, Tensor } from "../tensor/tensor.js";
import { type BackwardOptions, backward } from "./backward.js";
import { mode } from "./mode.js";
import type { Node } from "./node.js";

declare module "../tensor/tensor.js" {
  interface Tensor {
    /** What `backward` has added up for this leaf. Setting it stores a copy. It is freed with the leaf, unless kept. */
    grad: Tensor | null;
    /** Adds this tensor's gradient to the `grad` of each leaf it came from. Only a scalar can leave `gradient` out. */
    backward(gradient?: Tensor | null, options?: BackwardOptions): void;
    /** Makes `backward` add to this tensor's `grad` though it is no leaf, and returns it. */
    retainGrad(): Tensor;
    /** A view of the same values that is outside the graph. */
    detach(): Tensor;
    /** Overwrites the values in place, and so those of every view. `other` broadcasts. It is not differentiable. */
    assign(other: Tensor | number): Tensor;
  }
}

function assign(x: Tensor, other: Tensor | number): Tensor {
  refuseExtra("assign", arguments, 2);
  const from = typeof other === "number" ? undefined : other;
  checkAlike("assign", x, from);
  if (mode.recording && (x.node || from?.node || (from?.requiresGrad && !x.requiresGrad))) {
    throw new Error("assign: gradients do not flow through it. Call it inside noGrad, or use detach().");
  }
  if (x.shape.some((size, axis) => size > 1 && x.strides[axis] === 0)) {
    throw new Error(`assign: this ${show(x.shape)} is a broadcast view, whose elements share memory`);
  }
  if (!from) return mapInto(x, "copy", checkValue("assign", other, x.dtype));
  if (!broadcastsTo(from.shape, x.shape)) {
    throw new RangeError(`assign: ${show(from.shape)} does not broadcast to ${show(x.shape)}`);
  }
  return scope(() => mapInto(x, "copy", from.store === x.store ? copy(from) : from));
}

addMethods({
  assign,
  backward(y: Tensor, gradient?: Tensor | null, options: BackwardOptions = {}) {
    refuseExtra("backward", arguments, 3);
    if (gradient?.constructor === Object) {
      throw new TypeError("backward: the options come after the gradient: use backward(null, { … })");
    }
    const { createGraph, retainGraph } = checkOptions("backward", options, ["createGraph", "retainGraph"]);
    backward(y, { gradient: gradient ?? undefined, createGraph, retainGraph });
  },
  retainGrad(x: Tensor) {
    refuseExtra("retainGrad", arguments, 1);
    checkTensor("retainGrad", x);
    if (!x.requiresGrad) throw new Error("retainGrad: this tensor does not have requiresGrad");
    if (x.node) (x.node as Node).retained = x;
    return x;
  },
  detach(x: Tensor) {
    refuseExtra("detach", arguments, 1);
    checkTensor("detach", x);
    return x.alias();
  },
});

Object.defineProperty(Tensor.prototype, "grad", {
  get(this: Tensor): Tensor | null {
    touchesGradient(this, true);
    return this.accumulated?.disposed ? null : this.accumulated;
  },
  set(this: Tensor, gradient: Tensor | null) {
    touchesGradient(this, false);
    if (gradient === this.accumulated) return;
    if (gradient !== null && gradient !== undefined) checkAlike("grad", this, gradient);
    if (gradient && !sameShape(gradient.shape, this.shape)) {
      throw new RangeError(`grad: ${show(gradient.shape)} is not the shape of this tensor, ${show(this.shape)}`);
    }
    // Whoever replaces a gradient may still be using the old one, so it is left to the scope, or to the collector.
    if (this.accumulated && scoped.depth > 0) scoped.tensors.push(this.accumulated);
    using own = gradient && copy(gradient, this.dtype);
    this.accumulated = own?.hold() ?? null;
  },
});
