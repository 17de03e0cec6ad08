// Scaled dot-product attention, equation 1 of the paper: softmax(Q Kᵀ / √dₖ) V.

import { describe } from "../checks/describe.js";
import { checkCount, checkOptions, refuseExtra } from "../checks/options.js";
import { arange, asIndices } from "../tensor/create.js";
import { broadcastsTo, show } from "../tensor/layout.js";
import { checkFloating, checkTensor, checkTogether, type Tensor } from "../tensor/tensor.js";
import { attentionKernel, type KernelSettings } from "./attention-kernel.js";
import { where } from "./binary.js";
import { checkProbability } from "./dropout.js";
import { composite, fused } from "./fused.js";
import { type Indices, numbersIn } from "./packing.js";

/** The options that padded and packed attention share. */
export interface ScoreOptions {
  /** A query sees no key that comes after it. They are aligned at the end, so the last query sees every key. */
  causal?: boolean;
  /** How many keys back a query sees, its own included, aligned as for `causal`. Without that, as many ahead too. */
  window?: number;
  /** Bounds each scaled score, as softcap · tanh(score / softcap), before a mask is added. */
  softcap?: number;
  /** The probability of dropping each attention weight. Default 0. */
  dropout?: number;
  /** What the scores are multiplied by. Default 1 / √width. */
  scale?: number;
}

export const SCORE_OPTIONS: readonly string[] = ["causal", "window", "softcap", "dropout", "scale"];

/** What `attention` and `attentionWeights` hide, drop and scale by. */
export interface AttentionOptions extends ScoreOptions {
  /** Broadcasts to [batch, heads, queries, keys]. A bool mask is true where a query may attend; a float one is added. */
  mask?: Tensor;
  /** For each batch entry, how many of its keys are real. The rest are padding. */
  keyLengths?: Indices;
}

export function checkOperands(op: string, q: Tensor, k: Tensor, v: Tensor): void {
  for (const x of [k, v]) checkTensor(op, x);
  checkFloating(op, q, k, v);
}

/** Checks the shapes of operands whose heads are on axis 1 and whose widths are last, and fills in the defaults. */
export function checkScores(op: string, axes: string[], [q, k, v]: Tensor[], options: ScoreOptions): KernelSettings {
  const fail = (why: string): never => {
    throw new RangeError(`${op}: q ${show(q.shape)}, k ${show(k.shape)}, v ${show(v.shape)}: ${why}`);
  };
  if ([q, k, v].some((x) => x.shape.length !== axes.length)) fail(`each must be [${axes.join(", ")}]`);
  const last = axes.length - 1;
  if (axes[0] === "batch" && q.shape[0] !== k.shape[0]) fail("the batch sizes of q and k differ");
  if (q.shape[last] !== k.shape[last]) fail("the widths of q and k differ");
  if (k.shape.some((size, axis) => axis < last && size !== v.shape[axis])) fail("k and v may differ only in width");
  if (q.shape[1] !== k.shape[1] && q.shape[1] % k.shape[1] !== 0) fail("the heads of k must divide those of q");
  const { causal = false, window, softcap, dropout = 0, scale = 1 / Math.sqrt(q.shape[last] || 1) } = options;
  if (!Number.isFinite(scale)) throw new RangeError(`${op}: scale must be a finite number, got ${describe(scale)}`);
  if (window !== undefined) checkCount(op, "window", window, 1);
  // The kernels divide by it in float32.
  if (softcap !== undefined && !(typeof softcap === "number" && softcap >= 1e-30 && softcap <= 1e30)) {
    throw new RangeError(`${op}: softcap must be a positive number, from 1e-30 to 1e30, got ${describe(softcap)}`);
  }
  return {
    causal: Boolean(causal),
    window: Math.min(window ?? 0, 2 ** 30),
    softcap: softcap ?? 0,
    dropout: checkProbability(op, dropout),
    scale,
  };
}

/** Checks a mask for the scores of q, which have this shape. */
export function checkMask(op: string, mask: Tensor, q: Tensor, scores: readonly number[]): void {
  checkTensor(`${op}: mask`, mask);
  checkTogether(op, q, mask);
  if (mask.dtype !== "bool") checkFloating(`${op}: a mask that is not bool`, q, mask);
  if (!broadcastsTo(mask.shape, scores)) {
    throw new RangeError(`${op}: a mask of ${show(mask.shape)} does not broadcast to the scores, ${show(scores)}`);
  }
}

