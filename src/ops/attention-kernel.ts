// The fused attention kernel as an op. Packed input reaches it as a batch of one, with offsets.
import { defineOp, type Gradient } from "../autograd/graph.js";
import { type Argument, launch } from "../native/launch.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { empty, expand, filled, permute } from "../tensor/kernels.js";
import { nextStream } from "../tensor/random.js";
import { rounded } from "../tensor/rounded.js";
import type { Tensor } from "../tensor/tensor.js";

/** Everything about a call but its differentiable operands, already checked. */
export interface KernelSettings {
  scale: number;
  causal: boolean;
  dropout: number;
  keyLengths?: Tensor;
  packing?: { queryOffsets: Tensor; keyOffsets: Tensor; maxQueryLength: number; maxKeyLength: number };
}

/**
 * Room for a result like x, [batch, heads, length, width], but for its width. If x has the heads of a token side by
 * side, so has the result, and joining them again is free.
 */
function emptyLike(x: Tensor, width = x.shape[3]): Tensor {
  const [batch, heads, length] = x.shape;
  if (x.strides[1] > x.strides[2]) return empty([batch, heads, length, width], x);
  return permute(empty([batch, length, heads, width], x), [0, 2, 1, 3]);
}

type Operands = [q: Tensor, k: Tensor, v: Tensor, mask: Tensor | undefined, settings: KernelSettings];

export function attentionKernel(name: string): (...operands: Operands) => Tensor {
  return defineOp(name, (context, ...[queries, keys, values, given, settings]: Operands) => {
    const { scale, causal, dropout, keyLengths, packing } = settings;
    const [q, k, v] = [queries, keys, values].map((x) => context.save(rounded(x)));
    const scores = q.shape.with(3, k.shape[2]);
    const y = context.save(emptyLike(q, v.shape[3]));
    const statistics = empty(q.shape.with(3, 2), q, accumulatorOf(q.dtype));
    const views = [
      statistics,
      q,
      k,
      v,
      given && expand(given, scores),
      keyLengths,
      packing?.queryOffsets,
      packing?.keyOffsets,
    ];
    const forward: Argument[] = [
      y,
      ...views.map((x) => x && context.save(x)),
      packing?.maxQueryLength ?? q.shape[2],
      packing?.maxKeyLength ?? k.shape[2],
      scale,
      causal,
      dropout,
      ...(dropout > 0 ? nextStream() : [0, 0]),
    ];
    launch("attention", ...forward);

    const wantsMask = context.needsGrad[3];
    const backward = (dy: Tensor): Gradient[] => {
      const [dq, dk, dv] = [q, k, v].map((x) => emptyLike(x));
      const dmask = given && wantsMask ? filled(given.shape, given, 0) : undefined;
      launch("attentionBackward", dq, dk, dv, dmask && expand(dmask, scores), dy, ...forward);
      return [dq, dk, dv, dmask];
    };
    return { value: y, backward };
  });
}
