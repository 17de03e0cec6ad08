// One small launch of each family of kernels. Each takes `x(...shape)`, which draws a tensor on the device under test.
import { attention, autocast, dropoutAdd, packedAttention, rand, randn, rotary } from "../../src/index.js";
import { launch } from "../../src/native/launch.js";
import { topLogSoftmax } from "../../src/ops/decoding.js";
import { Adam } from "../../src/optim/index.js";

/** The value of f, and its gradients. */
function both(f, ...inputs) {
  for (const input of inputs) input.requiresGrad = true;
  const y = f(...inputs);
  y.backward(y.detach());
  return [y, ...inputs.map((input) => input.grad)];
}

const ids = (x, count, ...shape) => rand(shape).mul(count).to("int32").to(x().device);
const half = (x, ...shape) => x(...shape).to("bfloat16");
const linear = (a, weight, bias) => a.linear(weight, bias);
const attending = (make) => both(attention, make(), make(), make());

export const FAMILIES = {
  map: (x) => [x(3, 5).exp(), x(3, 16).mul(x(3, 16))],
  random: (x) => [randn([9], { device: x().device })],
  reduce: (x) => [x(3, 9).sum(1), x(40, 16).sum(0), x(3, 16).sum(0)],
  scan: (x) => [x(3, 70).cumsum(1)],
  gather: (x) => [x(3, 5).gather(1, ids(x, 5, 3, 2)), ...both((table) => table.embedding(ids(x, 5, 7)), x(5, 8))],
  dropout: (x) => [5, 16].map((width) => dropoutAdd(x(3, width), x(3, width), 0.3)),
  softmax: (x) => both((a) => a.softmax(), x(3, 40)),
  loss: (x) => both((logits) => logits.crossEntropy(ids(x, 40, 3)), x(3, 40)),
  topk: (x) => [topLogSoftmax(x(2, 70), 3).values, x(2, 70).topk(65).values],
  norm: (x) => [9, 16].flatMap((n) => both((a, weight) => a.layerNorm(weight), x(3, n), x(n))),
  rotary: (x) => [rotary(x(3, 2, 8), ids(x, 9, 3))],
  adam: (x) => {
    const weight = x(20);
    both((a) => a.mul(2), weight);
    new Adam([weight], { lr: 0.5 }).step();
    return [weight];
  },
  "few-rows-gemm": (x) => [x(2, 16).linear(x(8, 16)), half(x, 2, 16).linear(half(x, 8, 16))],
  gemm: (x) => [x(2, 9, 16).matmul(x(2, 16, 8)), half(x, 2, 9, 16).matmul(half(x, 2, 16, 8))],
  "hopper-gemm": (x) => autocast("bfloat16", () => both(linear, x(4096, 64), x(64, 64), x(64))),
  attention: (x) => [
    ...attending(() => x(1, 2, 9, 8)),
    ...both((q) => packedAttention(q, q, q, { queryOffsets: [1, 4, 8] }), x(9, 2, 8)),
  ],
  "short-attention": (x) => attending(() => half(x, 1, 2, 9, 16)),
  "hopper-attention": (x) => attending(() => half(x, 1, 1, 136, 64)),
  "attention-step": (x) => {
    const [y, q, k, v] = [2, 2, 6, 6].map((rows) => x(rows, 2, 8));
    launch(
      "attentionStep",
      y,
      k,
      v,
      q,
      undefined,
      undefined,
      ids(x, 6, 2, 3),
      ids(x, 2, 2).add(2),
      undefined,
      0.5,
      0,
      0,
    );
    return [y];
  },
};
