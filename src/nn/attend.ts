// The one way into attention for a layer. It picks the kernel: padded, packed, or a step against a cache.
import { mode } from "../autograd/mode.js";
import { checkFunction, checkOptions, refuseExtra } from "../checks/options.js";
import { checkOperands, checkScores, type ScoreOptions } from "../ops/attention.js";
import { attentionStep } from "../ops/decoding.js";
import { composite } from "../ops/fused.js";
import { type AttentionOptions, attention, attentionWeights, packedAttention, where } from "../ops/index.js";
import { arange, tensor } from "../tensor/create.js";
import { show } from "../tensor/layout.js";
import { checkFloating, checkTensor, type Tensor } from "../tensor/tensor.js";
import { checkCache, type KeyValueCache } from "./cache.js";
import { type CacheEntry, PastKeys } from "./cache-entry.js";
import { type KeyTable, PADDING } from "./key-table.js";
import { layoutOf, type SequenceLayout } from "./layout.js";
import { ATTEND_OPTIONS } from "./options.js";

/** Shown the weights before dropout, [heads, queries, keys] for each sentence. They are freed unless they are kept. */
export type WeightsWatcher = (weights: Tensor[]) => void;

/** What `attend` takes beside the options of `attention`. */
export interface HeadOptions extends ScoreOptions {
  /** Of the queries. By default they are padded, with no padding. */
  layout?: SequenceLayout;
  /** Of the keys and values, if they come from another sequence. */
  memoryLayout?: SequenceLayout;
  /** As in `attention`, for padded input. With a cache it covers every key so far. */
  mask?: Tensor;
  /**
   * [heads, 2 · reach + 1], added to the scores by how far a key lies before its query, from −reach to reach.
   * Keys further off get the entry at that end.
   */
  bias?: Tensor;
  /** Self-attention adds k and v to it. Cross-attention gets them from `projectMemory`. */
  cache?: KeyValueCache;
  /** It sees each call that has no cache. */
  onWeights?: WeightsWatcher;
}

const OP = "attend";

/**
 * Attention over q, k and v of shape [batch, length, heads, width], or in a packed layout [tokens, heads, width].
 * k and v may have fewer heads than q.
 */
export function attend(q: Tensor, k: Tensor, v: Tensor, options: HeadOptions = {}): Tensor {
  refuseExtra("attend", arguments, 4);
  const {
    layout: given,
    memoryLayout,
    mask,
    bias,
    cache,
    onWeights,
    ...scores
  } = checkOptions(OP, options, ATTEND_OPTIONS);
  // A cache may hold a memory's keys in a narrower type.
  if (memoryLayout && cache?.stored) checkFloating(OP, q);
  else checkOperands(OP, q, k, v);
  if (onWeights != null) checkFunction(`${OP}: onWeights`, onWeights);
  if (mask) checkTensor(`${OP}: mask`, mask);
  checkCache(OP, cache);
  if (bias) checkBias(bias, q, memoryLayout);
  return composite(() => {
    const layout = layoutFor(q, given);
    if (layout.packed && mask) throw new Error(`${OP}: packed input takes no mask`);
    const call: Call = { layout, scores, mask, bias };
    if (!cache) {
      const keys = layoutFor(k, memoryLayout ?? (layout.bounded ? layout : undefined));
      layoutFor(v, keys);
      if (keys.packed !== layout.packed && (scores.causal || scores.window !== undefined))
        throw new Error(`${OP}: for causal or window, the queries and the keys must both be packed, or both padded`);
      onWeights?.(weightsOf(q, k, keys, call));
      return direct(q, k, v, keys, call);
    }

    if (memoryLayout) return fromCache(cache, cache.memory(k, v, layout), q, [], call);

    const added = [k, v].map((x) => layoutFor(x, layout).flatten(x));
    const past = cache.past(layout, stepping(call));
    past.check(added);
    if (past.table.columns > 0 || stepping(call)) return fromCache(cache, past, q, added, call);
    past.append(added);
    return direct(q, k, v, layout, call);
  });
}

interface Call {
  layout: SequenceLayout;
  scores: ScoreOptions;
  mask: Tensor | undefined;
  bias: Tensor | undefined;
}

function layoutFor(x: Tensor, layout: SequenceLayout | undefined): SequenceLayout {
  const axes = layout?.packed ? ["tokens"] : ["batch", "length"];
  if (x.shape.length === axes.length + 2) return layoutOf(OP, x, { layout });
  throw new RangeError(`${OP}: q, k and v must be [${axes.join(", ")}, heads, width], got ${show(x.shape)}`);
}

function checkBias(bias: Tensor, q: Tensor, memoryLayout: SequenceLayout | undefined): void {
  checkFloating(`${OP}: bias`, bias, q);
  if (memoryLayout) throw new Error(`${OP}: a bias goes by distance, so it is only for self-attention`);
  if (bias.shape.length !== 2 || bias.shape[0] !== q.shape.at(-2) || bias.shape[1] % 2 === 0)
    throw new RangeError(`${OP}: bias must be [${q.shape.at(-2)}, 2 · reach + 1], got ${show(bias.shape)}`);
}

const headsFirst = (x: Tensor): Tensor => x.transpose(1, 2);

/** One mask that does the work of two. */
function both(a: Tensor | undefined, b: Tensor | undefined): Tensor | undefined {
  if (!a || !b) return a ?? b;
  if (a.dtype === "bool") return b.dtype === "bool" ? a.logicalAnd(b) : where(a, b, -Infinity);
  return b.dtype === "bool" ? both(b, a) : a.add(b);
}

