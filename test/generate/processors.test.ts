// The options that every search shares.
import { readFileSync } from "node:fs";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { beamSearch, generate, nBestSearch } from "../../src/generate/index.js";
import { complete, searchSteps } from "../../src/generate/search.js";
import { manualSeed, ones, tensor } from "../../src/index.js";
import { TransformerModel } from "../../src/models/index.js";
import { Dropout } from "../../src/nn/index.js";
import { assertNear, F64, leaked } from "../nn/helpers.js";
import { erratic, smallTransformer, toyModel } from "./helpers.js";

test.before.each(() => manualSeed(2));

const SEARCHES = [{}, { beam: 3 }, { temperature: 1.5 }, { topK: 3 }, { topP: 0.9 }];
const SEEDS = [0, 1, 2, 3, 4, 5];
const uniform = (source, token) => (0.37 * source + 0.61 * token + 0.2) % 1;
const steps = (model, options, sources = SEEDS) =>
  searchSteps("test", model, sources, 1, options, (i, token) => uniform(sources[i], token));
const search = (...args) => complete(steps(...args)).flat();
const idsOf = (found) => found.map(({ ids }) => ids);

function assertSame(found, expected) {
  assert.equal(idsOf(found), idsOf(expected));
  assertNear(...[found, expected].map((list) => list.map(({ score }) => score)));
}

/** A toy model that can also read its prompts at once. */
function prefilling(logitsOf) {
  return {
    ...toyModel(logitsOf),
    prefill(state, prompts) {
      state.rows = state.rows.map(({ source }, i) => ({ source, read: prompts[i] }));
      return tensor(
        state.rows.map(({ source, read }) => logitsOf(source, read.slice(1))),
        F64,
      );
    },
  };
}

test("greedy and beam search give the tokens and scores that transformers gives", () => {
  // The model of fixtures/generate/make.py. Its source is the first token, which a toy model does not pass on.
  const model = prefilling((first, ids) => {
    const key = [first, ...ids].reduce((sum, token) => (sum * 31 + token + 1) % 10007, 7);
    return Array.from({ length: 9 }, (_, token) => (((key + 17 * token + 1) ** 3 % 65521) / 65521) * 5 - 2.5);
  });
  const lines = readFileSync(new URL("../fixtures/generate/cases.jsonl", import.meta.url), "utf8");
  for (const line of lines.trim().split("\n")) {
    const { config, prompts, ids, scores } = JSON.parse(line);
    const sources = prompts.map(([first]) => first);
    const found = nBestSearch(model, sources, config.num_return_sequences ?? 1, {
      ...{ rule: "transformers", bos: null, prompt: (_, i) => prompts[i], eos: config.eos_token_id },
      ...{ beam: config.num_beams, lengthPenalty: config.length_penalty, earlyStopping: config.early_stopping },
      ...{ maxTokens: config.max_new_tokens, minTokens: config.min_new_tokens },
      ...{ repetitionPenalty: config.repetition_penalty, noRepeatNgram: config.no_repeat_ngram_size },
      ...{ suppress: config.bad_words_ids, suppressFirst: config.begin_suppress_tokens },
      ...{ forceFirst: config.forced_bos_token_id, forceLast: config.forced_eos_token_id },
      renormalize: config.renormalize_logits,
    }).flat();
    const ends = [config.eos_token_id].flat();
    const expected = ids.map((row) =>
      row.slice(
        0,
        [...row, ends[0]].findIndex((token) => ends.includes(token)),
      ),
    );
    assert.equal(idsOf(found), expected, line);
    if (scores)
      assertNear(
        found.map(({ score }) => score),
        scores,
        1e-4,
      );
  }
});

