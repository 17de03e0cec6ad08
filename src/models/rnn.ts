// A recurrent encoder and decoder, joined by one fixed vector or by additive attention.
import { z } from "zod";
import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { CachedMemory } from "../generate/replay.js";
import { AdditiveAttention, GRU, Linear, LSTM, SequenceLayout } from "../nn/index.js";
import { checkSizes } from "../nn/options.js";
import type { Recurrent, RecurrentState } from "../nn/recurrent.js";
import { concat, type Indices } from "../ops/index.js";
import { numbersIn, pack } from "../ops/packing.js";
import { keep, scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { type ModelKind, probability, size } from "./kind.js";
import { type AttentionLayers, ownersOf, type PackedPairs, replacing, TranslationModel } from "./model.js";

/** The sizes and kind of an `RnnModel`. */
export interface RnnModelOptions {
  /** The number of token ids, which both languages share. */
  vocab: number;
  /** The width of the embeddings. Default 128. */
  dModel?: number;
  /** The width of the decoder's state. Each of the encoder's directions has half. Default 256. */
  hidden?: number;
  /** In the encoder, and in the decoder. Default 2. */
  layers?: number;
  /** Default "gru". */
  cell?: "gru" | "lstm";
  /** Default 0.1. */
  dropout?: number;
  /** Default false. */
  attention?: boolean;
}

/** Where the decoding of a batch has got to. */
export interface RnnState {
  /** For each row: its sentence, the encoder's summary of that, and each decoder layer's state. */
  sentences: number[];
  summary: Tensor;
  layers: RecurrentState[];
  /** The encoder's output, for attention. */
  encoded: CachedMemory;
}

const NAME = "RnnModel";
const CELLS = { gru: GRU, lstm: LSTM };

/**
 * The decoder's first layer reads the translation so far. A context then joins the input of each layer above it, and of
 * the output: the encoder's last states, or with `attention`, what the first layer finds among all of them.
 */
export class RnnModel extends TranslationModel {
  encoder: Recurrent;
  /** From the summary to the decoder's first state. */
  bridge: Linear;
  decoder: Recurrent[];
  attention: AdditiveAttention | undefined;
  output: Linear;

  constructor(options: RnnModelOptions) {
    refuseExtra("RnnModel", arguments, 1);
    checkOptions(NAME, options, ["vocab", "dModel", "hidden", "layers", "cell", "dropout", "attention"]);
    const { vocab, dModel = 128, hidden = 256, layers = 2, cell = "gru", dropout = 0.1, attention } = options;
    checkSizes(NAME, { hidden });
    checkHidden(NAME, hidden);
    if (!Object.hasOwn(CELLS, cell)) throw new RangeError(`${NAME}: cell must be gru or lstm, got ${describe(cell)}`);
    super({ vocab, dModel, dropout });
    this.encoder = new CELLS[cell](dModel, hidden / 2, { layers, bidirectional: true, dropout });
    this.bridge = new Linear(hidden, hidden);
    this.decoder = Array.from({ length: layers }, (_, i) => new CELLS[cell](i === 0 ? dModel : hidden, hidden));
    this.attention = attention ? new AdditiveAttention({ dModel: hidden, dHidden: dModel }) : undefined;
    this.output = new Linear(2 * hidden, dModel);
  }

  attentionLayers(): AttentionLayers {
    return { cross: this.attention && [this.attention] };
  }

  #encode(source: Indices, offsets: Indices): { memory: Tensor; summary: Tensor; layers: RecurrentState[] } {
    const { output, hidden } = this.encoder.forward(this.dropout.forward(this.embed(source)), { offsets });
    const summary = concat(hidden.slice(0, -2).split(1), 2);
    const first = this.bridge.forward(summary).tanh();
    return { memory: output, summary: summary.squeeze(0), layers: this.decoder.map(() => ({ hidden: first })) };
  }

  /** The vectors that predict the next tokens, and each layer's new state. */
  #decode(
    embedded: Tensor,
    offsets: Indices | undefined,
    layers: readonly RecurrentState[],
    contextOf: (x: Tensor) => Tensor,
  ): [Tensor, RecurrentState[]] {
    const next: RecurrentState[] = [];
    const recur = (i: number, input: Tensor): Tensor => {
      const { output, ...state } = this.decoder[i].forward(this.dropout.forward(input), { offsets, ...layers[i] });
      next.push(state);
      return output;
    };
    let x = recur(0, embedded);
    const context = contextOf(x);
    for (let i = 1; i < this.decoder.length; i++) x = x.add(recur(i, x.add(context)));
    return [this.output.forward(this.dropout.forward(concat([x, context], -1))), next];
  }

  protected teach({ source, sourceOffsets: keyOffsets, target, targetOffsets: queryOffsets }: PackedPairs): Tensor {
    const { memory, summary, layers } = this.#encode(source, keyOffsets);
    const contextOf = (x: Tensor): Tensor =>
      this.attention?.forward(x, memory, { queryOffsets, keyOffsets }) ??
      summary.embedding(this.ids(ownersOf(queryOffsets)));
    return this.#decode(this.embed(target), queryOffsets, layers, contextOf)[0];
  }

  /** Encodes the sources. This and the methods below are what heed/generate asks of a model. */
  start(sources: readonly ArrayLike<number>[]): RnnState {
    const { ids, offsets } = pack(sources);
    return scope(() => {
      const { memory, summary, layers } = this.#encode(ids, offsets);
      const own = layers.map(({ hidden }) => ({ hidden: hidden.clone() }));
      const encoded = new CachedMemory({ memory, memoryLayout: SequenceLayout.of(memory, { offsets }) });
      return { sentences: [...sources.keys()], summary, layers: own, encoded };
    });
  }

  /** Reads one more token for each row, and gives the logits of the next, [rows, vocab]. */
  step(state: RnnState, tokens: Indices): Tensor {
    return scope(() => {
      const { memory, memoryLayout, cache } = state.encoded;
      const contextOf = (x: Tensor): Tensor =>
        this.attention?.forward(x, memory, { memoryLayout, cache }) ?? state.summary.unsqueeze(1);
      const [y, next] = this.#decode(this.embed(tokens).unsqueeze(1), undefined, state.layers, contextOf);
      for (const x of tensorsOf(state.layers)) x.dispose();
      for (const x of tensorsOf(next)) keep(x);
      state.layers = next;
      return this.logits.forward(y.squeeze(1));
    });
  }

  /** Makes row i continue from what was row `parents[i]`. */
  reorder(state: RnnState, parents: Indices): void {
    const rows = numbersIn(parents);
    scope(() => {
      const moved = (x: Tensor): Tensor => replacing(x, x.squeeze(0).embedding(this.ids(rows)).unsqueeze(0));
      state.layers = state.layers.map(({ hidden, cell }) => ({ hidden: moved(hidden), cell: cell && moved(cell) }));
      // Beams mostly change places within a sentence, and then what came from the encoder can stay where it is.
      const sentences = rows.map((row) => state.sentences[row]);
      if (String(sentences) === String(state.sentences)) return;
      state.sentences = sentences;
      state.summary = replacing(state.summary, state.summary.embedding(this.ids(rows)));
      if (this.attention) state.encoded.reorder(rows);
    });
  }

  /** Frees a state. */
  finish({ summary, layers, encoded }: RnnState): void {
    for (const x of [summary, ...tensorsOf(layers), encoded]) x.dispose();
  }
}

