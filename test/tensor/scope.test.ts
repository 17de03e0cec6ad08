import { test } from "uvu";
import * as assert from "uvu/assert";
import { keep, noGrad, ones, scope, unfused } from "../../src/index.js";
import { assertThrows, flat, leaf, leakedBy } from "../helpers.js";

test("a scope disposes what was made inside it, and nothing else", () => {
  const outside = ones([2]);
  let inside = null;
  scope(() => {
    inside = outside.add(1);
  });
  assert.equal([inside.disposed, outside.disposed], [true, false]);
});

test("what a scope returns survives, inside arrays, plain objects, Maps and cycles", () => {
  const result = scope(() => {
    const made = { list: [[ones([1])]], map: new Map([["a", { x: ones([1]) }]]), self: {} };
    made.self = made;
    return made;
  });
  assert.equal([result.list[0][0].item(), result.map.get("a").x.item()], [1, 1]);
});

test("a returned tensor passes to the scope around, and a kept one escapes them all", () => {
  let [returned, kept] = [];
  scope(() => {
    returned = scope(() => {
      kept = keep(ones([1]));
      return ones([1]);
    });
    assert.is(returned.item(), 1);
  });
  assert.equal([returned.disposed, kept.item()], [true, 1]);
});

test("a scope that throws still disposes, and the next one works", () => {
  const fail = () => scope(() => ones([2]).add(ones([3])));
  assert.is(
    leakedBy(() => assertThrows(fail, /broadcast/)),
    0,
  );
  assert.is(scope(() => ones([1])).item(), 1);
});

test("a view holds its storage until it too is disposed", () => {
  const leaked = leakedBy(() => {
    const view = scope(() => ones([4]).mul(3).slice(0, 2));
    ones([4]).dispose();
    assert.equal(flat(view), [3, 3]);
    view.dispose();
  });
  assert.is(leaked, 0);
});

test("`using` disposes, disposing twice is harmless, and use afterwards throws", () => {
  let escaped = null;
  {
    using x = leaf([1]);
    escaped = x;
  }
  escaped.dispose();
  for (const use of [
    (x) => x.item(),
    (x) => x.add(1),
    (x) => x.reshape([1]),
    (x) => x.assign(1),
    (x) => x.backward(),
  ]) {
    assertThrows(() => use(escaped), /float64 tensor of shape \[1\] was used after it was disposed/);
  }
});

test("a graph outlives the scope that built it, and is freed with its result", () => {
  const x = leaf([1, 2]);
  scope(() => x.exp().log().mul(x).sum()).backward();
  assert.equal(flat(x.grad).map(Math.round), [2, 4]);
  assert.is(
    leakedBy(() => scope(() => x.exp().exp().sum()).dispose()),
    0,
  );
});

test("a leaf's gradient belongs to no scope, and goes with its leaf unless returned or kept", () => {
  const outside = leaf([1]);
  scope(() => outside.mul(3).backward());
  assert.is(outside.grad.item(), 3);
  const gradient = () => {
    const x = leaf([1]);
    x.mul(3).backward();
    return x.grad;
  };
  assert.is(
    leakedBy(() => scope(() => void gradient())),
    0,
  );
  assert.is(scope(gradient).item(), 3);
  assert.is(scope(() => scope(gradient)).item(), 3);
  let kept = null;
  scope(() => {
    kept = keep(gradient());
  });
  assert.is(kept.item(), 3);
});

test("scope and its kin refuse async functions, promises and things that are not functions", () => {
  for (const [name, run] of Object.entries({ scope, noGrad, unfused })) {
    for (const fn of [async () => {}, () => Promise.resolve()])
      assertThrows(() => run(fn), new RegExp(`^${name}: .* async`));
    assertThrows(() => run(ones([1])), new RegExp(`^${name}: expected a function`));
  }
  assert.ok(leaf(1).neg().requiresGrad);
});

test("a generator function is refused, since its body would run after the scope had ended", () => {
  assert.throws(() => scope(function* () {}), /must not be a generator/);
});

test.run();
