import fc from "fast-check";
import { test } from "uvu";
import * as assert from "uvu/assert";
import {
  capture,
  checkpoint,
  concat,
  grad,
  manualSeed,
  memory,
  noGrad,
  rand,
  randn,
  resetPeakMemory,
  scope,
  tensor,
} from "../../src/index.js";
import {
  attend,
  KeyValueCache,
  Module,
  MultiHeadAttention,
  projectMemory,
  SequenceLayout,
  splitHeads,
  TransformerDecoder,
  TransformerEncoder,
} from "../../src/nn/index.js";
import { assertThrows } from "../helpers.js";
import { assertNear, F64, leaked, scrambled, values } from "./helpers.js";

manualSeed(1);
const SIZES = { dModel: 4, heads: 2, dFF: 6, layers: 2 };
const decoder = scrambled(new TransformerDecoder(SIZES));
const encoder = scrambled(new TransformerEncoder(SIZES));

const vectors = (count) => randn([count, 4], F64).toArray();
const NOISE = vectors(4);
const lengthsOf = (rows) => rows.map((row) => row.length);
const offsetsOf = (rows) => [0, ...rows.map((_, i) => rows.slice(0, i + 1).flat().length)];
const pack = (rows) => tensor(rows.flat(2), { ...F64, shape: [rows.flat().length, 4] });
/** The padding is noise, so that attending to it shows. */
const pad = (rows, length) =>
  tensor(
    rows.map((row) => [...row, ...vectors(length - row.length)]),
    F64,
  );

/** Gives the decoder each row's new vectors, and returns each row's outputs for them. */
const LAYOUTS = {
  padded(added, memories, cache) {
    const options = { cache, lengths: lengthsOf(added), memoryLengths: lengthsOf(memories) };
    const y = decoder.forward(pad(added, 3), pad(memories, 4), options).toArray();
    return added.map((row, i) => y[i].slice(0, row.length));
  },
  tight(added, memories, cache) {
    const options = { cache, lengths: lengthsOf(added), memoryLengths: lengthsOf(memories) };
    const y = decoder.forward(pad(added, Math.max(1, ...lengthsOf(added))), pad(memories, 4), options).toArray();
    return added.map((row, i) => y[i].slice(0, row.length));
  },
  memoryMask(added, memories, cache) {
    const memoryMask = tensor(memories.map((row) => [[[0, 1, 2, 3].map((key) => key < row.length)]]));
    // The cache is not told what is padding here, so that must be the same each time.
    const memory = tensor(
      memories.map((row) => [...row, ...NOISE.slice(row.length)]),
      F64,
    );
    const y = decoder.forward(pad(added, 3), memory, { cache, lengths: lengthsOf(added), memoryMask });
    return added.map((row, i) => y.toArray()[i].slice(0, row.length));
  },
  packed(added, memories, cache) {
    const offsets = offsetsOf(added);
    const y = decoder.forward(pack(added), pack(memories), { cache, offsets, memoryOffsets: offsetsOf(memories) });
    return added.map((_, i) => y.toArray().slice(offsets[i], offsets[i + 1]));
  },
};

const picks = fc.array(fc.nat(5), { minLength: 1, maxLength: 4 });
const step = fc.record({
  layout: fc.constantFrom(...Object.keys(LAYOUTS)),
  counts: fc.oneof(fc.constant([1]), fc.constant([3]), fc.array(fc.nat(3), { minLength: 1, maxLength: 4 })),
  // Beams come in runs from one sentence, which the cache stores once.
  parents: fc.oneof(
    picks,
    picks.map((rows) => rows.flatMap((row) => [row, row])),
  ),
  recording: fc.boolean(),
});

