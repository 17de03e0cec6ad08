import { test } from "uvu";
import * as assert from "uvu/assert";
import { generate } from "../../src/generate/index.js";
import { complete, searchSteps } from "../../src/generate/search.js";
import { manualSeed, ones, scope, tensor } from "../../src/index.js";
import { assertNear, leaked } from "../nn/helpers.js";
import { erratic, smallTransformer, toyModel } from "./helpers.js";

test.before.each(() => manualSeed(1));

const CHANCES = [0.1, 0.4, 0, 0.2, 0.3];
const constant = { start: () => ({}), step: () => tensor([CHANCES]).log() };

const SAMPLING = [
  [{}, [0, 1, 0, 0, 0]],
  [{ temperature: 1 }, CHANCES],
  [{ temperature: 0.5 }, [1, 16, 0, 4, 9].map((x) => x / 30)],
  [{ temperature: 1e-30 }, [0, 1, 0, 0, 0]],
  [{ topK: 2 }, [0, 4 / 7, 0, 0, 3 / 7]],
  [{ topP: 0.75 }, [0, 4 / 9, 0, 2 / 9, 3 / 9]],
  [{ topK: 2, topP: 0.5 }, [0, 1, 0, 0, 0]],
];

for (const [options, expected] of SAMPLING) {
  test(`${JSON.stringify(options)} draws each token as often as it should`, () => {
    const ids = [...generate(constant, null, { ...options, maxTokens: 1000 })];
    const shares = CHANCES.map((_, token) => ids.filter((id) => id === token).length / 1000);
    assertNear(shares, expected, 0.05); // three standard deviations
    assert.equal(shares.map(Boolean), expected.map(Boolean));
  });
}

test("topK and topP draw from just the tokens that sorting would keep, and break ties by id", () => {
  const smooth = Array.from({ length: 300 }, (_, i) => 4 * Math.sin(i * i));
  for (const logits of [smooth, smooth.map(Math.round), smooth.map(() => 0)]) {
    for (const { topK = 300, topP = 1 } of [{ topP: 0.005 }, { topP: 0.605 }, { topK: 40 }, { topK: 40, topP: 0.71 }]) {
      const ranked = [...logits.keys()].sort((a, b) => logits[b] - logits[a]).slice(0, topK);
      const mass = (ids) => ids.reduce((sum, id) => sum + Math.exp(logits[id]), 0);
      const kept = ranked.filter((_, rank) => mass(ranked.slice(0, rank)) < topP * mass(ranked)).sort((a, b) => a - b);
      // A number in the middle of each kept token's share.
      const uniform = (i) => (mass(kept.slice(0, i)) + mass([kept[i]]) / 2) / mass(kept);
      const model = { start: () => ({}), step: () => tensor([logits]).expand([kept.length, 300]) };
      const found = complete(searchSteps("test", model, kept, 1, { topK, topP, eos: null, maxTokens: 1 }, uniform));
      assert.equal(
        found.flatMap(([{ ids }]) => ids),
        kept,
      );
      const all = Math.log(mass([...logits.keys()]));
      assertNear(
        found.map(([{ score }]) => score),
        kept.map((id) => logits[id] - all),
        1e-5,
      );
    }
  }
});

test("the seed decides the sample", () => {
  const drawn = (seed) => {
    manualSeed(seed);
    return [...generate(constant, null, { temperature: 1 })];
  };
  assert.equal(drawn(5), drawn(5));
  assert.not.equal(drawn(5), drawn(6));
});

test("rounding that swaps the ranks of two tokens does not change the sample", () => {
  const drawn = (nudge) => {
    manualSeed(1);
    const model = toyModel(() => [0.3, 0.35 + nudge, 0, 0.35 - nudge]);
    return [...generate(model, 0, { temperature: 1, eos: null })];
  };
  assert.equal(drawn(1e-6), drawn(-1e-6));
});

test("a source draws the same tokens alone as in a batch whose rows end at different times", () => {
  const model = toyModel(erratic);
  const run = (sources) => {
    const uniform = (i, token) => (0.37 * sources[i] + 0.61 * token) % 1;
    return complete(searchSteps("test", model, sources, 1, { temperature: 2, maxTokens: (n) => n }, uniform)).flat();
  };
  const sources = [7, 0, 3, 9, 1, 8];
  const together = run(sources);
  assert.equal(
    together,
    sources.flatMap((source) => run([source])),
  );
  assert.ok(new Set(together.map(({ ids }) => ids.length)).size > 3);
  assert.equal(
    together.map(({ truncated }) => truncated),
    together.map(({ ids }, i) => ids.length === sources[i]),
  );
});

test("tokens are computed as they are asked for, and the end token is left out", () => {
  const model = toyModel((_, ids) => (ids.length < 2 ? [0, 0, 0, 1] : [0, 0, 1, 0]));
  const tokens = generate(model, 0);
  assert.equal([tokens.next().value, model.steps], [3, 1]);
  assert.equal([[...tokens], model.open], [[3], 0]);
});

test("a generator that ends, or is left early, leaves no memory live", () => {
  const model = smallTransformer();
  const tokens = () => generate(model, [3, 4, 2], { maxTokens: 5, eos: null, temperature: 1 });
  assert.is([...tokens()].length, 5); // makes the table of sinusoids
  assert.is(
    leaked(() => [...tokens()]),
    0,
  );
  const takeOne = () => {
    for (const id of tokens()) return id;
  };
  assert.is(leaked(takeOne), 0);
});

test("a paused generator survives scopes and its neighbours, and does not switch gradients off", () => {
  const model = smallTransformer();
  const start = (source) => generate(model, source, { maxTokens: 4, eos: null });
  const [a, b] = [start([3, 2]), start([6, 5, 2])];
  const turns = [0, 1, 2, 3].map(() => scope(() => [a.next().value, b.next().value]));
  assert.ok(ones([1], { requiresGrad: true }).mul(2).requiresGrad);
  assert.equal(
    [0, 1].map((i) => turns.map((turn) => turn[i])),
    [[...start([3, 2])], [...start([6, 5, 2])]],
  );
});

test("bad options are refused at the call, before any token is asked for", () => {
  for (const options of [{ temperature: -1 }, { topK: 0 }, { topP: 0 }, { topP: 1.5 }, { maxTokens: 1.5 }]) {
    assert.throws(() => generate(toyModel(erratic), 0, options), new RegExp(`generate: ${Object.keys(options)[0]}`));
  }
});

test.run();
