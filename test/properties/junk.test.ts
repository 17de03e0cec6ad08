import { test } from "uvu";
import * as assert from "uvu/assert";
import * as heed from "../../src/index.js";
import * as nn from "../../src/nn/index.js";
import * as optim from "../../src/optim/index.js";
import { assertThrows, flat } from "../helpers.js";
import { callsOn } from "./calls.js";
import { junkCases, VALUES } from "./junk.js";

const covered = junkCases(test, "cpu", VALUES, 20).flatMap((name) => name.split("."));

test("every export and every method of Tensor is among those calls", () => {
  const internal = ["constructor", "store", "alias", "revive", "view", "hold", "dropGradient", "become"];
  const names = [...Object.keys({ ...heed, ...nn, ...optim }), ...Object.getOwnPropertyNames(heed.Tensor.prototype)];
  assert.equal(
    names.filter((name) => ![...covered, ...internal, "shape", "ndim", "size", "disposed"].includes(name)),
    [],
  );
});

test("every export refuses an option that it does not know", () => {
  const accepted = callsOn("cpu").flatMap(([name, args, call]) =>
    args().flatMap((arg, i) => {
      if (arg?.constructor !== Object || name === "setRngState") return []; // whose object is a state
      try {
        heed.scope(() => void call(...args().with(i, { ...args()[i], misspelt: 1 })));
      } catch ({ message }) {
        if (message.includes("misspelt")) return [];
      }
      return name;
    }),
  );
  assert.equal(accepted, []);
});

test("changing a shape that was given or read changes no tensor", () => {
  const given = [2, 3];
  const x = heed.ones(given, { requiresGrad: true });
  const y = x.mul(2);
  given[0] = 9;
  y.shape.reverse().push(7);
  assert.throws(() => Object.assign(y, { shape: [6] }), TypeError);
  y.sum().backward();
  for (const each of [x, y, x.grad, heed.zeros([2, 3])]) assert.equal(each.shape, [2, 3]);
  assert.equal(flat(x.grad), [2, 2, 2, 2, 2, 2]);
});

test("what would fill the JavaScript heap, or overflow a size, is refused", () => {
  const wide = heed.ones([1]).expand([2 ** 40]);
  assertThrows(() => heed.zeros([2 ** 30, 0]).toArray(), /^toArray: .* too large/);
  assertThrows(() => wide.slice(0, 0, 2 ** 28).toArray(), /^toArray: .* too large/);
  assertThrows(() => wide.slice(0, 0, 2 ** 30).split(1), /^split: .* pieces allowed/);
  assertThrows(() => heed.zeros(new Array(2 ** 30)), /^zeros: the sizes in \[undefined, .*\.\.\.\] must/);
  assertThrows(() => new nn.GRU(1, 1, { layers: 2 ** 30 }), /^GRU: .* layers allowed/);
  assertThrows(() => wide.add(wide.unsqueeze(1)), /^out of memory on cpu/);
  assertThrows(() => heed.zeros([2 ** 40, 1, 0]).add(heed.zeros([2 ** 40, 0])), /^add: .* too large/);
});

test.run();