for (const kind of SEARCHES) {
  const name = JSON.stringify(kind);

  test(`${name}: ragged prompts are continued alike in one pass, by steps, and as part of the source`, () => {
    const prompt = (source) => [3, 0, 1, 3, 3].slice(0, source);
    const options = { ...kind, maxTokens: 6, minTokens: 2 };
    const expected = search(
      toyModel((source, ids) => erratic(source, [...prompt(source), ...ids])),
      options,
    );
    const models = [prefilling(erratic), toyModel(erratic)];
    for (const model of models) assertSame(search(model, { ...options, prompt }), expected);
    assert.ok(models[0].steps <= 5 && models[1].steps > 5);
  });

  test(`${name}: bans hold, and act the same whether or not every score is read`, () => {
    const options = { ...kind, maxTokens: 7, minTokens: 3, noRepeatNgram: 2, suppress: [[3, 0]], suppressFirst: [0] };
    const found = search(toyModel(erratic), options);
    for (const { ids } of found) {
      const pairs = ids.map((id, i) => `${ids[i - 1] ?? 1} ${id}`);
      assert.ok(ids.length >= 3 && ids[0] !== 0 && !pairs.includes("3 0") && new Set(pairs).size === pairs.length);
    }
    assertSame(search(toyModel(erratic), { ...options, processors: [() => {}] }), found);
  });

  test(`${name}: a forced token costs nothing, and a forced end is reported as the limit`, () => {
    const model = toyModel(() => [9, -Infinity, -Infinity, -Infinity]);
    const [found] = search(model, { ...kind, maxTokens: 3, forceFirst: 3, forceLast: 2 }, [0]);
    assert.equal(found, { ids: [3, 0], score: 0, truncated: true });
  });

  test(`${name}: the streamed tokens are those of the result, and come before the end`, () => {
    const running = steps(toyModel(erratic), { ...kind, maxTokens: 12, minTokens: 9 });
    const [streamed, turns] = [SEEDS.map(() => []), []];
    let next = running.next();
    for (; !next.done; next = running.next()) turns.push(next.value);
    for (const { source, token } of turns.flat()) streamed[source].push(token);
    assert.equal(streamed, idsOf(next.value.flat()));
    assert.ok(turns.slice(0, 8).flat().length > 0);
  });
}

test("a source is reported as soon as it ends, and one that is dropped leaves the others as they were", () => {
  const [model, ended] = [toyModel(erratic), []];
  const options = { beam: 2, eos: null, maxTokens: (source) => source };
  const wanted = (i) => i !== 2 || model.steps < 2;
  const onFinished = (i, [best]) => ended.push([model.steps, i, best]);
  complete(steps(model, { ...options, wanted, onFinished }, [5, 1, 9, 0]));
  const [five, one, zero] = search(toyModel(erratic), options, [5, 1, 0]);
  assert.equal(ended, [
    [0, 3, zero],
    [1, 1, one],
    [5, 0, five],
  ]);
  assert.equal([model.steps, model.open], [5, 0]);
});

test("a processor sees the whole sequence, and logits, or in a beam log-probabilities", () => {
  const calls = [];
  const processors = [(ids, scores, source) => void calls.push([source, ...ids, ...scores])];
  for (const beam of [1, 2])
    search(
      toyModel(() => [3, 3]),
      { beam, prompt: [0, 0], maxTokens: 1, processors },
      [7],
    );
  assertNear(calls.flat(), [7, 1, 0, 0, 3, 3, 7, 1, 0, 0, -Math.LN2, -Math.LN2]);
});

test("processors act in turn, in place or by what they return, and their mistakes are reported", () => {
  const first = (...processors) => [
    ...generate(
      toyModel(() => [3, 2, 0, 1]),
      0,
      { maxTokens: 1, processors },
    ),
  ];
  const reverse = (_, scores) => scores.toReversed();
  const banFirst = (_, scores) => scores.fill(-Infinity, 0, 1);
  assert.equal([first(reverse, banFirst), first(banFirst, reverse)], [[3], []]);
  assert.throws(() => first(async () => {}), /a processor returned .*, not 4 scores/);
  assert.throws(() => first((_, scores) => scores.fill(NaN)), /the processed scores hold NaN/);
});

test("renormalize stays accurate where nearly all the probability is banned", () => {
  const model = { start: () => ({}), step: () => tensor([[0, 0, 15]]) };
  assertNear(
    [complete(generate(model, 0, { minTokens: 1, maxTokens: 1, renormalize: true })).score],
    [-Math.LN2],
    1e-6,
  );
});