function check(steps) {
  using cache = new KeyValueCache();
  let rows = [4, 1, 0, 3].map((length) => ({ memory: vectors(length), past: [] }));
  for (const { layout, counts, parents, recording } of steps) {
    scope(() => {
      const added = rows.map((_, i) => vectors(counts[i % counts.length]));
      // The cache takes the memory's lengths from the first call, so a run that begins with a mask must keep to it.
      const run = () =>
        LAYOUTS[steps[0].layout === "memoryMask" ? "memoryMask" : layout](
          added,
          rows.map((row) => row.memory),
          cache,
        );
      const found = recording ? run() : noGrad(run);
      rows = rows.map(({ memory, past }, i) => {
        const whole = [...past, ...added[i]];
        const expected = decoder.forward(pack([whole]).unsqueeze(0), pack([memory]).unsqueeze(0));
        assertNear(found[i], expected.slice(1, past.length));
        return { memory, past: whole };
      });
      const order = parents.map((parent) => parent % rows.length);
      cache.reorder(order);
      rows = order.map((parent) => rows[parent]);
    });
  }
}

test("any mix of layouts, ragged steps, reorders and modes equals recomputing each row from its start", () => {
  fc.assert(fc.property(fc.array(step, { minLength: 2, maxLength: 5 }), check), { numRuns: 40, seed: 1 });
});

test("so do runs of single positions, which copy nothing, between the others", () => {
  const single = step.map((each) => ({ ...each, layout: "tight", counts: [1], recording: false }));
  const mostly = fc.oneof({ arbitrary: single, weight: 4 }, step);
  fc.assert(fc.property(fc.array(mostly, { minLength: 4, maxLength: 8 }), check), { numRuns: 30, seed: 1 });
});

test("reordering between single positions allocates no memory for keys or values", () => {
  using cache = new KeyValueCache();
  noGrad(() => decoder.forward(randn([3, 1, 4], F64), randn([3, 5, 4], F64), { cache }));
  resetPeakMemory();
  const before = memory().liveBytes;
  cache.reorder([2, 2, 0]);
  assert.is(memory().peakBytes - before, 3 * 4);
});

test("layers that have come unequally far can share a cache", () => {
  const x = randn([2, 3, 4], F64);
  const [ahead, behind] = encoder.layers;
  using cache = new KeyValueCache();
  const feed = (layer, at, rows) => noGrad(() => layer.forward(rows.slice(1, at, at + 1), { cache }));
  for (const [layer, at] of [
    [ahead, 0],
    [ahead, 1],
    [behind, 0],
  ])
    feed(layer, at, x);
  cache.reorder([1, 0]);
  const swapped = concat([x.slice(0, 1), x.slice(0, 0, 1)]);
  feed(behind, 1, swapped);
  for (const layer of [ahead, behind]) assertNear(feed(layer, 2, swapped), layer.forward(swapped).slice(1, 2));
});

/** Feeds x to `forward` a position at a time. */
function stepwise(x, forward) {
  using cache = new KeyValueCache();
  return concat(
    x.split(1, 1).map((token, at) => forward(token, cache, at)),
    1,
  );
}

test("a causal encoder decodes a long sequence a token at a time", () => {
  const x = randn([2, 70, 4], F64);
  const found = noGrad(() => stepwise(x, (token, cache) => encoder.forward(token, { causal: true, cache })));
  assertNear(found, encoder.forward(x, { causal: true }));
});

test("a mask covers every key so far, and combines with earlier padding", () => {
  const x = randn([2, 4, 4], F64);
  const real = tensor([true, true, true, true, true, false, true, true], { shape: [2, 1, 1, 4] });
  const [allowed, bias] = [rand([2, 2, 4, 4]).gt(0.3), randn([2, 2, 4, 4], F64)];
  for (const [mask, whole] of [
    [allowed, allowed.logicalAnd(real)],
    [bias, real.where(bias, -Infinity)],
  ]) {
    const found = stepwise(x, (token, cache, at) =>
      encoder.forward(token, {
        cache,
        lengths: [1, at === 1 ? 0 : 1],
        mask: mask.slice(2, at, at + 1).slice(3, 0, at + 1),
      }),
    );
    assertNear(found, encoder.forward(x, { causal: true, mask: whole }));
  }
});

test("gradients flow through the cache", () => {
  const [x, memory] = [3, 2].map((length) => randn([2, length, 4], { ...F64, requiresGrad: true }));
  const gradients = (y) => {
    const leaves = [x, memory, ...decoder.parameters()];
    for (const leaf of leaves) leaf.grad = null;
    y.sin().sum().backward();
    return leaves.map((leaf) => values(leaf.grad));
  };
  const cached = stepwise(x, (token, cache) => decoder.forward(token, memory, { cache }));
  assertNear(gradients(cached), gradients(decoder.forward(x, memory)));
});

