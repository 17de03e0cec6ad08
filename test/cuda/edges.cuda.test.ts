// What the table leaves out: ops without gradients, and values at the edges. The CPU's answers are the oracle.
import { test } from "uvu";
import * as heed from "../../src/index.js";
import { assertClose, ops } from "../helpers.js";
import { edgeCases } from "../ops/edge-cases.js";
import { same } from "./checks.js";

const { attention, full, randn, tensor, zeros } = heed;
process.env.HEED_CUDA_CACHE = "0";

/** The value of `f`, and the gradient of its sum for each input. */
function withGradients(f, ...inputs) {
  for (const x of inputs) x.requiresGrad = true;
  const y = f(...inputs);
  y.sum().backward();
  return [y, ...inputs.map((x) => x.grad)];
}

const SPECIAL = [0, -0, 1e-30, -1, 2.5, 30, -30, 200, -200, 3e38, -3e38, Infinity, -Infinity, NaN];

test("elementwise functions agree at large, infinite and NaN inputs", () => {
  for (const name of [
    "neg",
    "abs",
    "exp",
    "log",
    "sqrt",
    "sin",
    "tanh",
    "sigmoid",
    "relu",
    "gelu",
    "silu",
    "erf",
    "expm1",
    "log1p",
    "softplus",
    "rsqrt",
    "round",
    "ceil",
  ]) {
    same((on) => withGradients(ops[name], tensor(SPECIAL, on)));
  }
  for (const name of ["maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"]) {
    same((on) => ops[name](tensor(SPECIAL, on).unsqueeze(1), tensor(SPECIAL, on)));
  }
});

test("integers are exact, and every conversion agrees", () => {
  const exact = { atol: 0, rtol: 0 };
  const whole = ({ device }) => tensor([2 ** 31 - 1, -(2 ** 31), 16777217, -5, 0], { device, dtype: "int32" });
  same((on) => [whole(on).sub(whole(on).sign()).abs(), whole(on).sum(), whole(on).min(), whole(on).max()], exact);
  same((on) => [whole(on).gt(0).logicalNot().sum(), heed.oneHot(whole(on).ne(0).to("int32"), 3)], exact);
  same((on) => ["bfloat16", "bool"].map((to) => tensor([...SPECIAL, 1.00390625], on).to(to)), exact);
  same((on) => tensor([2.9, -2.9, 2e9], on).to("int32"), exact);
});

test("random numbers and dropout masks are those of the CPU", () => {
  same((on) => [heed.rand([1001], on), heed.randint(-5, 2 ** 20, [9], on), heed.ones([7, 75], on).dropout(0.3)], {
    atol: 0,
    rtol: 0,
  });
  same((on) => randn([1001], on));
});

test("topk and argmax order ties, NaN and zeros alike, for few and for many", () => {
  for (const [width, k] of [
    [14, 14],
    [1500, 5],
    [300, 100],
  ]) {
    const values = Array.from({ length: 2 * width }, (_, i) => SPECIAL[(i * i) % 13] + (i % 97 === 96 ? NaN : 0));
    for (const dtype of ["float32", "bfloat16"]) {
      same((on) => Object.values(tensor(values, { ...on, shape: [2, width] }).topk(k)), { dtype, atol: 0, rtol: 0 });
    }
    same(
      (on) =>
        tensor(values, { ...on, shape: [2, width] })
          .sign()
          .to("int32")
          .argmax(0),
      { atol: 0, rtol: 0 },
    );
  }
});

test("rows with nothing to attend to give zeros and finite gradients", () => {
  for (const [dtype, atol] of [
    ["float32", 1e-5],
    ["bfloat16", 0.05],
  ]) {
    const operands = (on) => [3, 70, 70].map((length) => randn([2, 1, length, 8], on));
    const attend = (options) => (on) => withGradients((q, k, v) => attention(q, k, v, options(on)), ...operands(on));
    const late = ({ device }) => heed.arange(70, { device }).gt(66);
    same(
      attend(() => ({ keyLengths: [0, 70] })),
      { dtype, atol },
    );
    same(
      attend(({ device }) => ({ mask: tensor([[true], [false], [true]], { device }) })),
      { dtype, atol },
    );
    same(
      attend((on) => ({ mask: late(on) })),
      { dtype, atol },
    );
    for (const value of [-Infinity, -1e9, -3.38e38]) {
      same(
        attend((on) => ({ mask: tensor([[0], [value], [0]], on) })),
        { dtype, atol },
      );
    }
  }
  for (const name of ["softmax", "logSoftmax"]) {
    same((on) =>
      withGradients(
        ops[name],
        tensor(
          [
            [-Infinity, -Infinity],
            [1, -Infinity],
            [NaN, 0],
          ],
          on,
        ),
      ),
    );
  }
});

test("causal attention is aligned at the end, and padding is never read", () => {
  const on = { device: "cuda" };
  const v = tensor([1, 2, 3], { ...on, shape: [1, 1, 3, 1] });
  assertClose(attention(zeros([1, 1, 1, 1], on), zeros([1, 1, 3, 1], on), v, { causal: true }), 2);
  const padded = tensor([1, 3, NaN], { ...on, shape: [1, 1, 3, 1] });
  assertClose(attention(zeros([1, 1, 1, 1], on), padded, padded, { keyLengths: [2] }), 2);
});

test("the loss ignores rows, and a norm is accurate far from zero", () => {
  const on = { device: "cuda" };
  const ids = (values, { device }) => tensor(values, { device, dtype: "int32" });
  const logits = tensor(
    [
      [1, 2, 3],
      [NaN, 0, 0],
    ],
    on,
  );
  assertClose(logits.crossEntropy(ids([2, -100], on), { labelSmoothing: 0.1 }), 0.507606);
  same((on) => withGradients((x) => x.crossEntropy(ids([-100, -100], on)), randn([2, 3], on)));
  same((on) => [tensor([1e6, 1e6 + 1, 1e6 + 2], on).layerNorm(), full([5], 12345.678, on).layerNorm()]);
});

test("a dimension of size 0 is no work and no error", () => {
  for (const dtype of ["float32", "bfloat16"]) {
    same((on) => withGradients(heed.linear, zeros([0, 8], on), randn([8, 8], on), randn([8], on)), { dtype });
    same((on) => withGradients(heed.matmul, zeros([64, 0], on), zeros([0, 64], on)), { dtype });
    same((on) => withGradients((x, w) => x.layerNorm(w).softmax().dropout(0.5), zeros([0, 3], on), randn([3], on)), {
      dtype,
    });
    same((on) => withGradients(attention, ...[2, 0, 0].map((length) => randn([1, 2, length, 4], on))), { dtype });
    same((on) => withGradients(attention, ...[0, 2, 2].map((length) => randn([1, 2, length, 4], on))), { dtype });
  }
});

test("more work than one grid holds is folded", () => {
  same((on) => withGradients(attention, ...[0, 1, 2].map(() => randn([230, 1, 2, 2], on))));
  same((on) => [randn([70_000, 1, 1], on).softmax(0).sum(), randn([1700, 2], on).softmax()]);
  same((on) => randn([230, 2, 2], on).matmul(randn([230, 2, 2], on)));
});

test("a sum of a million terms is accurate", () => {
  assertClose(full([1_000_000], 0.1, { device: "cuda" }).sum(), 1e6 * Math.fround(0.1), { rtol: 1e-6 });
});

edgeCases(test, "cuda");

test.run();
