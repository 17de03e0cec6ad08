// What modules' constructors accept, and the checks at their doors.

import { describe } from "../checks/describe.js";
import { checkCount } from "../checks/options.js";
import { Module } from "./module.js";

const SHARED = [
  "dModel",
  "heads",
  "dFF",
  "dropout",
  "attentionDropout",
  "activationDropout",
  "activation",
  "normFirst",
  "finalNorm",
  "eps",
  "bias",
];

/** What an encoder or a decoder accepts. */
export const STACK_OPTIONS = [...SHARED, "layers"];
/** What `Transformer` accepts. */
export const TRANSFORMER_OPTIONS = [...SHARED, "encoderLayers", "decoderLayers"];
/** A layer and its blocks accept the options of whatever they can be part of, so that one object describes them all. */
export const PART_OPTIONS = [...TRANSFORMER_OPTIONS, "layers"];
/** What `attend` accepts, and so `projectMemory`, which is given the same options. */
export const ATTEND_OPTIONS = [
  ...["layout", "memoryLayout", "cache", "onWeights"],
  ...["causal", "window", "softcap", "scale", "mask", "bias", "dropout"],
];

const MOST_LAYERS = 10_000;

/** Throws unless each of `sizes` is a whole number, at least `least`. */
export function checkSizes(module: string, sizes: Record<string, number>, least = 1): void {
  for (const [name, size] of Object.entries(sizes)) checkCount(module, name, size, least);
  if (sizes.layers > MOST_LAYERS)
    throw new RangeError(`${module}: ${sizes.layers} is more than the ${MOST_LAYERS} layers allowed`);
}

/** Returns `child`, which a user may have given for a module to hold. */
export function checkChild<M extends Module>(op: string, child: M | undefined): M | undefined {
  if (child === undefined || child instanceof Module) return child;
  throw new TypeError(`${op} must be a module, got ${describe(child)}`);
}
