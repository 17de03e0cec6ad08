import { test } from "uvu";
import * as assert from "uvu/assert";
import { scope, tensor } from "../../src/index.js";
import { StateAverage } from "../../src/optim/index.js";
import { assertNear, F64, leaked, values } from "../nn/helpers.js";

const state = (weights, count = 0) =>
  new Map(
    Object.entries({ weights: tensor(weights, { ...F64, requiresGrad: true }), count: tensor(Int32Array.of(count)) }),
  );

test("floats are averaged and integers are the latest, in the memory of one copy, outside every scope", () => {
  const average = new StateAverage();
  scope(() => average.add(state([1, 10], 1)));
  assert.is(
    leaked(() => scope(() => average.add(state([2, 20], 2)).add(state([6, 60], 3)))),
    0,
  );
  assertNear(average.state.get("weights"), [3, 30]);
  assert.equal([average.count, values(average.state.get("count"))], [3, [3]]);
});

test("the mean is a copy, which later training does not change", () => {
  const live = state([1]);
  const average = new StateAverage().add(live);
  live.get("weights").assign(3);
  assertNear(average.add(live).state.get("weights"), 2);
});

test("a state of another model is refused and not counted", () => {
  const average = new StateAverage().add(state([1]));
  assert.throws(() => average.add(state([1, 2])), /weights is not the same/);
  assert.throws(() => average.add(new Map()), /weights is not the same/);
  assert.is(average.count, 1);
});

test.run();
