import { deepEqual, equal, notDeepEqual, ok, throws } from "node:assert/strict";
import fc from "fast-check";
import { test } from "uvu";
import { type Corpus, encodeCorpus, packBatch, planBatches, SPECIAL_IDS, Tokenizer } from "../../src/text/index.js";

const tokenizer = Tokenizer.train(["a b c"], { vocab: 300 });

/** A corpus whose pairs have these numbers of source and target tokens. */
function corpusOf(lengths: number[][]): Corpus {
  const [source, target] = [0, 1].map((side) => lengths.map((pair) => "a ".repeat(pair[side]).trim()));
  return encodeCorpus(tokenizer, { source, target }, { maxLength: 100 });
}

const uniform = (size: number): Corpus => corpusOf(new Array(size).fill([1, 1]));
const plain = (batches: Int32Array[]): number[][] => batches.map((batch) => [...batch]);

test("every pair is dealt once, and only a lone pair exceeds the limit", () => {
  const length = fc.integer({ min: 1, max: 20 });
  const pairs = fc.array(fc.tuple(length, length), { maxLength: 60, size: "max" });
  fc.assert(
    fc.property(pairs, fc.integer({ min: 1, max: 80 }), fc.maxSafeInteger(), (lengths, batchTokens, seed) => {
      const corpus = corpusOf(lengths);
      const batches = planBatches(corpus, { batchTokens, seed });
      const dealt = plain(batches).flat();
      dealt.sort((a, b) => a - b);
      deepEqual(dealt, [...lengths.keys()]);
      for (const indices of batches) {
        const { source, labels } = packBatch(corpus, indices);
        ok(indices.length > 0);
        ok(indices.length === 1 || Math.max(source.length, labels.length) <= batchTokens);
      }
    }),
  );
});

test("with no seed, batches are filled in corpus order and the last two share what is left", () => {
  deepEqual(plain(planBatches(uniform(9), { batchTokens: 8 })), [
    [0, 1, 2, 3],
    [4, 5, 6],
    [7, 8],
  ]);
});

test("the order depends on the seed and the epoch, and on nothing else", () => {
  const corpus = uniform(50);
  const plan = (seed?: number, epoch?: number): Int32Array[] => planBatches(corpus, { batchTokens: 20, seed, epoch });
  deepEqual(plan(1, 2), plan(1, 2));
  for (const other of [plan(1, 3), plan(2, 2), plan(2, 1), plan(2 ** 32 + 1, 2)]) notDeepEqual(other, plan(1, 2));
  notDeepEqual(plan(0), plan());
});

test("every order is about equally likely", () => {
  const corpus = uniform(3);
  const counts = new Map<string, number>();
  for (let epoch = 0; epoch < 6000; epoch++) {
    const order = planBatches(corpus, { batchTokens: 6, seed: 1, epoch }).join();
    counts.set(order, (counts.get(order) ?? 0) + 1);
  }
  equal(counts.size, 6);
  for (const count of counts.values()) ok(Math.abs(count - 1000) < 100);
});

test("a batch has the end id after sources and labels, and the start id before targets", () => {
  const corpus = encodeCorpus(tokenizer, { source: ["a b", "c"], target: ["b", "c a b"] }, { maxLength: 9 });
  const [a, b, c] = tokenizer.encode("a b c");
  const { bos, eos } = SPECIAL_IDS;
  deepEqual(packBatch(corpus, Int32Array.of(1, 0)), {
    source: Int32Array.of(c, eos, a, b, eos),
    sourceOffsets: [0, 2, 5],
    target: Int32Array.of(bos, c, a, b, bos, b),
    labels: Int32Array.of(c, a, b, eos, b, eos),
    targetOffsets: [0, 4, 6],
  });
});

test("bad arguments are named", () => {
  throws(() => planBatches(uniform(2), { batchTokens: 0 }), /batchTokens must be a whole number, 1 or more, got 0/);
  throws(() => planBatches(uniform(2), { batchTokens: 9, seed: 0.5 }), /seed must be a whole number, got 0.5/);
  throws(() => packBatch(uniform(2), [2]), /no pair 2 in a corpus of 2/);
});

test.run();
