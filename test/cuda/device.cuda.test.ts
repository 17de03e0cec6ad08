import { test } from "uvu";
import * as assert from "uvu/assert";
import {
  arange,
  attention,
  info,
  memory,
  ones,
  packedAttention,
  scope,
  synchronize,
  tensor,
  zeros,
} from "../../src/index.js";
import { assertClose, assertThrows, flat } from "../helpers.js";

const on = { device: "cuda" };
const ids = (values) => tensor(values, { ...on, dtype: "int32" });

test("values of every type go to the GPU and come back, and gradients follow them", () => {
  for (const dtype of ["float32", "bfloat16", "int32", "bool"]) {
    const x = tensor(
      [
        [1, 0, 1],
        [0, 0, 1],
      ],
      { dtype },
    )
      .transpose()
      .to("cuda:0");
    assert.equal([x.device, x.dtype, flat(x.to("cpu"))], ["cuda", dtype, [1, 0, 0, 0, 1, 1]]);
  }
  const x = tensor([1, 2], { requiresGrad: true });
  x.to("cuda").pow(2).sum().backward();
  assert.equal([x.grad.device, flat(x.grad)], ["cpu", [2, 4]]);
  assert.match(String(ones([1], on)), "device: cuda");
});

test("an upload takes its values at the call, even one larger than the pinned memory", () => {
  const values = new Int32Array(5_000_000).map((_, i) => i);
  const x = tensor(values, on);
  const small = ids([7]);
  values.fill(0);
  assert.ok(x.data().every((value, i) => value === i));
  assert.is(small.item(), 7);
});

test("a bad index is reported once, by the next wait, and the GPU goes on working", () => {
  const q = ones([3, 1, 2], on);
  const packed = (offsets, longest) =>
    packedAttention(q, q, q, { queryOffsets: ids(offsets), maxQueryLength: longest });
  const faults = [
    [() => ones([4, 2], on).embedding(ids([1, 9])), /index 9 is out of range for a size of 4/],
    [() => ones([2, 3], on).crossEntropy(ids([0, -2])), /target -2 is out of range for 3 classes/],
    [() => attention(...Array(3).fill(q.unsqueeze(0)), { keyLengths: [5] }), /key length 5/],
    [() => packed([0, 2, 1], 3), /offset 1 is out of order/],
    [() => packed([0, 1e9], 3), /offset 1000000000/],
    [() => packed([0, 3], 2), /a sentence of 3 rows/],
  ];
  for (const [i, [launch, message]] of faults.entries()) {
    const result = launch();
    assertThrows(i % 2 ? synchronize : () => result.data(), message);
    assertClose(ones([3], on).sum(), 3);
  }
});

test("running out of memory can be caught", () => {
  const tooMany = Math.ceil(info().cuda[0].totalBytes / 4) + 1;
  assertThrows(() => zeros([tooMany], on), /out of memory on cuda/);
  assertClose(ones([3], on).sum(), 3);
});

test("each device counts its own memory, and reuses what was freed", () => {
  const [host, before] = [memory().liveBytes, memory("cuda").liveBytes];
  const during = scope(() => zeros([1000], on) && memory("cuda"));
  assert.ok(during.liveBytes - 4000 <= before && during.liveBytes >= 4000 && memory().liveBytes <= host);
  const { cachedBytes } = memory("cuda");
  assert.ok(cachedBytes >= 4000);
  for (let i = 0; i < 20; i++) scope(() => void zeros([1000], on));
  assert.ok(memory("cuda").cachedBytes < cachedBytes + 4000);
});

test("nothing moves between devices by itself, and float64 stays on the CPU", () => {
  assertThrows(() => ones([2], on).add(ones([2])), /add: devices cuda and cpu differ/);
  assertThrows(() => ones([2, 2], on).embedding(arange(2)), /embedding: devices cuda and cpu differ/);
  assertThrows(() => ones([2], { dtype: "float64" }).to("cuda"), /float64 is for the CPU alone/);
  assertThrows(() => ones([2], on).to("float64"), /float64 is for the CPU alone/);
  assertThrows(() => ones([2], { device: "cuda:99" }), /cannot use cuda:99: this machine has \d+ GPU/);
});

test.run();
