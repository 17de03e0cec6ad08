// The fused attention kernel as an op. Packed input reaches it as a batch of one, with offsets.
import { defineOp } from "../autograd/graph.js";
import { type Argument, launch } from "../native/launch.js";
import { countOperations } from "../native/observers.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { empty, expand, filled, narrow, permute } from "../tensor/kernels.js";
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

/** Whether b follows a in memory, as the parts of one projection do. */
function follows(a: Tensor, b: Tensor): boolean {
  const alike = a.store === b.store && [0, 2, 3].every((axis) => a.shape[axis] === b.shape[axis]);
  return alike && a.strides[3] === 1 && b.offset === a.offset + a.shape[1] * a.shape[3];
}

/** Room for the gradients of q, k and v. Those of one projection lie side by side, and so already are its gradient. */
function gradientsLike(inputs: readonly Tensor[]): Tensor[] {
  const runs: Tensor[][] = [];
  for (const [i, x] of inputs.entries()) {
    if (i > 0 && follows(inputs[i - 1], x)) runs[runs.length - 1].push(x);
    else runs.push([x]);
  }
  return runs.flatMap((run) => {
    if (run.length === 1) return emptyLike(run[0]);
    const [batch, , length, width] = run[0].shape;
    const heads = run.reduce((sum, x) => sum + x.shape[1], 0);
    const all = permute(empty([batch, length, heads, width], run[0]), [0, 2, 1, 3]);
    return run.map((x) => narrow(all, 1, (x.offset - run[0].offset) / (width || 1), x.shape[1]));
  });
}

/** The pairs of a query and a key that one head does not skip. On a causal mask's diagonal, a pair counts as half. */
function pairsScored(q: Tensor, k: Tensor, bounds: (Tensor | undefined)[], { causal, window }: KernelSettings): number {
  const [keyLengths, queryOffsets, keyOffsets] = bounds.map((x) => x && Array.from(x.data()));
  const lengths = ({ dims }: Tensor, offsets?: number[]): number[] =>
    offsets?.slice(1).map((end, s) => end - offsets[s]) ?? new Array(dims[0]).fill(dims[2]);
  const keys = keyLengths ?? lengths(k, keyOffsets);
  return lengths(q, queryOffsets).reduce((sum, n, s) => {
    const pairs = n * keys[s] - (causal ? Math.min(n, keys[s]) ** 2 / 2 : 0);
    return sum + (window ? Math.min(pairs, n * (causal ? window : 2 * window - 1)) : pairs);
  }, 0);
}

type Operands = [q: Tensor, k: Tensor, v: Tensor, mask: Tensor | undefined, settings: KernelSettings];

/**
 * The kernel over views of shape [batch, heads, length, width]. With packed input the mask broadcasts to
 * [1, heads, maxQueryLength, maxKeyLength], and each sentence reads it from its corner.
 */
export function attentionKernel(name: string): (...operands: Operands) => Tensor {
  return defineOp(name, (context, ...[queries, keys, values, mask, settings]: Operands) => {
    const { scale, causal, window, softcap, dropout, keyLengths, packing } = settings;
    const [q, k, v] = [queries, keys, values].map(rounded);
    const longest = [packing?.maxQueryLength ?? q.shape[2], packing?.maxKeyLength ?? k.shape[2]];
    const scores = [q.shape[0], q.shape[1], ...longest];
    const y = emptyLike(q, v.shape[3]);
    const statistics = empty(q.shape.with(3, 2), q, accumulatorOf(q.dtype));
    const bounds = [keyLengths, packing?.queryOffsets, packing?.keyOffsets];
    const saved = [y, statistics, q, k, v, mask && expand(mask, scores), ...bounds].map((x) => x && context.save(x));
    const stream = dropout > 0 ? nextStream(q.device) : NO_STREAM;
    const coarse = v.store.coarseVersion === v.store.version;
    const forward: Argument[] = [...saved, ...longest, scale, causal, window, softcap, dropout, ...stream, coarse];
    const operations = (): number =>
      2 * pairsScored(q, k, saved.slice(6), settings) * q.dims[1] * (q.dims[3] + v.dims[3]);
    countOperations(operations);
    launch("attention", ...forward);
    const wantsMask = context.needsGrad[3];
    return {
      value: y,
      backward: (dy) => {
        const gradients = gradientsLike(saved.slice(2, 5) as Tensor[]);
        const dmask = mask && wantsMask ? filled(mask.shape, mask, 0) : undefined;
        countOperations(() => 2.5 * operations());
        launch("attentionBackward", ...gradients, dmask && expand(dmask, scores), dy, ...forward);
        return [...gradients, dmask];
      },
    };
  });
}