function tensorsOf(layers: readonly RecurrentState[]): Tensor[] {
  return layers.flatMap(({ hidden, cell }) => (cell ? [hidden, cell] : [hidden]));
}

function checkHidden(op: string, hidden: number): number {
  if (hidden % 2 === 0) return hidden;
  throw new RangeError(`${op}: hidden: the encoder's two directions share it, so it must be even, got ${hidden}`);
}

const schema = z.strictObject({
  vocab: size,
  dModel: size,
  hidden: size,
  layers: size,
  cell: z.enum(["gru", "lstm"]),
  dropout: probability,
});

function kindOf(attention: boolean): ModelKind<z.infer<typeof schema>> {
  const large = { lr: 1e-3, warmup: 4000, clipNorm: 1 };
  return {
    presets: {
      tiny: {
        sizes: { dModel: 128, hidden: 256, layers: 2, cell: "gru", dropout: 0.1 },
        recipe: { lr: 6e-3, warmup: 400, clipNorm: 1 },
      },
      base: { sizes: { dModel: 512, hidden: 1024, layers: 4, cell: "gru", dropout: 0.2 }, recipe: large },
      big: { sizes: { dModel: 1024, hidden: 2048, layers: 4, cell: "gru", dropout: 0.3 }, recipe: large },
    },
    schema,
    optionsOf({ vocab, dModel, hidden, layers, cell, dropout }) {
      return { vocab, dModel, hidden: checkHidden("train", hidden), layers, cell, dropout };
    },
    sizesOf: ({ vocab: _, ...sizes }) => sizes,
    fewestWeights: ({ vocab, dModel, hidden, layers }) => dModel * (vocab + hidden) + layers * hidden ** 2,
    create: (options) => new RnnModel({ ...options, attention }),
  };
}

/** `--model rnn`. */
export const rnn = kindOf(false);

/** `--model rnn-attention`. */
export const rnnAttention = kindOf(true);
