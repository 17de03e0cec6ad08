import { test } from "uvu";
import * as assert from "uvu/assert";
import { cosine, inverseSqrt, linearDecay, noam } from "../../src/optim/index.js";

test("noam is equation 3 of the paper", () => {
  const rates = [1, 4000, 100_000].map(noam({ dModel: 512, warmup: 4000 }));
  assert.equal(
    rates.map((rate) => rate.toExponential(5)),
    ["1.74693e-7", "6.98771e-4", "1.39754e-4"],
  );
});

test("inverseSqrt rises in a line to its peak, then falls as 1 / √step", () => {
  assert.equal([1, 2, 4, 16, 64].map(inverseSqrt({ peak: 2, warmup: 4 })), [0.5, 1, 2, 1, 0.5]);
});

test("linearDecay and cosine warm up, reach their end at the last step, and stay there", () => {
  const rates = (schedule) => [1, 2, 4, 5, 8, 99].map(schedule).map((rate) => Number(rate.toFixed(12)));
  assert.equal(rates(linearDecay({ peak: 6, warmup: 2, steps: 8 })), [3, 6, 4, 3, 0, 0]);
  assert.equal(rates(cosine({ peak: 6, warmup: 2, steps: 8, end: 2 })), [3, 6, 5, 4, 2, 2]);
  assert.equal(rates(linearDecay({ peak: 8, steps: 8 })), [7, 6, 4, 3, 0, 0]);
  assert.throws(() => cosine({ peak: 1, warmup: 9, steps: 8 }), /cosine: warmup must be from 0 to steps/);
});

test("a missing or zero setting is refused", () => {
  assert.throws(() => noam({ warmup: 10 }), /noam: dModel/);
  assert.throws(() => inverseSqrt({ peak: 1, warmup: 0 }), /inverseSqrt: warmup/);
});

test.run();
