// The fused attention kernel as an op. Packed input reaches it as a batch of one, with offsets.
import { type Context, defineOp } from "../autograd/graph.js";
import { type Argument, launch } from "../native/launch.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { empty, expand, filled, permute } from "../tensor/kernels.js";
import { NO_STREAM, nextStream } from "../tensor/random.js";
import { rounded } from "../tensor/rounded.js";
import type { Tensor } from "../tensor/tensor.js";

/** Everything about a call but its differentiable operands, already checked. */
export interface KernelSettings {
  scale: number;
  causal: boolean;
  /** How many keys back a query sees, its own included; without `causal`, as many ahead too. 0 for all. */
  window: number;
  /** Scaled scores become softcap · tanh(score / softcap), before the mask. 0 for none. */
  softcap: number;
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

/**
 * Runs the kernel on views of shape [batch, heads, length, width], and saves them. Returns the backward pass, which fills
 * dq, dk and dv, and gives the gradient of the mask if that is wanted. With packed input the mask broadcasts to
 * [1, heads, maxQueryLength, maxKeyLength], and each sentence reads it from its corner.
 */
export function attend(
  context: Context,
  [y, q, k, v]: readonly Tensor[],
  mask: Tensor | undefined,
  { scale, causal, window, softcap, dropout, keyLengths, packing }: KernelSettings,
): (dy: Tensor, into: readonly Tensor[], wantsMask: boolean) => Tensor | undefined {
  const longest = [packing?.maxQueryLength ?? q.shape[2], packing?.maxKeyLength ?? k.shape[2]];
  const scores = [q.shape[0], q.shape[1], ...longest];
  const statistics = empty(q.shape.with(3, 2), q, accumulatorOf(q.dtype));
  const views = [
    y,
    statistics,
    q,
    k,
    v,
    mask && expand(mask, scores),
    keyLengths,
    packing?.queryOffsets,
    packing?.keyOffsets,
  ];
  const forward: Argument[] = [
    ...views.map((x) => x && context.save(x)),
    ...longest,
    scale,
    causal,
    window,
    softcap,
    dropout,
    ...(dropout > 0 ? nextStream(q.device) : NO_STREAM),
  ];
  launch("attention", ...forward);
  return (dy, into, wantsMask) => {
    const dmask = mask && wantsMask ? filled(mask.shape, mask, 0) : undefined;
    launch("attentionBackward", ...into, dmask && expand(dmask, scores), dy, ...forward);
    return dmask;
  };
}

type Operands = [q: Tensor, k: Tensor, v: Tensor, mask: Tensor | undefined, settings: KernelSettings];

export function attentionKernel(name: string): (...operands: Operands) => Tensor {
  return defineOp(name, (context, ...[queries, keys, values, mask, settings]: Operands) => {
    const inputs = [queries, keys, values].map(rounded);
    const y = emptyLike(inputs[0], values.shape[3]);
    const backward = attend(context, [y, ...inputs], mask, settings);
    const wantsMask = context.needsGrad[3];
    return {
      value: y,
      backward: (dy) => {
        const gradients = inputs.map((x) => emptyLike(x));
        return [...gradients, backward(dy, gradients, wantsMask)];
      },
    };
  });
}