test("a learned mask gets its gradient through the cache of a frozen layer", () => {
  const layer = scrambled(new MultiHeadAttention(SIZES));
  for (const x of layer.parameters()) x.requiresGrad = false;
  const [x, mask] = [randn([1, 3, 4], F64), randn([3], { ...F64, requiresGrad: true })];
  layer.forward(x, x, { causal: true, mask }).sum().backward();
  const expected = values(mask.grad);
  mask.grad = null;
  stepwise(x, (token, cache, at) => layer.forward(token, token, { cache, mask: mask.slice(0, 0, at + 1) }))
    .sum()
    .backward();
  assertNear(mask.grad, expected);
});

test("a disposed cache holds nothing, and can start again", () => {
  const [x, memory, cache] = [randn([2, 3, 4], F64), randn([2, 2, 4], F64), new KeyValueCache()];
  const run = () => {
    const y = scope(() => values(decoder.forward(x, memory, { cache, lengths: [3, 1] })));
    cache.reorder([1, 1, 0]);
    assert.is(cache.length, 3);
    cache.dispose();
    return y;
  };
  assert.is(
    leaked(() => assert.equal(run(), run())),
    0,
  );
});

test("a batch of another size, or a parent out of range, is refused", () => {
  const [x, cache] = [randn([2, 1, 4], F64), new KeyValueCache()];
  encoder.forward(x, { cache });
  assert.throws(() => encoder.forward(x.slice(0, 1), { cache }), /holds a batch of 2, but was given one of 1/);
  assert.throws(() => cache.reorder([0, 2]), /2 is out of range/);
  assert.throws(() => encoder.forward(x, { cache, lengths: [1, 2] }), /lengths \[1, 2\] do not fit/);
});

test("a pass that throws changes nothing, the first or a later one", () => {
  const [x, memory] = [randn([2, 4, 4], F64), randn([2, 3, 4], F64)];
  const failing = (fn) => {
    const remove = decoder.layers[1].feedForward.onForward(() => {
      throw new Error("midway");
    });
    assert.throws(fn, /midway/);
    remove();
  };
  for (const within of [noGrad, (fn) => fn()]) {
    const found = within(() =>
      stepwise(x, (token, cache, at) => {
        failing(() =>
          decoder.forward(randn([2, 1 + (at % 2), 4], F64), at ? memory : randn([2, 5, 4], F64), { cache }),
        );
        assert.is(cache.length, at);
        return decoder.forward(token, memory, { cache });
      }),
    );
    assertNear(found, decoder.forward(x, memory));
  }
});

test("another memory is refused, as is the first with other values or lengths", () => {
  const [x, memory] = [randn([2, 1, 4], F64), randn([2, 3, 4], F64)];
  using cache = new KeyValueCache();
  const step = (given, memoryLengths = [3, 2]) => decoder.forward(x, given, { cache, memoryLengths });
  step(memory);
  step(memory.clone());
  assert.throws(() => step(memory.add(1)), /holds the keys of another memory/);
  assert.throws(() => step(memory, [3, 3]), /holds the keys of another memory/);
  memory.assign(0);
  assert.throws(() => step(memory), /holds the keys of another memory/);
  assert.is(cache.length, 2);
});

class Repeated extends Module {
  layer = decoder.layers[0];
  forward(x, memories, cache?) {
    return memories.reduce((h, memory) => this.layer.forward(h, memory, { cache }), x);
  }
}

test("a layer that a pass uses twice has an entry for each use, and each may have its own memory", () => {
  const [x, ...memories] = [4, 2, 3].map((length) => randn([2, length, 4], F64));
  const model = new Repeated();
  const found = noGrad(() => stepwise(x, (token, cache) => model.forward(token, memories, cache)));
  assertNear(found, model.forward(x, memories));
});

test("passes that use a layer unequally often are refused", () => {
  const [x, memory, model] = [randn([1, 1, 4], F64), randn([1, 2, 4], F64), new Repeated()];
  using cache = new KeyValueCache();
  model.forward(x, [memory, memory], cache);
  for (const count of [1, 3]) assert.throws(() => model.forward(x, Array(count).fill(memory), cache), /each as often/);
  assert.is(cache.length, 1);
});

