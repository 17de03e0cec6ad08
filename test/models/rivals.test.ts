import { test } from "uvu";
import * as assert from "uvu/assert";
import { beamSearch } from "../../src/generate/index.js";
import { autocast, crossEntropy, manualSeed, noGrad } from "../../src/index.js";
import { RnnModel } from "../../src/models/index.js";
import { assertThrows, ints, leakedBy } from "../helpers.js";
import { assertNear, scrambled } from "../nn/helpers.js";
import { PAIRS, SOURCES, STEPWISE, smallNat } from "./rivals.js";

/** The logits after the last of `target`, worked out from the start and for that sentence alone. */
const lastLogits = (model, source, target) =>
  model.forward({ source, sourceOffsets: [0, source.length], target, targetOffsets: [0, target.length] }).slice(0, -1);

for (const [name, make] of Object.entries(STEPWISE)) {
  test(`${name}: a step equals recomputing from the start, however the rows have been reordered`, () => {
    const model = scrambled(make());
    noGrad(() => {
      const state = model.start(SOURCES);
      let rows = SOURCES.map((source) => ({ source, target: [] }));
      for (const [t, parents] of [
        [2, 0, 0, 1],
        [0, 1, 2, 3],
        [0, 2, 1, 3],
        [3, 1],
        [1, 1, 0],
      ].entries()) {
        model.reorder(state, parents);
        rows = parents.map((parent, i) => ({ ...rows[parent], target: [...rows[parent].target, 3 + t + i] }));
        assertNear(
          model.step(
            state,
            rows.map(({ target }) => target.at(-1)),
          ),
          rows.map(({ source, target }) => lastLogits(model, source, target).toArray()),
        );
      }
      model.finish(state);
    });
  });

  test(`${name}: in a packed batch no token sees a later one, or another sentence`, () => {
    const model = scrambled(make());
    assertNear(model.forward(PAIRS).slice(0, 4, 5), lastLogits(model, SOURCES[1], [1, 6, 7]));
  });

  test(`${name}: a search frees all that it makes, under autocast too`, () => {
    const model = make().eval();
    const search = () => beamSearch(model, SOURCES, { beam: 3, maxTokens: 4 });
    assert.is(leakedBy(search), 0);
    autocast("bfloat16", search); // makes the weights' copies
    assert.is(
      leakedBy(() => autocast("bfloat16", search)),
      0,
    );
  });
}

test("sizes that a model cannot have are refused", () => {
  assertThrows(() => new RnnModel({ vocab: 9, hidden: 7 }), /hidden: .* must be even, got 7/);
  assertThrows(() => new RnnModel({ vocab: 9, cell: "toString" }), /cell must be gru or lstm/);
  assertThrows(() => new RnnModel({ vocab: 9, heads: 2 }), /unknown option "heads"/);
  assertThrows(() => STEPWISE.convs2s().start([Array(10).fill(3)]), /10 positions are needed, but only 9/);
});

test("nat: after eval the loss sees no label, and a first round's score is that loss for each token", () => {
  const model = scrambled(smallNat());
  assertNear(model.forward({ ...PAIRS, target: PAIRS.labels }), model.forward(PAIRS));
  for (const { ids, score } of model.search([SOURCES[0]], 3)[0]) {
    const labels = [...ids, 2];
    const batch = { source: SOURCES[0], sourceOffsets: [0, 5], labels, targetOffsets: [0, labels.length] };
    const logits = model.forward(batch).slice(0, 0, -1);
    const text = logits.slice(1, 3);
    assert.equal(text.argmax(1).add(3).toArray(), ids);
    const ofLength = model.loss(batch, { reduction: "sum" }).sub(crossEntropy(logits, ints(ids), { reduction: "sum" }));
    const ofTokens = crossEntropy(text, ints(ids).sub(3), { reduction: "sum" });
    assertNear(score, ofTokens.add(ofLength).div(-labels.length), 1e-6);
  }
});

test("nat: the masks of training follow the seed", () => {
  const model = smallNat().eval();
  model.training = true; // but none of its dropout
  const [first, again, other] = [1, 1, 2].map((seed) => {
    manualSeed(seed);
    return model.loss(PAIRS).item();
  });
  assert.ok(first === again && first !== other);
});

test("nat: each round masks fewer tokens, and keeps the rest as the last round left them", () => {
  const model = scrambled(smallNat());
  const read = [];
  const { forward } = model.embedding;
  model.embedding.forward = (ids) => {
    read.push(ids.toArray());
    return forward(ids);
  };
  const [[{ ids }]] = model.search([SOURCES[0]], 1, { beam: 1, rounds: 3 });
  const rounds = read.slice(1);
  assert.ok(ids.length >= 3);
  assert.equal(
    rounds.map((round) => round.filter((id) => id === 0).length),
    [3, 2, 1].map((thirds) => Math.floor((ids.length * thirds) / 3)),
  );
  assert.equal(
    rounds[2].map((id, at) => id || ids[at]),
    [...ids, 2],
  );
});

test("nat: a sentence gets the same translations alone as in a batch, and a search frees all that it makes", () => {
  const model = scrambled(smallNat());
  const search = (sources) => model.search(sources, 2, { rounds: 2 }).map((list) => list.map(({ ids }) => ids));
  assert.equal(
    search(SOURCES),
    SOURCES.flatMap((source) => search([source])),
  );
  assert.is(
    leakedBy(() => search(SOURCES)),
    0,
  );
});

test("nat: a translation that canEnd refuses gives way to the next best", () => {
  const model = scrambled(smallNat());
  const [[best, second]] = model.search([SOURCES[0]], 2);
  assert.equal(model.search([SOURCES[0]], 1, { canEnd: (ids) => ids.length !== best.ids.length }), [[second]]);
});

test.run();
