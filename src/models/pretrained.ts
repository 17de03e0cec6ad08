// What every pretrained model is: an encoder, a decoder or both, and a head. A family's file builds those.

import { checkOptions } from "../checks/options.js";
import { classesIn, type Decoder, DecodingState, type Pass } from "../generate/replay.js";
import type { Device } from "../native/devices.js";
import { type Embedding, type KeyValueCache, type LayoutOptions, Module, type SequenceLayout } from "../nn/index.js";
import { layoutOf } from "../nn/layout.js";
import { type Indices, where } from "../ops/index.js";
import { numbersIn } from "../ops/packing.js";
import { arange, tensor } from "../tensor/create.js";
import { sameShape, show } from "../tensor/layout.js";
import { scope } from "../tensor/scope.js";
import { checkIndices, type Tensor } from "../tensor/tensor.js";
import type { Head, HeadPlan } from "./config.js";
import type { AttentionLayers, Watchable } from "./model.js";
import type { Sources, Weights } from "./weights.js";

/** From token ids to hidden states. */
export type Stack = Module & { forward(ids: Tensor, pass: Pass & { typeIds?: Tensor }): Tensor };

/** What a family makes of a config and a checkpoint. */
export interface Parts extends Pick<HeadPlan, "head" | "labels"> {
  encoder?: Stack;
  decoder?: Stack;
  /** From a hidden state to logits. */
  output?: Module;
  vocab: number;
  maxLength: number;
  /** What an encoder-decoder's decoder reads first. */
  start?: number;
  /** Marks the ids that a decoder may classify its text by. It takes the last of them. */
  classified?: (ids: Tensor) => Tensor;
}

/** Builds a model. With `labels`, it gets a head that classifies a text as one of them. */
export type Family = (config: unknown, weights: Weights, options?: { labels?: readonly string[] }) => PretrainedModel;

/** Where the tokens lie among the ids, which are [batch, length], or with `offsets` [tokens]. */
export interface ForwardOptions extends LayoutOptions {
  /** For BERT: which text of a pair each token belongs to. Shaped like the ids. */
  typeIds?: Tensor;
  /** An encoder-decoder's decoder reads these ids, which have a layout of their own. */
  target?: Tensor;
  targetLengths?: Indices;
  targetOffsets?: Indices;
  /** For a model that is only a decoder. */
  cache?: KeyValueCache;
}

const NAME = "PretrainedModel";
const KEYS = [
  "lengths",
  "offsets",
  "maxLength",
  "layout",
  "typeIds",
  "target",
  "targetLengths",
  "targetOffsets",
  "cache",
];

/** A model from the Hugging Face hub. It is an ordinary module, and a causal or encoder-decoder one can be decoded. */
export class PretrainedModel extends Module {
  encoder: Stack | undefined;
  decoder: Stack | undefined;
  output: Module | undefined;
  readonly head: Head;
  /** A classifier's classes, in the order of its logits. */
  readonly labels: readonly string[];
  readonly vocab: number;
  /** The most tokens that it reads, which for T5 is Infinity. */
  readonly maxLength: number;
  readonly #start: number;
  readonly #classified: Parts["classified"];
  /** The states of a causal model that was given its text as a source, and so must be given it as a prompt too. */
  readonly #withSources = new WeakSet<DecodingState>();
  readonly #sources: Sources;
  readonly #steps: Decoder;

  /** @internal */
  constructor({ sources }: Weights, parts: Parts) {
    super();
    const { encoder, decoder, output, head, labels, vocab, maxLength, start = 0, classified } = parts;
    [this.encoder, this.decoder, this.output] = [encoder, decoder, output];
    [this.head, this.labels, this.vocab, this.maxLength] = [head, labels, vocab, maxLength];
    [this.#start, this.#classified, this.#sources] = [start, classified, sources];
    this.#steps = {
      model: this,
      classes: classesIn(this),
      encode: encoder && ((ids, layout) => this.#run(this.encoder as Stack, ids, { layout })),
      hidden: (ids, pass) => this.#run(this.decoder as Stack, ids, pass),
      logits: (y) => this.output?.forward(y),
    };
    this.eval();
  }

  get encoderDecoder(): boolean {
    return this.encoder !== undefined && this.decoder !== undefined;
  }

  /** @internal What each parameter was made of, so that saving can undo it. */
  get sources(): Sources {
    return this.#sources;
  }

  get device(): Device {
    const [first] = this.#sources.keys();
    return first.device;
  }

  #run(stack: Stack, ids: Tensor, pass: Pass & { typeIds?: Tensor }): Tensor {
    const { layout } = pass;
    if (layout.end > this.maxLength)
      throw new RangeError(`${NAME}: it reads at most ${this.maxLength} tokens, but was given ${layout.end}`);
    layout.positionsBelow(this.maxLength);
    return stack.forward(ids, pass);
  }

