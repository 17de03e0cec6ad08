// GRU and LSTM, with PyTorch's equations and its names for the weights.
//
// The sequences are sorted by length and their rows put in order of time. Step t then works on the first so many
// sequences, those that are longer than t, and no padding is ever computed on.

import { checkOptions, refuseExtra } from "../checks/options.js";
import { checkProbability } from "../ops/dropout.js";
import { concat, dropout, linear, stack } from "../ops/index.js";
import { take } from "../ops/packing.js";
import { asIndices, zeros } from "../tensor/create.js";
import { sameShape, show, sizeOf } from "../tensor/layout.js";
import { scope } from "../tensor/scope.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";
import { type LayoutOptions, layoutOf, type SequenceLayout } from "./layout.js";
import { smallParameter } from "./linear.js";
import { Module } from "./module.js";
import { checkSizes } from "./options.js";
import { repeatedLinear } from "./repeated-linear.js";

/** How the layers of a `GRU` or an `LSTM` are stacked. */
export interface RecurrentOptions {
  /** Default 1. */
  layers?: number;
  /** Read each sequence backwards too, and put the two outputs side by side. Default false. */
  bidirectional?: boolean;
  /** On the output of each layer but the last. Default 0. */
  dropout?: number;
}

/** Each is [layers · directions, batch, width], with a layer's directions next to each other. */
export interface RecurrentState {
  hidden: Tensor;
  /** Only an LSTM has one. */
  cell?: Tensor;
}

/** A layer's tensors in one direction, which are fields such as `weight_ih_l0_reverse`. */
const WEIGHTS = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"];

/** The order in which one direction reads the rows. */
interface Timetable {
  /** The sequences, longest first. */
  order: number[];
  /** How many of them are still going at each step. */
  counts: number[];
  /** The rows, step after step. */
  reads: number[];
  /** For each row, its place in `reads`; or for padding, the end of it. */
  places: Int32Array;
  /** For each sequence, where its last state is among the first states and then every step's. */
  lasts: number[];
}

function timetable({ shape, firsts, lengths }: SequenceLayout, backwards: boolean): Timetable {
  const order = [...lengths.keys()].sort((a, b) => lengths[b] - lengths[a]);
  const [counts, reads, lasts]: number[][] = [[], [], []];
  for (const [rank, s] of order.entries()) lasts[s] = rank;
  for (let t = 0; t < lengths[order[0]]; t++) {
    const going = order.filter((s) => lengths[s] > t);
    counts.push(going.length);
    for (const s of going) lasts[s] = order.length + reads.push(firsts[s] + (backwards ? lengths[s] - 1 - t : t)) - 1;
  }
  const places = new Int32Array(sizeOf(shape)).fill(reads.length);
  for (const [place, row] of reads.entries()) places[row] = place;
  return { order, counts, reads, places, lasts };
}

/** What GRU and LSTM share: everything but the equations of a step. */
export abstract class Recurrent<State extends RecurrentState = RecurrentState> extends Module {
  dropout: number;
  /** By layer and direction: how the names of its weights end. */
  readonly #suffixes: string[][];
  readonly #name: string;
  readonly #parts: readonly (keyof RecurrentState)[];

