// Small models of each kind beside the Transformer, and what the tests give them.
import { join } from "node:path";
import { manualSeed } from "../../src/index.js";
import { ConvS2SModel, NatModel, RnnModel } from "../../src/models/index.js";

const SIZES = { vocab: 12, dModel: 8, hidden: 6, layers: 2 };

const seeded = (make) => () => {
  manualSeed(3);
  return make();
};

/** The ones that write a token at a time. */
export const STEPWISE = {
  rnn: seeded(() => new RnnModel({ ...SIZES, cell: "lstm" })),
  "rnn-attention": seeded(() => new RnnModel({ ...SIZES, attention: true })),
  convs2s: seeded(() => new ConvS2SModel({ ...SIZES, maxLength: 8 })),
};

export const smallNat = seeded(
  () => new NatModel({ vocab: 12, dModel: 8, heads: 2, dFF: 8, encoderLayers: 1, decoderLayers: 1 }),
);

export const SOURCES = [
  [4, 5, 6, 7, 2],
  [8, 2],
  [9, 3, 2],
];

export const PAIRS = {
  source: SOURCES.flat(),
  sourceOffsets: [0, 5, 7, 10],
  target: [1, 5, 1, 6, 7, 8, 9, 1, 10, 11],
  labels: [5, 2, 6, 7, 8, 9, 2, 10, 11, 2],
  targetOffsets: [0, 2, 7, 10],
};

/** A saved model of each kind, which has learned the pairs of train/helpers.ts. Never make them again. */
export const fixtureOf = (kind) => join(import.meta.dirname, `../fixtures/${kind}-1`);
