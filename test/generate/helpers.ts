import { tensor } from "../../src/index.js";
import { TransformerModel } from "../../src/models/index.js";
import { F64, scrambled, values } from "../nn/helpers.js";

/** A model whose logits are `logitsOf(source, tokens so far)`. It counts its steps, and its states still open. */
export function toyModel(logitsOf) {
  return {
    steps: 0,
    open: 0,
    start(sources) {
      this.open++;
      return { rows: sources.map((source) => ({ source, read: [] })) };
    },
    step(state, tokens) {
      this.steps++;
      state.rows = state.rows.map(({ source, read }, i) => ({ source, read: [...read, values(tokens)[i]] }));
      return tensor(
        state.rows.map(({ source, read }) => logitsOf(source, read.slice(1))),
        F64,
      );
    },
    reorder(state, parents) {
      state.rows = values(parents).map((parent) => state.rows[parent]);
    },
    finish() {
      this.open--;
    },
  };
}

/** Four logits that depend erratically on a numeric source and on every token so far. */
export function erratic(source, ids) {
  const key = ids.reduce((sum, id) => sum * 4 + id, 1);
  return [0, 1, 2, 3].map((token) => 2.5 * Math.sin(1000 * Math.sin(source * 7.1 + key * 1.3 + token * 0.37)));
}

export const smallTransformer = () =>
  scrambled(new TransformerModel({ vocab: 7, dModel: 8, heads: 2, dFF: 8, encoderLayers: 1, decoderLayers: 2 }));
