// The two fused ops of a decoding step. Nothing is differentiated there, so they have no gradients.
import { mode } from "../autograd/mode.js";
import { launch } from "../native/launch.js";
import { arange } from "../tensor/create.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { empty, rows } from "../tensor/kernels.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { fused } from "./fused.js";
import { headAttention, headViews } from "./head-attention.js";
import { listOf } from "./packing.js";

/** Keys and values that rows share. Position j of row b is at [origins[b, j], j] in `keysAndValues`. */
export interface SharedKeys {
  /** [slots, capacity, 2 · dModel]. */
  keysAndValues: Tensor;
  /** [rows, capacity]. */
  origins: Tensor;
  /** How many positions each row has. */
  lengths: Tensor;
}

/** Each row's own copy of its keys and values. */
export function unshare({ keysAndValues, origins }: Omit<SharedKeys, "lengths">): Tensor {
  return keysAndValues.gather(0, origins.unsqueeze(2).expand([...origins.shape, keysAndValues.shape[2]]));
}

/**
 * `headAttention` for one position of each row. `projection` is [rows, 1, dModel]; or it holds K and V too, which are
 * then the row's last position and are stored in its own slot.
 */
export const attentionStep = fused(
  (projection: Tensor, heads: number, { keysAndValues, origins, lengths }: SharedKeys): Tensor => {
    const dModel = keysAndValues.shape[2] / 2;
    const y = empty(projection.shape.with(2, dModel), projection);
    scope(() => {
      const [out, q, newK, newV] = [y, projection]
        .flatMap((x) => headViews(x, dModel, heads))
        .map((x) => x.alias(x.shape.toSpliced(2, 1), x.strides.toSpliced(2, 1)));
      const [slots, capacity] = keysAndValues.shape;
      const pool = headViews(keysAndValues.reshape([slots * capacity, 2 * dModel]), dModel, heads).map((x) =>
        x.squeeze(0).transpose(0, 1),
      );
      const places = origins.mul(capacity).add(arange(capacity, { device: origins.device }));
      launch("attentionStep", out, ...pool, q, newK, newV, places, lengths, undefined, (dModel / heads) ** -0.5, 0, 0);
      if (newK) keysAndValues.store.version++;
    });
    return y;
  },
  (projection, heads, shared) => {
    const dModel = shared.keysAndValues.shape[2] / 2;
    const lengths = listOf(shared.lengths);
    const [q, added] = projection.split([dModel, projection.shape[2] - dModel], 2);
    const end = Math.max(0, ...lengths);
    const keysAndValues = shared.keysAndValues.slice(1, 0, end);
    if (added.size > 0) keysAndValues.slice(0, 0, lengths.length).slice(1, -1).assign(added);
    const own = unshare({ keysAndValues, origins: shared.origins.slice(1, 0, end) });
    return headAttention([q, own], heads, { keyLengths: lengths });
  },
);

/** The k largest of each row of logSoftmax(logits), in float32 or wider, and their indices. */
export function topLogSoftmax(logits: Tensor, k: number): { values: Tensor; indices: Tensor } {
  const dtype = accumulatorOf(logits.dtype);
  if (!mode.fused) return scope(() => logits.to(dtype).logSoftmax().topk(k));
  const shape = logits.shape.with(-1, k);
  const [values, indices] = [empty(shape, logits, dtype), empty(shape, logits, "int32")];
  scope(() => launch("topk", rows(indices), rows(values), rows(logits)));
  return { values, indices };
}