/** The bias as a mask, [batch, heads, queries, keys], from distances of [batch, queries, keys]. */
function biasAt(bias: Tensor, distances: Tensor): Tensor {
  const reach = (bias.shape[1] - 1) / 2;
  const index = distances.clamp({ min: -reach, max: reach }).add(reach).reshape([distances.size]);
  return bias
    .indexSelect(1, index)
    .reshape([bias.shape[0], ...distances.shape])
    .transpose(0, 1);
}

/** The mask with the bias added, where the last query and the last key are at one position. */
function maskOf({ mask, bias }: Call, queries: number, keys: number): Tensor | undefined {
  if (!bias) return mask;
  const [i, j] = [queries, keys].map((count) => arange(count, { device: bias.device }));
  const places = i.add(keys - queries).reshape([1, queries, 1]);
  return both(mask, biasAt(bias, places.sub(j)));
}

function direct(q: Tensor, k: Tensor, v: Tensor, keys: SequenceLayout, call: Call): Tensor {
  const { layout, scores } = call;
  const mask = maskOf(call, layout.maxLength, keys.maxLength);
  if (!layout.packed || !keys.packed) {
    const [a, b, c] = [layout.pad(q), keys.pad(k), keys.pad(v)].map(headsFirst);
    return layout.unpad(
      headsFirst(attention(a, b, c, { ...scores, mask, keyLengths: keys.packed ? keys.lengths : keys.bounds })),
    );
  }
  const queries = { queryOffsets: layout.bounds as Tensor, maxQueryLength: layout.maxLength };
  return packedAttention(q, k, v, {
    ...scores,
    ...queries,
    keyOffsets: keys.bounds,
    maxKeyLength: keys.maxLength,
    mask,
  });
}

/** What the fused kernels never store, worked out again. */
function weightsOf(q: Tensor, k: Tensor, keys: SequenceLayout, call: Call): Tensor[] {
  const of = (a: Tensor, b: Tensor, keyLengths?: Tensor): Tensor[] => {
    const options: AttentionOptions = {
      ...call.scores,
      dropout: 0,
      mask: maskOf(call, a.shape[1], b.shape[1]),
      keyLengths,
    };
    return attentionWeights(headsFirst(a), headsFirst(b), options)
      .split(Array(a.shape[0]).fill(1))
      .map((each) => each.squeeze(0));
  };
  if (!keys.packed && !call.layout.packed) return of(q, k, keys.bounds);
  const sentence = (x: Tensor, own: SequenceLayout, s: number): Tensor =>
    own
      .flatten(x)
      .slice(0, own.firsts[s], own.firsts[s] + own.lengths[s])
      .unsqueeze(0);
  return keys.lengths.flatMap((_, s) => of(sentence(q, call.layout, s), sentence(k, keys, s)));
}

/** One position of each row with nothing to mask, drop or differentiate: that is how nearly all decoding goes. */
function stepping({ layout, scores, mask }: Call): boolean {
  const single = layout.shape.at(-1) === (layout.packed ? layout.batch : 1) && layout.lengths.every((n) => n === 1);
  return single && !mask && !scores.dropout && !mode.recording && mode.fused;
}

/** Against the keys of an entry, and the `added` ones, which it then holds too. */
function fromCache(cache: KeyValueCache, entry: CacheEntry, q: Tensor, added: Tensor[], call: Call): Tensor {
  const { layout, scores, bias } = call;
  if (!(entry instanceof PastKeys) && (scores.causal || scores.window !== undefined || bias))
    throw new Error(`${OP}: with a cache, causal, window and bias are only for self-attention`);
  if (stepping(call)) {
    if (entry instanceof PastKeys) entry.reserve(added);
    const [query, [k, v]] = [layout.flatten(q), entry.pools];
    const settings = checkScores(OP, ["tokens", "heads", "width"], [query, k, v], scores);
    const behind = bias?.slice(1, (bias.shape[1] - 1) / 2);
    const y = attentionStep(query, { k, v, table: cache.upload(entry) }, added, { ...settings, bias: behind });
    return y.reshape(q.shape.with(-1, v.shape[2]));
  }
  if (entry instanceof PastKeys) entry.append(added);
  const table = entry.pending as KeyTable;
  const [queries, k, v] = [layout.pad(q), ...entry.unshare().map((x) => x.to(cache.stored ? q.dtype : x.dtype))].map(
    headsFirst,
  );
  const options = table.ragged
    ? aroundPadding(table, call)
    : { ...scores, mask: maskOf(call, layout.longest, table.columns) };
  return layout.unpad(headsFirst(attention(queries, k, v, options)));
}

/** The options that hide a cache's padding, and measure the window and the bias in real positions. */
function aroundPadding(table: KeyTable, { layout, scores, mask, bias }: Call): AttentionOptions {
  const { window, ...rest } = scores;
  const [like, shape] = [{ device: layout.device }, [layout.batch, 1, table.columns]];
  let allowed = tensor(table.places, { ...like, shape }).ne(PADDING);
  if (window !== undefined || bias) {
    const keys = tensor(table.positions(), { ...like, shape });
    const distances = keys
      .slice(2, table.columns - layout.longest)
      .transpose()
      .sub(keys);
    if (window !== undefined) allowed = allowed.logicalAnd(distances.abs().lt(window));
    if (bias) mask = both(mask, biasAt(bias, distances));
  }
  return { ...rest, mask: both(allowed.unsqueeze(1), mask) };
}