test("a forward may loop over steps, with a cache of its own or with cache.pass", () => {
  class Looping extends Module {
    forward(x, given?) {
      const cache = given ?? new KeyValueCache();
      const step = (token) => encoder.forward(token, { cache });
      return concat(
        x.split(1, 1).map((token) => (given ? cache.pass(() => step(token)) : step(token))),
        1,
      );
    }
  }
  const x = randn([2, 3, 4], F64);
  for (const cache of [undefined, new KeyValueCache()])
    assertNear(new Looping().forward(x, cache), encoder.forward(x, { causal: true }));
});

test("after a ragged prompt, steps are still replayed, through reorders and past the first room", () => {
  const [x, lengths] = [randn([2, 40, 4], F64), [3, 1]];
  using cache = new KeyValueCache();
  let runs = 0;
  using step = capture((token) => {
    runs++;
    return encoder.forward(token, { cache });
  });
  const whole = encoder.forward(x, { causal: true });
  noGrad(() => {
    encoder.forward(x.slice(1, 0, 3), { causal: true, lengths, cache });
    let order = [0, 1];
    for (let i = 0; i < 36; i++) {
      const next = (from) =>
        concat(order.map((row) => from.slice(0, row, row + 1).slice(1, lengths[row] + i, lengths[row] + i + 1)));
      assertNear(step(next(x)), next(whole));
      cache.reorder([1, 0]);
      order = order.toReversed();
    }
  });
  assert.equal([cache.length, cache.lengths], [39, [39, 37]]);
  assert.ok(runs <= 3, `${runs} recordings`);
});

test("a pass whose cache is disposed halfway is refused, and the cache can start again", () => {
  const [cache, x] = [new KeyValueCache(), randn([1, 2, 4], F64)];
  const first = encoder.forward(x, { causal: true, cache });
  const remove = encoder.layers[0].onForward(() => cache.dispose());
  assertThrows(() => encoder.forward(x, { causal: true, cache }), /disposed in the middle/);
  remove();
  assertNear(encoder.forward(x, { causal: true, cache }), first);
});

test("checkpoint may not add to a cache from outside, as backward would add to it again", () => {
  const [cache, x] = [new KeyValueCache(), randn([1, 2, 4], F64)];
  const read = (own) => encoder.forward(x, { causal: true, cache: own });
  assertThrows(() => checkpoint(() => read(cache)), /checkpoint runs its function twice/);
  assert.is(cache.length, 0);
  const [weight] = encoder.parameters();
  const gradient = (run) =>
    grad(
      run(() => read(new KeyValueCache()))
        .sin()
        .sum(),
      [weight],
    )[0];
  assertNear(gradient(checkpoint), gradient(scope));
});

test("keys or values that were changed after projectMemory are refused, not passed over", () => {
  const [q, memory] = [randn([1, 1, 2, 2]), randn([1, 3, 4])];
  for (const changed of [0, 1]) {
    const options = { cache: new KeyValueCache(), memoryLayout: SequenceLayout.of(memory) };
    const step = () => {
      const both = projectMemory(memory, options, () => splitHeads(concat([memory, memory], 2), [2, 2]));
      return attend(q, ...both.with(changed, both[changed].mul(2)), options);
    };
    assertThrows(() => options.cache.pass(step), /very keys and values that projectMemory returned/);
  }
});

test("a step's keys take the places of beams that have ended", () => {
  using cache = new KeyValueCache();
  const step = (value) =>
    noGrad(() =>
      scope(() => {
        const x = tensor([0, 1, 2, 3].map((row) => [[[value + row]]]));
        return cache.pass(() => attend(x.mul(0), x, x, { cache })).data()[0];
      }),
    );
  for (let i = 0; i < 200; i++) {
    // Every row goes on from the first, whose values are 0, 1, … i.
    assert.ok(Math.abs(step(i) - i / 2) < 1e-3);
    cache.reorder([0, 0, 0, 0]);
  }
  assert.ok(cache.capacity < 400, `room for ${cache.capacity} of 800 keys`);
});

test.run();
