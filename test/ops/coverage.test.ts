import { test } from "uvu";
import * as assert from "uvu/assert";
import * as heed from "../../src/index.js";
import * as models from "../../src/models/index.js";
import * as nn from "../../src/nn/index.js";
import { assertThrows } from "../helpers.js";
import { assertAgree, checkDifferences } from "./table/checks.js";
import { NOT_DIFFERENTIABLE, table } from "./table/index.js";
import { evaluate, large, row } from "./table/row.js";

test("each export has a row in the table or is listed as not differentiable, and nothing else is named", () => {
  const covered = new Set(table.map((each) => each.covers));
  assert.equal([...covered, ...NOT_DIFFERENTIABLE].sort(), [heed, nn, models].flatMap(Object.keys).sort());
});

/** x², with a gradient that is off by `error` of itself. */
const square = (error) =>
  heed.defineOp(
    "square",
    (context, input) => {
      const x = context.save(input);
      return { value: x.mul(x), backward: (dy) => [dy.mul(x).mul(2 * (1 + error))] };
    },
    { higherOrder: true },
  );

test("finite differences catch a gradient that is off by one part in ten thousand", () => {
  for (const make of [row, large]) {
    const rowOf = (error) => make("square", (t) => [t.real([3, 5])], square(error));
    checkDifferences(rowOf(0));
    assertThrows(() => checkDifferences(rowOf(1e-4)), /by backward.*by finite differences/);
  }
});

test("comparing two evaluations catches a wrong gradient, and NaN", () => {
  const [right, wrong, lost] = [0, 1e-4, NaN].map((error) =>
    evaluate(row("square", (t) => [t.real([9])], square(error))),
  );
  assertThrows(() => assertAgree("square", wrong, right, 2e-5), /gradient 0/);
  assertThrows(() => assertAgree("square", lost, lost, 2e-5), /gradient 0/);
});

test("unfused runs twins, which hold the scores that the fused op never stores", () => {
  const x = heed.randn([1, 1, 256, 2]);
  const peakOf = (fn) => {
    heed.resetPeakMemory();
    heed.scope(() => void fn());
    return heed.memory().peakBytes;
  };
  assert.ok(peakOf(() => heed.attention(x, x, x)) < 256 * 256);
  assert.ok(peakOf(() => heed.unfused(() => heed.attention(x, x, x))) > 4 * 256 * 256);
});

test.run();