  #layout(name: string, ids: Tensor, options: LayoutOptions & { cache?: KeyValueCache }): SequenceLayout {
    checkIndices(NAME, name, ids);
    const layout = layoutOf(NAME, ids, options);
    if (ids.shape.length === layout.shape.length) return layout;
    throw new RangeError(`${NAME}: ${name} must be [batch, length], or with offsets [tokens], got ${show(ids.shape)}`);
  }

  /** The logits: for each token, or from a classifier of texts [batch, labels]. With no head, the hidden states. */
  forward(ids: Tensor, options: ForwardOptions = {}): Tensor {
    const y = this.hidden(ids, options);
    if (this.head !== "sequence") return this.output?.forward(y) ?? y;
    const layout = layoutOf(NAME, y, { ...options, cache: undefined });
    // Only a decoder's last token has seen the whole text.
    return this.output?.forward(this.#classified ? lastMarked(y, this.#classified(ids), layout) : layout.at(y, 0));
  }

  /** The last hidden state of each token, or if there is a target, of each of its tokens. */
  hidden(ids: Tensor, options: ForwardOptions = {}): Tensor {
    const {
      typeIds,
      target,
      targetLengths: lengths,
      targetOffsets: offsets,
      cache,
    } = checkOptions(NAME, options, KEYS);
    const { encoder, decoder } = this;
    if (cache && encoder) throw new Error(`${NAME}: only a causal model takes a cache. Use heed/generate to decode`);
    if ((target ?? lengths ?? offsets) && (!this.encoderDecoder || this.head === "sequence"))
      throw new Error(`${NAME}: this model takes no target`);
    return scope(() => {
      const layout = this.#layout("the ids", ids, options);
      if (typeIds) checkIndices(NAME, "typeIds", typeIds);
      if (typeIds && !sameShape(typeIds.shape, ids.shape))
        throw new RangeError(`${NAME}: typeIds are ${show(typeIds.shape)}, but the ids are ${show(ids.shape)}`);
      const y = this.#run((encoder ?? decoder) as Stack, ids, { layout, typeIds, cache });
      if (!encoder || !decoder) return y;
      const memory = { memory: y, memoryLayout: layout };
      if (this.head === "sequence") return this.#run(decoder, this.#shifted(ids, layout), { layout, ...memory });
      if (!target) throw new TypeError(`${NAME}: an encoder-decoder needs a target, the ids that its decoder reads`);
      return this.#run(decoder, target, {
        layout: this.#layout("the target", target, { lengths, offsets }),
        ...memory,
      });
    });
  }

  /** Each text behind the start token, less its last. */
  #shifted(ids: Tensor, { firsts, shape, device }: SequenceLayout): Tensor {
    const moved = Int32Array.from([0, ...numbersIn(ids)].slice(0, -1));
    for (const first of firsts) moved[first] = this.#start;
    return tensor(moved, { shape, device });
  }

  /** The layers that can show their weights. */
  attentionLayers(): AttentionLayers {
    const within = (stack: Stack | undefined, cross: boolean): Watchable[] =>
      [...(stack?.namedModules() ?? [])].flatMap(([name, module]) =>
        "onWeights" in module && name.endsWith("crossAttention") === cross ? [module as Watchable] : [],
      );
    return {
      encoder: within(this.encoder, false),
      decoder: within(this.decoder, false),
      cross: within(this.decoder, true),
    };
  }

  /** Encodes the sources, if it has an encoder. This and the methods below are what heed/generate asks of a model. */
  start(sources: readonly (ArrayLike<number> | null | undefined)[]): DecodingState {
    if (this.head !== "language") throw new Error(`${NAME}: this checkpoint has no head that writes text`);
    const lists = sources.map((each) => each ?? []);
    const state = DecodingState.start(this.#steps, this.device, lists);
    if (!this.encoder && lists.some(({ length }) => length > 0)) this.#withSources.add(state);
    return state;
  }

  prefill(state: DecodingState, prompts: readonly ArrayLike<number>[]): Tensor {
    return state.prefill(prompts);
  }

  step(state: DecodingState, tokens: Indices): Tensor {
    if (state.cache.empty && this.#withSources.has(state))
      throw new Error(`${NAME}: a causal model reads no source. Give its text as the prompt`);
    return state.step(tokens);
  }

  reorder(state: DecodingState, parents: Indices): void {
    state.reorder(parents);
  }

  finish(state: DecodingState): void {
    state.dispose();
  }
}

/** Of each text's states, that of its last token that is `marked`, or if none is, of its last. */
function lastMarked(states: Tensor, marked: Tensor, layout: SequenceLayout): Tensor {
  // Counted from 1, since padding is 0.
  const rows = arange(marked.size, { device: layout.device }).add(1).reshape(marked.shape).to("float32");
  const [last, candidates] = [layout.at(rows, -1), layout.pad(where(marked, rows, 0))];
  const found = where(candidates.le(last.unsqueeze(1)), candidates, 0).max(1);
  return layout.flatten(states).embedding(where(found.gt(0), found, last).sub(1).to("int32"));
}

interface DecoderParts extends HeadPlan, Pick<Parts, "maxLength"> {
  decoder: Stack & { embedding: Embedding };
  /** Whether a language model's output layer is its embedding. */
  tied: boolean;
  pad: number | null | undefined;
}

/** A decoder with a head from `weights`. It classifies a text by the last token that is not padding. */
export function decoderOnly(weights: Weights, { fresh, tied, pad, ...parts }: DecoderParts): PretrainedModel {
  const { head, labels, decoder } = parts;
  const [vocab, dModel] = decoder.embedding.weight.shape;
  let output: Module | undefined;
  if (head === "language") output = weights.output("lm_head", decoder.embedding, tied);
  if (head === "sequence") output = weights.fresh(fresh.last).linear(dModel, { score: labels.length }, { bias: false });
  return new PretrainedModel(weights, { ...parts, output, vocab, classified: (ids) => ids.ne(pad ?? -1) });
}
