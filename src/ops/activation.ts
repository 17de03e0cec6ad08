// The functions that can follow a product, by name, and the gate that is made from one.

import { defineOp } from "../autograd/graph.js";
import { describe } from "../checks/describe.js";
import { refuseExtra } from "../checks/options.js";
import { empty, map, mapInto, narrow } from "../tensor/kernels.js";
import { show } from "../tensor/layout.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";
import { fused } from "./fused.js";
import { gelu, relu, silu } from "./unary.js";

/** Each has its rows in native/core/functions.h: its name alone, with Backward, and with Gated. */
export const ACTIVATIONS = ["relu", "gelu", "geluTanh", "silu"] as const;
/** The name of a function that can follow a product. */
export type Activation = (typeof ACTIVATIONS)[number];

export function checkActivation(op: string, activation: Activation): Activation {
  if (ACTIVATIONS.includes(activation)) return activation;
  throw new TypeError(`${op}: unknown activation ${describe(activation)}: expected ${ACTIVATIONS.join(", ")}`);
}

export function activate(x: Tensor, activation: Activation): Tensor {
  return activation === "geluTanh" ? gelu(x, { approximate: "tanh" }) : { relu, gelu, silu }[activation](x);
}

function halves(x: Tensor): Tensor[] {
  const last = x.dims.length - 1;
  return [0, 1].map((half) => narrow(x, last, (half * x.dims[last]) / 2, x.dims[last] / 2));
}

function gateTwin(x: Tensor, activation: Activation): Tensor {
  const half = x.dims[x.dims.length - 1] / 2;
  return activate(x.slice(-1, 0, half), activation).mul(x.slice(-1, half));
}

const gateOp = fused<Parameters<typeof gateTwin>>(
  defineOp("gate", (context, input: Tensor, activation: Activation) => {
    const x = context.save(input);
    const backward = (dy: Tensor): Tensor[] => {
      const dx = empty(x.dims, x);
      const [[a, b], [da, db]] = [halves(x), halves(dx)];
      mapInto(da, `${activation}Backward`, mapInto(da, "mul", dy, b), a);
      mapInto(db, `${activation}Gated`, a, dy);
      return [dx];
    };
    const [a, b] = halves(x);
    return { value: map(`${activation}Gated`, a, b), backward };
  }),
  gateTwin,
);

/** activation(a) · b, where a and b are the halves of the last axis: the middle of SwiGLU and its kin (Shazeer, 2020). */
export function gate(x: Tensor, activation: Activation = "silu"): Tensor {
  refuseExtra("gate", arguments, 2);
  checkFloating("gate", x);
  if ((x.dims.at(-1) ?? 1) % 2 !== 0) throw new RangeError(`gate: the last axis of ${show(x.dims)} has no two halves`);
  return gateOp(x, checkActivation("gate", activation));
}
