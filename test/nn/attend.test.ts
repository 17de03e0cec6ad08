import { test } from "uvu";
import * as assert from "uvu/assert";
import { attention, concat, manualSeed, noGrad, profile, randn, rotary, tensor } from "../../src/index.js";
import {
  attend,
  joinHeads,
  KeyValueCache,
  Linear,
  Module,
  parameter,
  SequenceLayout,
  splitHeads,
} from "../../src/nn/index.js";
import { assertThrows } from "../helpers.js";
import { assertNear, F64, scrambled, values } from "./helpers.js";

manualSeed(1);
const REACH = 2;

/** A user's own block: rotary positions, grouped heads, and whatever else is asked for. */
class Block extends Module {
  qkv = new Linear(6, 8 * 4);
  bias = parameter(randn([4, 2 * REACH + 1]));

  constructor(readonly extras) {
    super();
  }

  heads(x, positions) {
    const [q, k, v] = splitHeads(this.qkv.forward(x), [4, 2, 2]);
    return [rotary(q, positions), rotary(k, positions), v];
  }

  forward(x, where = {}) {
    const [layout, { biased, ...extras }] = [SequenceLayout.of(x, where), this.extras];
    const bias = biased ? this.bias : undefined;
    return joinHeads(attend(...this.heads(x, layout.positions), { layout, cache: where.cache, bias, ...extras }));
  }

  /** One sentence, [length, 6], by the plain op. */
  expected(x) {
    const { biased, ...extras } = this.extras;
    const places = [...Array(x.shape[0]).keys()];
    const [q, k, v] = this.heads(x.unsqueeze(0), places).map((each) => each.transpose(1, 2));
    const index = places.map((i) => places.map((j) => Math.max(-REACH, Math.min(REACH, i - j)) + REACH));
    const mask =
      biased &&
      this.bias
        .transpose()
        .embedding(tensor(index, { dtype: "int32" }))
        .permute([2, 0, 1]);
    return joinHeads(attention(q, k, v, { ...extras, mask: mask || undefined }).transpose(1, 2)).squeeze(0);
  }
}

const LENGTHS = [7, 4, 9];
const sentences = LENGTHS.map((length) => randn([length, 6], F64));
const offsetsOf = (lengths) => [0, ...lengths.map((_, i) => lengths.slice(0, i + 1).reduce((a, b) => a + b))];

/** The block's output for the real tokens of each piece. */
function run(block, pieces, packed, cache?) {
  const lengths = pieces.map((x) => x.shape[0]);
  if (packed) return block.forward(concat(pieces), { offsets: offsetsOf(lengths), cache }).split(lengths);
  const padded = pieces.map((x) => concat([x, randn([Math.max(...lengths) - x.shape[0], 6], F64)]).unsqueeze(0));
  const y = block.forward(concat(padded), { lengths, cache });
  return lengths.map((length, row) =>
    y
      .slice(0, row, row + 1)
      .squeeze(0)
      .slice(0, 0, length),
  );
}

for (const extras of [{}, { window: 3 }, { softcap: 0.7, scale: 2 }, { biased: true }, { biased: true, window: 2 }]) {
  test(`padded and packed input give each sentence's own values and gradients: ${JSON.stringify(extras)}`, () => {
    for (const causal of [false, true]) {
      const block = scrambled(new Block({ ...extras, causal }));
      const outcome = (ys) => {
        block.zeroGrad();
        const y = concat(ys);
        y.sin().sum().backward();
        return [y, ...block.parameters().map((x) => x.grad ?? [])].map(values);
      };
      const expected = outcome(sentences.map((x) => block.expected(x)));
      for (const packed of [false, true]) assertNear(outcome(run(block, sentences, packed)), expected);
    }
  });

  test(`a cache continues each row from its own position: ${JSON.stringify(extras)}`, () => {
    const block = scrambled(new Block({ ...extras, causal: true }));
    const counts = [
      [3, 1, 2],
      [1, 1, 1],
      [2, 0, 4],
      [1, 1, 1],
      [0, 1, 1],
    ];
    for (const packed of [false, true]) {
      using cache = new KeyValueCache();
      const parts = sentences.map((x, row) => x.split(counts.map((each) => each[row])));
      const passes = counts.map((_, i) =>
        noGrad(() =>
          run(
            block,
            parts.map((own) => own[i]),
            packed,
            cache,
          ),
        ),
      );
      for (const [row, x] of sentences.entries()) assertNear(concat(passes.map((ys) => ys[row])), block.expected(x));
      assert.equal(cache.lengths, LENGTHS);
    }
  });
}

test("splitting a projection into heads costs no kernel, in forward or in backward", () => {
  const x = randn([5, 8 * 4], { requiresGrad: true });
  const [layout, dy] = [SequenceLayout.of(x, { offsets: [0, 2, 5] }), randn([5, 4 * 4])];
  const { ops } = profile(() => joinHeads(attend(...splitHeads(x, [4, 2, 2]), { layout })).backward(dy));
  assert.equal(ops.map(({ name }) => name).sort(), ["packedAttention", "packedAttention backward"]);
});

test("positions that do not follow the cache are refused", () => {
  const [first, second] = [0, 1].map(() => scrambled(new Block({ causal: true })));
  const x = randn([1, 2, 6], F64);
  using cache = new KeyValueCache();
  first.forward(x, { cache });
  assert.throws(() => second.forward(x, { cache }), /inside cache.pass/);
  const layout = SequenceLayout.of(x);
  first.forward = () => attend(...first.heads(x, layout.positions), { layout, cache });
  cache.dispose();
  cache.pass(() => first.forward());
  assert.throws(() => cache.pass(() => first.forward()), /positions do not go on from this layer's keys/);
  assert.throws(() => first.forward(), /outside a module's forward, put each step inside cache.pass/);
});

test("a layout refuses to pad, unpad or pick from a tensor of other tokens", () => {
  const [layout, other] = [SequenceLayout.of(randn([3, 2]), { offsets: [0, 1, 3] }), randn([4, 2])];
  for (const method of ["pad", "unpad", "at"]) assertThrows(() => layout[method](other, 0), /does not fit \[4, 2\]/);
});

test.run();