export function checkAttention(op: string, q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions): KernelSettings {
  checkOptions(op, options, [...SCORE_OPTIONS, "mask", "keyLengths"]);
  checkOperands(op, q, k, v);
  const settings = checkScores(op, ["batch", "heads", "length", "width"], [q, k, v], options);
  const { mask, keyLengths } = options;
  if (mask) checkMask(op, mask, q, q.shape.with(3, k.shape[2]));
  if (!keyLengths) return settings;
  const lengths = asIndices(op, "keyLengths", keyLengths, q.device);
  checkTogether(op, q, lengths);
  if (lengths.size !== q.shape[0])
    throw new RangeError(`${op}: ${lengths.size} keyLengths for a batch of ${q.shape[0]}`);
  return { ...settings, keyLengths: lengths };
}

/** k or v with each head repeated for the query heads that share it, and zeros for padding, since 0 · NaN is NaN. */
function forHeads(heads: number, given: Tensor, { keyLengths }: KernelSettings): Tensor {
  const [batch, own, length, width] = given.shape;
  const ends = keyLengths?.reshape([batch, 1, 1, 1]);
  const x = ends ? where(arange(length, { device: given.device }).unsqueeze(1).lt(ends), given, 0) : given;
  if (own === heads) return x;
  const repeated = x.unsqueeze(2).expand([batch, own, heads / own, length, width]);
  return repeated.reshape([batch, heads, length, width]);
}

/** The twin's settings. `lags` says how many more keys than queries each batch entry has, if not as the shapes do. */
type TwinSettings = KernelSettings & { lags?: Tensor };

function weights(op: string, q: Tensor, k: Tensor, mask: Tensor | undefined, settings: TwinSettings): Tensor {
  const { scale, causal, window, softcap, dropout, keyLengths, lags } = settings;
  const [queries, keys] = [q, k].map((x) => arange(x.shape[2], { device: q.device }));
  const bad = keyLengths && numbersIn(keyLengths).find((length) => length < 0 || length > keys.size);
  if (bad !== undefined) throw new RangeError(`${op}: key length ${bad} is out of range for ${keys.size} keys`);

  let scores = q.matmul(forHeads(q.shape[1], k, settings).transpose()).mul(scale);
  if (softcap) scores = scores.div(softcap).tanh().mul(softcap);
  if (mask) scores = mask.dtype === "bool" ? where(mask, scores, -Infinity) : scores.add(mask);
  if (causal || window) {
    const back = queries
      .unsqueeze(1)
      .add(lags ?? keys.size - queries.size)
      .sub(keys);
    scores = where(back.ge(causal ? 0 : 1 - window), scores, -Infinity);
    if (window) scores = where(back.lt(window), scores, -Infinity);
  }
  if (keyLengths) scores = where(keys.lt(keyLengths.reshape([keyLengths.size, 1, 1, 1])), scores, -Infinity);
  return scores.softmax().dropout(dropout);
}

export function attentionTwin(
  q: Tensor,
  k: Tensor,
  v: Tensor,
  mask: Tensor | undefined,
  settings: TwinSettings,
): Tensor {
  return weights("attention", q, k, mask, settings).matmul(forHeads(q.shape[1], v, settings));
}

const attentionOp = fused(attentionKernel("attention"), attentionTwin);

/**
 * Attention over q, k and v of shape [batch, heads, length, width], in memory that grows linearly with the length.
 * k and v may have fewer heads than q, and v another width. A query with nothing to attend to gives zeros.
 */
export function attention(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions = {}): Tensor {
  refuseExtra("attention", arguments, 4);
  return composite(() =>
    attentionOp(q, k, v, options?.mask || undefined, checkAttention("attention", q, k, v, options)),
  );
}

/** The matrix that `attention` never stores, [batch, heads, queries, keys], for those who want to look at it. */
export function attentionWeights(q: Tensor, k: Tensor, options: AttentionOptions = {}): Tensor {
  refuseExtra("attentionWeights", arguments, 3);
  const op = "attentionWeights";
  return composite(() => weights(op, q, k, options?.mask, checkAttention(op, q, k, k, options)));
}
