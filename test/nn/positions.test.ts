import { test } from "uvu";
import * as assert from "uvu/assert";
import { ones, scope, zeros } from "../../src/index.js";
import { LearnedPositions, SinusoidalPositions } from "../../src/nn/index.js";
import { assertNear, F64 } from "./helpers.js";
import { sinusoids } from "./paper.js";

test("sinusoids are section 3.5, at even and odd widths, added to each sentence", () => {
  for (const width of [8, 5]) {
    const expected = sinusoids(3, width).map((row) => row.map((x) => x + 1));
    assertNear(new SinusoidalPositions(width).forward(ones([2, 3, width], F64)), [expected, expected]);
  }
});

test("sinusoids extend to any length and follow the input's type, and are not saved", () => {
  const positions = new SinusoidalPositions(4);
  scope(() => assertNear(positions.forward(zeros([2, 4])), sinusoids(2, 4), 1e-7));
  scope(() => assertNear(positions.forward(zeros([2, 4], F64)), sinusoids(2, 4)));
  scope(() => assertNear(positions.forward(zeros([300, 4], F64)), sinusoids(300, 4)));
  assertNear(positions.forward(zeros([2, 4], F64), { start: 5000 }), sinusoids(2, 4, 5000));
  assert.is(positions.stateDict().size, 0);
});

test("packed positions start again with each sentence", () => {
  const y = new SinusoidalPositions(4).forward(zeros([5, 4], F64), { offsets: [0, 2, 2, 5], start: 1 });
  assertNear(y, [sinusoids(2, 4, 1), sinusoids(3, 4, 1)]);
});

test("learned positions add their rows, and say when they run out", () => {
  const positions = new LearnedPositions(4, 2);
  const rows = positions.weight.toArray();
  assert.equal(positions.forward(zeros([1, 3, 2]), { start: 1 }).toArray(), [rows.slice(1)]);
  assert.equal(positions.forward(zeros([5, 2]), { offsets: [0, 1, 5] }).toArray(), [rows[0], ...rows]);
  for (const [length, options] of [[5], [2, { start: 3 }], [5, { offsets: [0, 5] }]]) {
    assert.throws(
      () => positions.forward(zeros([length, 2]), options),
      /5 positions are needed, but only 4 were learned/,
    );
  }
});

test.run();