  constructor(
    { name, gates, parts }: { name: string; gates: number; parts: readonly (keyof RecurrentState)[] },
    readonly inputs: number,
    readonly width: number,
    options: RecurrentOptions,
  ) {
    super();
    const {
      layers = 1,
      bidirectional,
      dropout = 0,
    } = checkOptions(name, options, ["layers", "bidirectional", "dropout"]);
    checkSizes(name, { inputs, width, layers });
    [this.#name, this.#parts, this.dropout] = [name, parts, checkProbability(name, dropout)];
    const directions = bidirectional ? ["", "_reverse"] : [""];
    this.#suffixes = Array.from({ length: layers }, (_, layer) => directions.map((each) => `_l${layer}${each}`));
    for (const [layer, suffixes] of this.#suffixes.entries()) {
      const columns = [[layer === 0 ? inputs : directions.length * width], [width], [], []];
      for (const suffix of suffixes) {
        for (const [i, key] of WEIGHTS.entries())
          Reflect.set(this, key + suffix, smallParameter([gates * width, ...columns[i]], width));
      }
    }
  }

  /** The next state, from the last and from what the input and the last hidden state give to the gates. */
  protected abstract step(fromInput: Tensor, fromHidden: Tensor, state: Tensor[]): Tensor[];

  /**
   * The last layer's `output` at each position, which is zero at padding, and the state after each sequence's last.
   * The state starts at zero, unless it is given.
   */
  forward(x: Tensor, options: LayoutOptions & Partial<State> = {}): { output: Tensor } & State {
    refuseExtra("Recurrent.forward", arguments, 2);
    checkOptions(this.#name, options, ["lengths", "offsets", "maxLength", "layout", ...this.#parts]);
    const layout = layoutOf(this.#name, x, options, this.inputs);
    const timetables = this.#suffixes[0].map((_, direction) => timetable(layout, direction > 0));
    const shape = [this.#suffixes.flat().length, layout.batch, this.width];
    const initial = this.#parts.map((part) => {
      const given = options[part] ?? zeros(shape, { dtype: x.dtype, device: x.device });
      checkFloating(`${this.#name}: ${part}`, given, x);
      if (sameShape(given.shape, shape)) return given.split(1).map((each) => each.squeeze(0));
      throw new RangeError(`${this.#name}: ${part} must be ${show(shape)}, got ${show(given.shape)}`);
    });

    let rows = layout.flatten(x);
    const finals: Tensor[][] = [];
    for (const [layer, directions] of this.#suffixes.entries()) {
      const input = dropout(rows, layer > 0 && this.training ? this.dropout : 0);
      const outputs = directions.map((suffix, direction) => {
        const first = initial.map((part) => part[finals.length]);
        const [output, ...last] = scope(() => this.#read(input, first, suffix, timetables[direction]));
        finals.push(last);
        return output;
      });
      rows = outputs.length > 1 ? concat(outputs, 1) : outputs[0];
    }
    const state = this.#parts.map((part, i) => [part, stack(finals.map((last) => last[i]))]);
    return { output: rows.reshape(x.shape.with(-1, rows.shape[1])), ...Object.fromEntries(state) };
  }

  /** One layer in one direction: its output, and then the parts of its last state. */
  #read(x: Tensor, first: Tensor[], suffix: string, { order, counts, reads, places, lasts }: Timetable): Tensor[] {
    const pick = (from: Tensor, rows: number[]): Tensor =>
      from.embedding(asIndices(this.#name, "rows", rows, x.device));
    const [inputWeight, hiddenWeight, inputBias, hiddenBias] = WEIGHTS.map(
      (name) => Reflect.get(this, name + suffix) as Tensor,
    );
    const fromInputs = linear(pick(x, reads), inputWeight, inputBias);
    const fromHidden = repeatedLinear(hiddenWeight, hiddenBias, reads.length);
    const states = [first.map((part) => pick(part, order))];
    for (const [t, fromInput] of fromInputs.split(counts).entries()) {
      const next = scope(() => {
        const state = states[t].map((part) => (part.shape[0] > counts[t] ? part.slice(0, 0, counts[t]) : part));
        return this.step(fromInput, fromHidden(state[0]), state);
      });
      states.push(next);
    }
    const all = first.map((_, part) => concat(states.map((state) => state[part])));
    return [take(all[0].slice(0, order.length), places, [places.length]), ...all.map((part) => pick(part, lasts))];
  }
}

/** Gated recurrent units, from `inputs` features to `width`. */
export class GRU extends Recurrent<{ hidden: Tensor }> {
  constructor(inputs: number, width: number, options: RecurrentOptions = {}) {
    refuseExtra("GRU", arguments, 3);
    super({ name: "GRU", gates: 3, parts: ["hidden"] }, inputs, width, options);
  }

  protected step(fromInput: Tensor, fromHidden: Tensor, [hidden]: Tensor[]): Tensor[] {
    const [x, h] = [fromInput, fromHidden].map((each) => each.split(2 * this.width, 1));
    const [reset, update] = x[0].add(h[0]).sigmoid().split(this.width, 1);
    const candidate = x[1].add(reset.mul(h[1])).tanh();
    return [candidate.add(update.mul(hidden.sub(candidate)))];
  }
}

/** Long short-term memory, from `inputs` features to `width`. */
export class LSTM extends Recurrent<Required<RecurrentState>> {
  constructor(inputs: number, width: number, options: RecurrentOptions = {}) {
    refuseExtra("LSTM", arguments, 3);
    super({ name: "LSTM", gates: 4, parts: ["hidden", "cell"] }, inputs, width, options);
  }

  protected step(fromInput: Tensor, fromHidden: Tensor, [, cell]: Tensor[]): Tensor[] {
    const [input, forget, candidate, output] = fromInput.add(fromHidden).split(this.width, 1);
    const next = forget.sigmoid().mul(cell).add(input.sigmoid().mul(candidate.tanh()));
    return [output.sigmoid().mul(next.tanh()), next];
  }
}
