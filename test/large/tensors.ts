// Tensors of more than 2³¹ elements or bytes. They need about 5 GB. An argument names the device.
import { appendFileSync, statSync, truncateSync } from "node:fs";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { attention, embedding, full, ones, randn, scope, zeros } from "../../src/index.js";
import { loadSafetensors } from "../../src/io/index.js";
import { assertClose, flat, ints } from "../helpers.js";
import { writeScratch } from "../text/helpers.js";

const on = { device: process.argv[2] ?? "cpu" };

test("elementwise ops, gathers and reads reach past element 2³¹", () => {
  scope(() => {
    const x = full([2 ** 16 + 1, 2 ** 15], true, on);
    const last = x.slice(0, -1);
    last.slice(1, -1).assign(0);
    assert.is(last.sum().item(), 2 ** 15 - 1);
    assert.equal(flat(x.slice(1, -1).slice(0, -2)), [1, 0]);
    assert.equal(flat(embedding(x, ints([2 ** 16, 0]).to(on.device)).sum(1)), [2 ** 15 - 1, 2 ** 15]);
    assert.equal(flat(x.logicalNot().reshape([-1]).slice(0, -2)), [0, 1]);
  });
});

test("reductions, products and attention reach past byte 2³¹", () => {
  scope(() => {
    const rows = 2 ** 19 + 1;
    const x = zeros([rows, 1024], on);
    x.slice(0, -1).assign(2);
    assert.is(x.sum().item(), 2048);
    assert.is(x.sum(0).min().item(), 2);
    assert.equal(flat(x.matmul(ones([1024], on)).slice(0, -2)), [0, 2048]);
    const keys = x.reshape([1, 1, rows, 1024]);
    assertClose(attention(ones([1, 1, 1, 1024], on), keys, keys), Array(1024).fill(2));
  });
});

test("attention and products take a batch of more than 65,535, backward too", () => {
  const v = randn([66_000, 1, 2, 1], { ...on, requiresGrad: true });
  const y = attention(zeros([66_000, 1, 1, 1], on), zeros(v.shape, on), v);
  y.sum().backward();
  assertClose(y, full([66_000, 1, 1, 2], 0.5, on).matmul(v));
  assertClose([v.grad.min().item(), v.grad.max().item()], [0.5, 0.5]);
});

test("a safetensors file over 2 GiB loads, with a tensor across that mark and one after it", async () => {
  const header = JSON.stringify({
    long: { dtype: "I32", shape: [2 ** 29 + 2], data_offsets: [0, 2 ** 31 + 8] },
    after: { dtype: "I32", shape: [1], data_offsets: [2 ** 31 + 8, 2 ** 31 + 12] },
  });
  const path = writeScratch("large.safetensors", BigUint64Array.of(BigInt(header.length)));
  appendFileSync(path, header);
  truncateSync(path, statSync(path).size + 2 ** 31);
  appendFileSync(path, Int32Array.of(1, 2, 3));
  const state = await loadSafetensors(path);
  assert.equal([flat(state.get("long").slice(0, -3)), flat(state.get("after"))], [[0, 1, 2], [3]]);
});

test.run();
