// The two fused ops of a decoding step. Nothing is differentiated there, so they have no gradients.
import { mode } from "../autograd/mode.js";
import { launch } from "../native/launch.js";
import { countOperations } from "../native/observers.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { empty, rows } from "../tensor/kernels.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import type { KernelSettings } from "./attention-kernel.js";

const dense = (x: Tensor): Tensor => (x.strides.at(-1) === 1 ? x : x.contiguous());

/**
 * Attention for one query of each row, [rows, heads, width], over keys that lie anywhere in the pools k and v. Each row
 * of `table` has a length and then that many places. The last place gets the row's `added` key and value, if there are
 * any. `bias` is [heads, distance back]. Its twin is `attend`'s other way through a cache, which copies the keys.
 */
export function attentionStep(
  q: Tensor,
  { k, v, table }: Record<"k" | "v" | "table", Tensor>,
  added: readonly Tensor[],
  { scale, window, softcap, bias }: KernelSettings & { bias?: Tensor },
): Tensor {
  const y = empty(q.shape.with(2, v.shape[2]), q);
  scope(() => {
    const [count, room] = table.shape;
    const [lengths, places] = [
      table.alias([count], [room]),
      table.alias([count, room - 1], [room, 1], table.offset + 1),
    ];
    const [newK, newV] = added.map(dense);
    const operands = [k, v, q].map(dense);
    const keys = (): number => Array.from(lengths.data()).reduce((sum, n) => sum + Math.min(n, window || n), 0);
    countOperations(() => 2 * keys() * q.dims[1] * (q.dims[2] + v.dims[2]));
    launch("attentionStep", y, ...operands, newK, newV, places, lengths, bias, scale, window, softcap);
    if (newK) k.store.version++;
  });
  return y;
}

/** The k largest of each row of logSoftmax(logits), in float32 or wider, and their indices. */
export function topLogSoftmax(logits: Tensor, k: number): { values: Tensor; indices: Tensor } {
  const dtype = accumulatorOf(logits.dtype);
  if (!mode.fused) return scope(() => logits.to(dtype).logSoftmax().topk(k));
  const shape = logits.shape.with(-1, k);
  const [values, indices] = [empty(shape, logits, dtype), empty(shape, logits, "int32")];
  scope(() => launch("topk", rows(indices), rows(values), rows(logits)));
  return { values, indices };
}
