// Drawing the next token. Tokens are laid out by id and not by rank: so nothing is sorted, and rounding that swaps the
// ranks of two does not change the sample.

import { describe } from "../checks/describe.js";
import { checkCount } from "../checks/options.js";
import { download } from "../native/launch.js";
import { topLogSoftmax } from "../ops/decoding.js";
import { tensor } from "../tensor/create.js";
import { accumulatorOf } from "../tensor/dtype.js";
import type { Tensor } from "../tensor/tensor.js";
import { type Candidates, type Floats, type Processors, type Rows, readScores } from "./processors.js";

/** How a token is drawn. */
export interface SamplingOptions {
  /** What the logits are divided by before sampling; 0 is greedy. Default 1 if topK or topP is given, and otherwise 0. */
  temperature?: number;
  /** Sample from only this many of the likeliest tokens. */
  topK?: number;
  /** Sample from only the fewest likeliest tokens that hold this share of the probability. */
  topP?: number;
}

export const SAMPLING_KEYS = ["temperature", "topK", "topP"];

/** Colder than this, only ties are still drawn from, and a scaled logit could overflow. */
const COLDEST = 1e-20;

/** The bits of a float32 order it as its value does. Without this many, those in [0, 1] fall into 2,048 bins. */
const FINE_BITS = 19;
const bins = new Float64Array(2048);

/**
 * The fewest likeliest tokens that hold `share` of the probability: those above `least`, and the first `ties` that equal
 * it. A histogram finds the bin where the share is reached, and only that bin's members are sorted.
 */
function nucleus(chances: Float32Array, share: number): { least: number; ties: number; mass: number } {
  const bits = new Int32Array(chances.buffer, chances.byteOffset, chances.length);
  bins.fill(0);
  for (let i = 0; i < bits.length; i++) bins[bits[i] >> FINE_BITS] += chances[i];
  let [bin, mass] = [bins.length - 1, 0];
  while (bin > 0 && mass + bins[bin] < share) mass += bins[bin--];
  const members: number[] = [];
  for (let i = 0; i < bits.length; i++) if (bits[i] >> FINE_BITS === bin) members.push(chances[i]);
  const sorted = new Float32Array(members).sort();
  let [least, ties] = [0, 0];
  for (let i = sorted.length - 1; i >= 0 && mass < share; i--) {
    ties = sorted[i] === least ? ties + 1 : 1;
    least = sorted[i];
    mass += least;
  }
  return { least, ties, mass };
}

/** The index on which a number from [0, 1) falls, among chances that sum to 1, or within their nucleus. */
function draw(chances: Float32Array, uniform: number, { least, ties, mass } = { least: 0, ties: 0, mass: 1 }): number {
  let left = uniform * mass;
  let last = 0;
  for (let i = 0; i < chances.length && left >= 0; i++) {
    const chance = chances[i];
    if (chance < least || (chance === least && (least === 0 || ties-- <= 0))) continue;
    left -= chance;
    last = i;
  }
  return last;
}

/** `draw` among the likeliest that hold `share`. It overwrites the chances, and as many `indices`. */
function drawLikely(chances: Float32Array, uniform: number, share: number, indices: Int32Array): number {
  if (share === 1) return draw(chances, uniform);
  // Those below this hold less than 1 − share together, and are most of a trained model's tokens.
  const floor = (1 - share) / chances.length;
  let count = 0;
  for (let i = 0; i < chances.length; i++) {
    const chance = chances[i];
    chances[count] = chance;
    indices[count] = i;
    count += +(chance >= floor); // with no branch to mispredict
  }
  if (count === 0) return draw(chances, uniform);
  const likely = chances.subarray(0, count);
  return indices[draw(likely, uniform, nucleus(likely, share))];
}

export class Sampler {
  readonly temperature: number;
  readonly #topK: number;
  readonly #topP: number;
  /** Kept from step to step, since fresh pages cost more than the draws do. */
  #chances = new Float32Array(0);

  constructor(
    readonly op: string,
    options: SamplingOptions,
  ) {
    const { topK, topP = 1, temperature = (topK ?? options.topP) === undefined ? 0 : 1 } = options;
    if (!Number.isFinite(temperature) || temperature < 0) {
      throw new RangeError(`${op}: temperature must be 0 or more, got ${describe(temperature)}`);
    }
    if (!(topP > 0 && topP <= 1)) {
      throw new RangeError(`${op}: topP must be above 0 and at most 1, got ${describe(topP)}`);
    }
    this.temperature = temperature;
    this.#topK = topK === undefined ? Infinity : checkCount(op, "topK", topK, 1);
    this.#topP = topP;
  }

  /** One token for each row, by that row's number from [0, 1). Its score does not depend on the temperature. */
  choose<Source>(processors: Processors<Source>, logits: Tensor, rows: Rows<Source>, uniforms: number[]): Candidates {
    return this.#topK < logits.shape[1]
      ? this.#fromBest(processors.best(logits, rows, this.#topK), uniforms)
      : this.#fromAll(logits, processors.all(logits, rows), uniforms);
  }

  #fromBest({ width, tokens, scores }: Candidates, uniforms: number[]): Candidates {
    const k = this.#topK;
    const [keys, chances, indices] = [new Float64Array(k), new Float32Array(k), new Int32Array(k)];
    const places = uniforms.map((uniform, row) => {
      const first = row * width;
      // A key holds a token and its rank, so that sorting them as numbers orders the ranks by token.
      for (let rank = 0; rank < k; rank++) keys[rank] = tokens[first + rank] * k + rank;
      keys.sort();
      let total = 0;
      for (let i = 0; i < k; i++) {
        chances[i] = Math.exp((scores[first + (keys[i] % k)] - scores[first]) / this.temperature) || 0;
        total += chances[i];
      }
      for (let i = 0; i < k; i++) chances[i] /= total || 1;
      return first + (keys[drawLikely(chances, uniform, this.#topP, indices)] % k);
    });
    return {
      width: 1,
      tokens: Int32Array.from(places, (place) => tokens[place]),
      scores: Float64Array.from(places, (place) => scores[place]),
    };
  }

  #fromAll(logits: Tensor, processed: Tensor | undefined, uniforms: number[]): Candidates {
    const scores = processed ?? logits.to(accumulatorOf(logits.dtype));
    const top = topLogSoftmax(scores, 1);
    const best = readScores(this.op, top.values, processed && "the processed scores");
    const scaled = this.temperature === 1 ? scores : scores.mul(1 / Math.max(this.temperature, COLDEST));
    const chances = scaled.softmax().to("float32");
    if (this.#chances.length < chances.size) this.#chances = new Float32Array(chances.size);
    download(chances.store, 0, this.#chances.subarray(0, chances.size));
    const width = scores.shape[1];
    const indices = new Int32Array(this.#topP < 1 ? width : 0);
    const tokens = Int32Array.from(uniforms, (uniform, row) =>
      drawLikely(this.#chances.subarray(row * width, (row + 1) * width), uniform, this.#topP, indices),
    );
    const drawn = scores.gather(1, tensor(tokens, { shape: [tokens.length, 1], device: scores.device })).data();
    if (processed) return { width: 1, tokens, scores: drawn as Floats };
    const largest = scores.gather(1, top.indices).data();
    return { width: 1, tokens, scores: best.map((score, row) => score + (drawn[row] - largest[row] || 0)) };
  }
}
