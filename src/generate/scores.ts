// Beam search's running scores. They stay on the model's device, and only each step's winners are read back.
import { concat } from "../ops/index.js";
import { asIndices, full } from "../tensor/create.js";
import { keep, scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { type Candidates, readScores } from "./decoding.js";

/** A hypothesis with one more token. */
export interface Extension {
  /** The row of the model's state that it continues. */
  row: number;
  token: number;
  /** Of the whole hypothesis. */
  logProbability: number;
  /** What `select` knows it by, or null for a row that only fills a place. */
  place: number | null;
}

export class Scores {
  /** The log-probability of each row; and between `extend` and `select`, of each extension. Absent at the start. */
  #totals: Tensor | undefined;

  /** The best `beam` extensions for each of `sources`, which have equal shares of the rows. */
  extend({ tokens, logProbabilities }: Candidates, sources: number, beam: number): Extension[][] {
    const [rows, width] = tokens.shape;
    const totals = logProbabilities.add(this.#totals?.unsqueeze(1) ?? 0).reshape([sources, -1]);
    const count = Math.min(beam, totals.shape[1]);
    const best = totals.topk(count);
    this.#keep(best.values.reshape([-1]));
    const chosen = tokens.reshape(totals.shape).gather(1, best.indices);
    const [scores, ids, indices] = [readScores("beamSearch", best.values), chosen.data(), best.indices.data()];
    return Array.from({ length: sources }, (_, source) =>
      Array.from({ length: count }, (_, rank) => {
        const place = source * count + rank;
        const row = (source * rows) / sources + Math.floor(indices[place] / width);
        return { row, token: ids[place], logProbability: scores[place], place };
      }),
    );
  }

  /** Makes these extensions the next step's rows. */
  select(places: readonly (number | null)[]): void {
    scope(() => {
      const totals = this.#totals as Tensor;
      const { dtype, device, size } = totals;
      const picks = places.map((place) => place ?? size);
      const padded = concat([totals, full([1], -Infinity, { dtype, device })]);
      this.#keep(padded.gather(0, asIndices("beamSearch", "rows", picks, device)));
    });
  }

  #keep(totals: Tensor): void {
    this.#totals?.dispose();
    this.#totals = keep(totals);
  }

  [Symbol.dispose](): void {
    this.#totals?.dispose();
  }
}
