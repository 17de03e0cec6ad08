import { test } from "uvu";
import { Transformer } from "../../src/nn/index.js";
import { assertAgree } from "./table/checks.js";
import { evaluate, row } from "./table/row.js";

const SIZES = { dModel: 24, heads: 3, dFF: 40, encoderLayers: 2, decoderLayers: 2 };
const DROPOUT = { dropout: 0.1, attentionDropout: 0.2, activationDropout: 0.1 };
const BATCHES = {
  padded: (t) => [t.real([3, 7, 24]), t.real([3, 5, 24]), { sourceLengths: [7, 0, 4] }],
  packed: (t) => [t.real([60, 24]), t.real([58, 24]), { sourceOffsets: [0, 7, 7, 59], targetOffsets: [0, 51, 54, 58] }],
};

for (const normFirst of [false, true]) {
  for (const [layout, batch] of Object.entries(BATCHES)) {
    test(`a ${normFirst ? "pre" : "post"}-norm Transformer on ${layout} input has the same gradients unfused`, () => {
      const whole = row(
        "Transformer",
        (t) => [t.module(new Transformer({ ...SIZES, ...DROPOUT, normFirst })), ...batch(t)],
        (model, ...args) => model.forward(...args),
      );
      for (const [dtype, tolerance] of Object.entries({ float64: 1e-11, float32: 2e-5 })) {
        assertAgree(dtype, evaluate(whole, { dtype }), evaluate(whole, { dtype, unfused: true }), tolerance);
      }
    });
  }
}

test.run();
