// The door of an attention layer: its options, of which the lengths and offsets become two layouts.

import { checkOptions } from "../checks/options.js";
import type { Indices } from "../ops/index.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";
import type { HeadOptions } from "./attend.js";
import { checkCache } from "./cache.js";
import { layoutOf, type SequenceLayout } from "./layout.js";

/** For padded input, [batch, length, dModel], or packed, [tokens, dModel]. */
export interface AttendOptions
  extends Pick<HeadOptions, "layout" | "memoryLayout" | "causal" | "window" | "softcap" | "mask" | "cache"> {
  /** In place of layouts, for padded input. With a cache it counts only the keys in this call. */
  keyLengths?: Indices;
  /** In place of layouts, these make the input packed. */
  queryOffsets?: Indices;
  keyOffsets?: Indices;
  maxQueryLength?: number;
  maxKeyLength?: number;
}

const SHARED = ["layout", "memoryLayout", "causal", "window", "softcap", "mask", "cache"];
const KEYS = [...SHARED, "keyLengths", "queryOffsets", "keyOffsets", "maxQueryLength", "maxKeyLength"];

/** A layer's options as `attend` takes them. Only cross-attention has a `memoryLayout`. */
export function headOptions(
  who: string,
  [x, memory]: readonly Tensor[],
  [width, memoryWidth]: readonly number[],
  options: AttendOptions,
): HeadOptions & { layout: SequenceLayout } {
  const { keyLengths, queryOffsets, keyOffsets, maxQueryLength, maxKeyLength, ...rest } = checkOptions(
    who,
    options,
    KEYS,
  );
  checkFloating(who, x, memory);
  const cache = checkCache(who, options.cache);
  if (cache && options.causal && memory !== x)
    throw new Error(`${who}: causal attention with a cache is self-attention, so pass the very same tensor twice`);
  if (queryOffsets && (options.mask || keyLengths))
    throw new Error(`${who}: packed input takes no mask and no lengths`);
  if (queryOffsets ? memory !== x && !keyOffsets : keyOffsets)
    throw new Error(`${who}: the input and the memory must both be packed, each with its offsets, or both be padded`);

  const queries = { layout: options.layout, offsets: queryOffsets, maxLength: maxQueryLength, cache };
  const keys = {
    layout: options.memoryLayout,
    offsets: keyOffsets,
    lengths: keyLengths,
    maxLength: maxKeyLength,
    cache,
  };
  if (memory === x && !options.memoryLayout && (cache || !keyOffsets))
    return { ...rest, cache, layout: layoutOf(who, x, { ...queries, lengths: keyLengths }, width) };
  return {
    ...rest,
    cache,
    layout: layoutOf(who, x, queries, width),
    memoryLayout: layoutOf(who, memory, keys, memoryWidth),
  };
}
