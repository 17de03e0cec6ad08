import { test } from "uvu";
import { randn, rotary, tensor } from "../../src/index.js";
import { assertClose, assertThrows, bothWays } from "../helpers.js";

const turned = (a, b, angle) => [a * Math.cos(angle) - b * Math.sin(angle), b * Math.cos(angle) + a * Math.sin(angle)];

test("a pair is half a head apart, or neighbours, and turns by its position times its frequency", () => {
  const x = tensor([[[1, 2, 3, 4]]], { dtype: "float64" });
  const [[a, c], [b, d]] = [turned(1, 3, 7), turned(2, 4, 0.7)];
  bothWays(() => {
    assertClose(rotary(x, [7], { base: 100 }), [a, b, c, d]);
    assertClose(rotary(x, [7], { interleaved: true }), [turned(1, 2, 7), turned(3, 4, 0.07)]);
    assertClose(rotary(x, [7], { frequencies: tensor([0.5]) }), [turned(1, 2, 3.5), 3, 4]);
  });
});

test("a score depends only on how far apart the query and the key are", () => {
  const [q, k] = [0, 1].map(() => randn([1, 3, 40], { dtype: "float64" }));
  const scores = (start) =>
    rotary(q, [start + 5])
      .mul(rotary(k, [start]))
      .sum(-1);
  for (const start of [-9, 1000, 3e6]) assertClose(scores(start), scores(0));
});

test("positions that do not fit the tokens, and an odd width, are refused", () => {
  assertThrows(() => rotary(randn([2, 3, 4, 6]), [0, 1, 2, 3]), /^rotary: positions \[4\] do not fit/);
  assertThrows(() => rotary(randn([1, 1, 5]), [0]), /^rotary: .* odd width/);
  assertThrows(() => rotary(randn([1, 1, 4]), [0], { frequencies: randn([3]) }), /^rotary: frequencies/);
});

test.run();
