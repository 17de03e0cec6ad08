import { inspect } from "node:util";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { arange, full, ones, Tensor, tensor, zeros } from "../../src/index.js";
import { assertThrows } from "../helpers.js";

test("a tensor takes its shape and type from its data, unless told otherwise", () => {
  const made = [
    tensor(2),
    tensor([[1, 2, 3]]),
    tensor([[], []]),
    tensor([true]),
    tensor(new Int32Array(6), { shape: [3, 2] }),
    tensor([new Float64Array(2)]),
    tensor(new Int32Array(1), { dtype: "bfloat16" }),
  ];
  assert.equal(
    made.map((x) => `${x.dtype} [${x.shape}]`),
    ["float32 []", "float32 [1,3]", "float32 [2,0]", "bool [1]", "int32 [3,2]", "float64 [1,2]", "bfloat16 [1]"],
  );
});

test("values come back as they went in, for every type", () => {
  const arrays = { float32: Float32Array, float64: Float64Array, bfloat16: Float32Array, int32: Int32Array };
  for (const [dtype, Type] of Object.entries(arrays)) {
    const x = tensor(
      [
        [1, -2],
        [3, 4],
      ],
      { dtype },
    );
    assert.equal(x.toArray(), [
      [1, -2],
      [3, 4],
    ]);
    assert.equal(x.slice(0, 1).data(), new Type([3, 4]));
  }
  assert.equal(tensor([true, false]).toArray(), [true, false]);
  assert.is(tensor([[0.1]], { dtype: "float64" }).item(), 0.1);
});

test("a tensor shares nothing with the arrays that made it or came from it", () => {
  const [values, shape] = [new Float32Array([1, 2]), [2]];
  const x = tensor(values, { shape });
  for (const array of [values, shape, x.data()]) array.fill(9);
  assert.equal(x.toArray(), [1, 2]);
});

test("zeros, ones, full and arange fill in their values", () => {
  assert.equal(
    [zeros([2]), ones([]), full([2], 7, { dtype: "int32" }), full([1], true), arange(3), arange(0)].map((x) =>
      x.toArray(),
    ),
    [[0, 0], 1, [7, 7], [true], [0, 1, 2], []],
  );
  assert.equal(
    [zeros([1]).dtype, arange(1).dtype, arange(1, { dtype: "float64" }).dtype],
    ["float32", "int32", "float64"],
  );
});

test("bad data, shapes and options are refused with the reason", () => {
  for (const ragged of [
    [[1, 2], [3]],
    [1, [2]],
    [[1], 2],
  ])
    assertThrows(() => tensor(ragged), /^tensor: .* ragged/);
  assertThrows(() => tensor(["1"]), /^tensor: expected a number, got "1"/);
  assertThrows(() => tensor(new BigInt64Array(1)), /^tensor: expected a number, got 0n/);
  assertThrows(() => tensor([1.5], { dtype: "int32" }), /^tensor: 1.5 is not a value of type int32/);
  assertThrows(() => tensor([1, 2, 3], { shape: [2, 2] }), /^tensor: 3 values cannot fill the shape \[2, 2\]/);
  for (const size of [-1, 1.5, NaN]) assertThrows(() => zeros([size]), /^zeros: the sizes in .* must be whole numbers/);
  assertThrows(() => zeros([2 ** 30, 2 ** 30]), /^zeros: .* is too large/);
  assertThrows(() => zeros(Array(9).fill(1)), /^zeros: .* more than the 8 axes/);
  assertThrows(() => ones([1], { dtype: "half" }), /^ones: unknown dtype "half"/);
  assertThrows(() => ones([1], "int32"), /^ones: expected options such as/);
  assertThrows(() => ones([1], { device: "tpu" }), /unknown device "tpu"/);
  assertThrows(() => arange(2, { requiresGrad: true }), /int32 cannot have a gradient/);
  assertThrows(() => new Tensor([1, 2]), /make a Tensor with tensor\(\)/);
  assertThrows(() => zeros([2]).item(), /^item: \[2\] has 2 elements/);
});

test("an array that contains itself is refused", () => {
  const loop = [];
  loop.push(loop);
  assertThrows(() => tensor(loop), /more than the 8 axes/);
});

test("printing shows the values, shortens long axes, and works after disposal", () => {
  const x = tensor(
    [
      [1, 2.5],
      [1 / 3, NaN],
    ],
    { requiresGrad: true },
  );
  assert.is(String(x), "tensor([[1, 2.5],\n        [0.33333, NaN]], shape: [2, 2], dtype: float32, requiresGrad)");
  assert.is(inspect(arange(1000)), "tensor([0, 1, 2, ..., 997, 998, 999], shape: [1000], dtype: int32)");
  x.dispose();
  assert.match(String(x), "disposed");
});

test.run();