test("most of a vocabulary can be suppressed, and a sequence that no token may follow is cut short", () => {
  const model = toyModel(() => Array.from({ length: 200 }, (_, token) => -token));
  const suppress = Array.from({ length: 198 }, (_, token) => token);
  for (const kind of SEARCHES) {
    const [{ ids, truncated }] = search(model, { ...kind, suppress, noRepeatNgram: 1 }, [0]);
    assert.equal([ids.toSorted(), truncated], [[198, 199], true]);
  }
});

test("canEnd keeps a wide beam from choosing no text where many texts are likely", () => {
  // Nothing, or the blank token 0 alone, is likelier than any one of the sentences of three words.
  const chances = (blank, end, word) => [blank, 0, end, ...Array(8).fill(word)].map(Math.log);
  const model = toyModel((_, ids) => {
    if (ids.length === 0) return chances(0.016, 0.024, 0.12);
    if (ids[0] === 0) return chances(0, 0.99, 1e-3);
    return ids.length < 3 ? chances(0, 0, 1) : chances(0, 1, 0);
  });
  const length = (options) => beamSearch(model, [0], { beam: 20, ...options })[0].ids.length;
  assert.equal([{}, { minTokens: 1 }, { canEnd: (ids) => ids.some(Boolean) }].map(length), [0, 1, 3]);
});

test("a result says whether it reached its limit", () => {
  const model = toyModel((_, ids) => (ids.length < 2 ? [9, 0, 0] : [0, 0, 9]));
  const found = beamSearch(model, [0, 2, 3], { maxTokens: (limit) => limit });
  assert.equal(
    found.map(({ ids, truncated }) => [ids.length, truncated]),
    [
      [0, true],
      [2, true],
      [2, false],
    ],
  );
  assert.equal(
    [2, 3].map((maxTokens) => complete(generate(model, 0, { maxTokens })).truncated),
    [true, false],
  );
});

test("dropout does not act in a search, and each module keeps its mode, also between tokens", () => {
  const sizes = { vocab: 30, dModel: 8, heads: 2, dFF: 8, encoderLayers: 1, decoderLayers: 1 };
  const model = new TransformerModel({ ...sizes, dropout: 0.5, attentionDropout: 0.5 });
  model.transformer.encoder.layers[0].selfAttention.eval();
  const modes = () => [model.training, model.transformer.encoder.layers[0].selfAttention.training];
  const options = { maxTokens: 4, eos: null };
  const found = beamSearch(model, [[4, 5]], options);
  for (const _ of generate(model, [4, 5], options)) assert.equal(modes(), [true, false]);
  assert.throws(() => beamSearch(model, [[99]]));
  assert.equal(modes(), [true, false]);
  assert.equal(found, beamSearch(model.eval(), [[4, 5]], options));

  const dropout = new Dropout(0.5);
  const wrapper = { start: () => ({}), step: () => dropout.forward(ones([1, 50])) };
  assert.equal([...generate(wrapper, 0, { maxTokens: 20 })], Array(20).fill(0));
});

test("a search that processes, samples or is abandoned leaves no memory live", () => {
  const model = smallTransformer();
  const run = () => {
    for (const kind of SEARCHES) {
      const running = steps(model, { ...kind, prompt: [3], repetitionPenalty: 2, minTokens: 4 }, [[3], [4, 5]]);
      for (let i = 0; i < 3; i++) running.next();
      running.return();
    }
  };
  run(); // makes the table of sinusoids
  assert.is(leaked(run), 0);
});

test("bad options are refused by name", () => {
  for (const options of [
    ...[{ prompt: "text" }, { prompt: [0.5] }, { bos: null }, { eos: [-1] }, { minTokens: -1 }, { canEnd: true }],
    ...[{ repetitionPenalty: 0 }, { noRepeatNgram: 1.5 }, { suppress: 3 }, { suppress: [[]] }, { suppress: [4] }],
    ...[{ suppressFirst: 1 }, { forceFirst: "a" }, { processors: [1] }, { rule: "other" }, { earlyStopping: true }],
    { beam: 2, topK: 2 },
  ]) {
    const name = Object.keys(options)[0];
    assert.throws(() => [...generate(toyModel(erratic), 0, options)], new RegExp(`generate: .*${name}`), name);
  }
});

test.run();
