// Attention over sentences laid end to end, with no padding to store or to compute on.

import { checkCount, checkOptions, refuseExtra } from "../checks/options.js";
import { asIndices, tensor } from "../tensor/create.js";
import { Tensor } from "../tensor/tensor.js";
import { attentionTwin, checkMask, checkOperands, checkScores, SCORE_OPTIONS, type ScoreOptions } from "./attention.js";
import { attentionKernel, type KernelSettings } from "./attention-kernel.js";
import { composite, fused } from "./fused.js";
import { checkedList, type Indices, lengthsOf, longestOf, numbersIn, pad, unpad } from "./packing.js";

/** Where `packedAttention` finds its sentences, and what it hides, drops and scales by. */
export interface PackedAttentionOptions extends ScoreOptions {
  /** Sentence i is the rows of q from queryOffsets[i] up to queryOffsets[i + 1]. */
  queryOffsets: Indices;
  /** The same for k and v. By default, the query offsets. */
  keyOffsets?: Indices;
  /** At least the longest sentence. Needed when the offsets are tensors, which heed does not stop to read. */
  maxQueryLength?: number;
  maxKeyLength?: number;
  /** As in `attention`, but it broadcasts to [1, heads, maxQueryLength, maxKeyLength], counted from each sentence's start. */
  mask?: Tensor;
}

type Packing = Required<KernelSettings>["packing"];

const OP = "packedAttention";
const KEYS = ["queryOffsets", "keyOffsets", "maxQueryLength", "maxKeyLength", "mask", ...SCORE_OPTIONS];
const kernel = attentionKernel(OP);

function checkLongest(name: string, offsets: Indices, rows: number, stated: number | undefined): number {
  if (stated === undefined) {
    if (offsets instanceof Tensor) throw new TypeError(`${OP}: offsets given as a tensor need ${name}`);
    return longestOf(lengthsOf(OP, checkedList(OP, offsets), rows));
  }
  return checkCount(OP, name, stated, 0, 2 ** 31 - 1);
}

export function checkPacking(q: Tensor, k: Tensor, options: PackedAttentionOptions): Packing {
  const forKeys = options.keyOffsets ?? options.queryOffsets;
  const statedKeys = options.maxKeyLength ?? (options.keyOffsets ? undefined : options.maxQueryLength);
  const queryOffsets = asIndices(OP, "queryOffsets", options.queryOffsets, q.device);
  const keyOffsets = forKeys === options.queryOffsets ? queryOffsets : asIndices(OP, "keyOffsets", forKeys, q.device);
  if (queryOffsets.size !== keyOffsets.size || queryOffsets.size === 0) {
    const sizes = `${queryOffsets.size} queryOffsets and ${keyOffsets.size} keyOffsets`;
    throw new RangeError(`${OP}: got ${sizes}, but each needs one more than there are sentences`);
  }
  const maxQueryLength = checkLongest("maxQueryLength", options.queryOffsets, q.shape[0], options.maxQueryLength);
  const maxKeyLength = checkLongest("maxKeyLength", forKeys, k.shape[0], statedKeys);
  return { queryOffsets, keyOffsets, maxQueryLength, maxKeyLength };
}

/** The twin: pad, attend, and pack again. */
export function packedTwin(
  q: Tensor,
  k: Tensor,
  v: Tensor,
  mask: Tensor | undefined,
  settings: KernelSettings & { packing: Packing },
): Tensor {
  const { packing } = settings;
  const { maxQueryLength, maxKeyLength } = packing;
  const [queryOffsets, keyOffsets] = [packing.queryOffsets, packing.keyOffsets].map(numbersIn);
  const [queryLengths, keyLengths] = [lengthsOf(OP, queryOffsets, q.shape[0]), lengthsOf(OP, keyOffsets, k.shape[0])];
  if (longestOf(queryLengths) > maxQueryLength || longestOf(keyLengths) > maxKeyLength) {
    throw new RangeError(`${OP}: a sentence is longer than the stated maximum`);
  }
  const { device } = q;
  const lags = keyLengths.map((length, s) => length - queryLengths[s]);
  const [keys, values] = [k, v].map((x) => pad(x, keyOffsets, maxKeyLength).transpose(1, 2));
  const queries = pad(q, queryOffsets, maxQueryLength).transpose(1, 2);
  const y = attentionTwin(queries, keys, values, mask, {
    ...settings,
    keyLengths: asIndices(OP, "keyOffsets", keyLengths, device),
    lags: tensor(lags, { dtype: "int32", device, shape: [lags.length, 1, 1, 1] }),
  });
  return unpad(y.transpose(1, 2), queryOffsets, q.shape[0]);
}

const packedOp = fused((...[q, k, v, mask, settings]: Parameters<typeof packedTwin>) => {
  const [queries, keys, values] = [q, k, v].map((x) => x.transpose(0, 1).unsqueeze(0));
  return kernel(queries, keys, values, mask, settings).squeeze(0).transpose(0, 1);
}, packedTwin);

/**
 * `attention` within each sentence of q, k and v of shape [tokens, heads, width].
 * A repeated offset is an empty sentence, and rows past the last offset give zeros.
 */
export function packedAttention(q: Tensor, k: Tensor, v: Tensor, options: PackedAttentionOptions): Tensor {
  refuseExtra("packedAttention", arguments, 4);
  checkOptions(OP, options, KEYS);
  checkOperands(OP, q, k, v);
  const settings = checkScores(OP, ["tokens", "heads", "width"], [q, k, v], options);
  return composite(() => {
    const packing = checkPacking(q, k, options);
    const mask = options.mask || undefined;
    if (mask) checkMask(OP, mask, q, [1, q.shape[1], packing.maxQueryLength, packing.maxKeyLength]);
    return packedOp(q, k, v, mask, { ...settings, packing });
  });
}
