// Attention between the projections of a layer and its output: cutting them into heads, attending, and joining the heads
// again. As one op it reads Q, K and V where the projection left them, and writes their gradients side by side too.
import { defineOp } from "../autograd/graph.js";
import { empty } from "../tensor/kernels.js";
import { rounded } from "../tensor/rounded.js";
import type { Tensor } from "../tensor/tensor.js";
import { type AttentionOptions, attention, checkAttention, checkScores } from "./attention.js";
import { attend } from "./attention-kernel.js";
import { fused } from "./fused.js";
import { checkPacking, type PackedAttentionOptions, packedAttention } from "./packed-attention.js";

/** With `queryOffsets`, the input is packed. */
export type HeadOptions = AttentionOptions & Partial<PackedAttentionOptions>;

/** The width of each of Q, K and V, which lie side by side along the last axes of `projections`. */
function widthOf(projections: readonly Tensor[]): number {
  return projections.reduce((sum, x) => sum + x.shape[x.shape.length - 1], 0) / 3;
}

/** Q, K and V, through which gradients flow. */
export function splitProjections(projections: readonly Tensor[]): Tensor[] {
  return projections.flatMap((x) => x.split(widthOf(projections), -1));
}

/** Each `dModel` columns of x as [batch, heads, length, width], outside the graph. Packed input is a batch of one. */
export function headViews(x: Tensor, dModel: number, heads: number): Tensor[] {
  const [batch, length, columns] = x.shape.length === 2 ? [1, ...x.shape] : x.shape;
  const [between, down, across] = x.shape.length === 2 ? [0, ...x.strides] : x.strides;
  const width = dModel / heads;
  return Array.from({ length: columns / dModel }, (_, part) =>
    x.alias([batch, heads, length, width], [between, width * across, down, across], x.offset + part * dModel * across),
  );
}

const kernel = defineOp(
  "attention",
  (context, projections: readonly Tensor[], mask: Tensor | undefined, heads: number, options: HeadOptions) => {
    const dModel = widthOf(projections);
    const cut = (x: Tensor): Tensor[] => headViews(x, dModel, heads);
    const inputs = projections.map(rounded);
    const [q, k, v] = inputs.flatMap(cut);
    const { queryOffsets } = options;
    const settings = queryOffsets
      ? {
          ...checkScores("packedAttention", ["1", "heads", "tokens", "width"], [q, k, v], options),
          packing: checkPacking(inputs[0], inputs[inputs.length - 1], { ...options, queryOffsets }),
        }
      : checkAttention("attention", q, k, v, options);
    const y = empty(inputs[0].shape.with(-1, dModel), q);
    const backward = attend(context, [...cut(y), q, k, v], mask, settings);
    const wantsMask = context.needsGrad[inputs.length];
    return {
      value: y,
      backward: (dy) => {
        const gradients = inputs.map((x) => empty(x.shape, x));
        return [...gradients, backward(cut(dy)[0], gradients.flatMap(cut), wantsMask)];
      },
    };
  },
);

/** Concat(head₁, …, headₕ), from projections of shape [batch, length, …] or [tokens, …]. */
export const headAttention = fused(
  (projections: readonly Tensor[], heads: number, options: HeadOptions) =>
    kernel(projections, options.mask || undefined, heads, options),
  (projections, heads, options) => {
    const { queryOffsets } = options;
    const parts = splitProjections(projections);
    const [q, k, v] = parts.map((x) => x.reshape([...x.shape.slice(0, -1), heads, widthOf(projections) / heads]));
    const y = queryOffsets
      ? packedAttention(q, k, v, { ...options, queryOffsets })
      : attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), options).transpose(1, 2);
    return y.reshape(parts[0].shape);
  },
);
