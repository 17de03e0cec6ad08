// Exchange with torch.nn.Transformer and its parts. The tensors have the same layouts in both, so only names change.

import { describe } from "../checks/describe.js";
import { refuseExtra } from "../checks/options.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";

/** What one tensor is called, below the module that holds it. */
type Name = Record<"torch" | "heed", string>;

const weightAndBias = (torch: string, heed: string): Name[] =>
  ["weight", "bias"].map((last) => ({ torch: torch + last, heed: `${heed}.${last}` }));

const inside = (torch: string, heed: string, names: Name[]): Name[] =>
  names.map((name) => ({ torch: `${torch}.${name.torch}`, heed: `${heed}.${name.heed}` }));

const ATTENTION = [...weightAndBias("in_proj_", "qkv"), ...weightAndBias("out_proj.", "output")];
const ENCODER_LAYER = [
  ...inside("self_attn", "selfAttention", ATTENTION),
  ...weightAndBias("linear1.", "feedForward.inner"),
  ...weightAndBias("linear2.", "feedForward.outer"),
  ...weightAndBias("norm1.", "addNorm1.norm"),
  ...weightAndBias("norm2.", "addNorm2.norm"),
];
const DECODER_LAYER = [
  ...ENCODER_LAYER,
  ...inside("multihead_attn", "crossAttention", ATTENTION),
  ...weightAndBias("norm3.", "addNorm3.norm"),
];

/** Largest first, since each has the keys of the next. The stacks need no entry: their own names are the same. */
const MODULES = [DECODER_LAYER, ENCODER_LAYER, ATTENTION];

/** What comes before `name` in `key`, if `key` ends in the whole of it. */
function prefixOf(key: string, name: string): string | undefined {
  return key === name || key.endsWith(`.${name}`) ? key.slice(0, -name.length) : undefined;
}

/** A module is known by having all of its keys, so that a `norm1` or `out_proj` of the user's own is left alone. */
function rename(
  who: string,
  state: ReadonlyMap<string, Tensor>,
  from: keyof Name,
  to: keyof Name,
): Map<string, Tensor> {
  if (!(state instanceof Map)) throw new TypeError(`${who}: expected a Map of tensors, got ${describe(state)}`);
  for (const [key, x] of state) {
    if (typeof key !== "string") throw new TypeError(`${who}: ${describe(key)} cannot be a tensor's name`);
    checkTensor(`${who}: ${key}`, x);
  }

  const newKeys = new Map<string, string>();
  for (const names of MODULES) {
    for (const key of state.keys()) {
      const prefix = prefixOf(key, names[0][from]);
      if (prefix === undefined || newKeys.has(key) || !names.every((name) => state.has(prefix + name[from]))) continue;
      for (const name of names) newKeys.set(prefix + name[from], prefix + name[to]);
    }
  }

  const renamed = new Map<string, Tensor>();
  for (const [key, x] of state) {
    const newKey = newKeys.get(key) ?? key;
    if (renamed.has(newKey)) throw new Error(`${who}: two tensors would be named ${newKey}`);
    renamed.set(newKey, x);
  }
  return renamed;
}

/** Keys of nn.MultiheadAttention that remain after renaming only if heed has no such module, and why. */
const UNSUPPORTED = {
  q_proj_weight: "has its own kdim or vdim, but heed's keys and values come from a memory of width dModel",
  bias_k: "has add_bias_kv=True, which heed does not implement",
  in_proj_weight: "lacks a bias or out_proj. If it has bias=False, add biases of zero",
};

/**
 * Gives heed's names to the tensors of every nn.MultiheadAttention, nn.TransformerEncoderLayer and
 * nn.TransformerDecoderLayer in a PyTorch state, at any depth. Other keys pass through, and no tensor is copied.
 */
export function fromTorch(state: ReadonlyMap<string, Tensor>): Map<string, Tensor> {
  refuseExtra("fromTorch", arguments, 1);
  const renamed = rename("fromTorch", state, "torch", "heed");
  for (const [name, problem] of Object.entries(UNSUPPORTED)) {
    const key = [...renamed.keys()].find((each) => prefixOf(each, name) !== undefined);
    if (key !== undefined) throw new Error(`fromTorch: the attention that holds ${key} ${problem}`);
  }
  return renamed;
}

/** The reverse of `fromTorch`: the same tensors, under the names that PyTorch's `load_state_dict` expects. */
export function toTorch(state: ReadonlyMap<string, Tensor>): Map<string, Tensor> {
  refuseExtra("toTorch", arguments, 1);
  return rename("toTorch", state, "heed", "torch");
}
