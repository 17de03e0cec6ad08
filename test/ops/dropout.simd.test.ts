import { test } from "uvu";
import * as assert from "uvu/assert";
import { dropout, manualSeed, ones, setThreads } from "../../src/index.js";
import { assertClose, flat } from "../helpers.js";

test("dropout zeroes a share p of the elements and scales up the rest", () => {
  manualSeed(1);
  for (const p of [0.1, 0.5, 0.9]) {
    const kept = flat(dropout(ones([40, 1000]), p)).filter((x) => x !== 0);
    assertClose(kept.length / 40000, 1 - p, { atol: 0.01 });
    assertClose([...new Set(kept)], 1 / (1 - p));
  }
  assertClose(
    [0, 1].map((p) =>
      dropout(ones([999]), p)
        .sum()
        .item(),
    ),
    [999, 0],
  );
});

test("no two rows, columns or calls share a mask", () => {
  manualSeed(1);
  const masks = [dropout(ones([64, 600])), dropout(ones([64, 600]))];
  const distinct = (matrices) => new Set(matrices.flatMap((x) => x.toArray().map(String))).size;
  assert.is(distinct(masks), 128);
  assert.is(distinct(masks.map((x) => x.transpose())), 1200);
});

test("the mask depends on the seed, and not on the type or the number of threads", () => {
  const mask = (seed, dtype, threads) => {
    manualSeed(seed);
    setThreads(threads);
    return flat(dropout(ones([33, 1001], { dtype }))).join("");
  };
  const first = mask(5, "float32", 1);
  assert.ok(mask(5, "float64", 3) === first && mask(5, "bfloat16", 2) === first);
  assert.ok(mask(6, "float32", 1) !== first);
});

test.run();
