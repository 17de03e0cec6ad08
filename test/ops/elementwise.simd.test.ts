// Every elementwise function against JavaScript's own arithmetic.
import { test } from "uvu";
import * as assert from "uvu/assert";
import * as heed from "../../src/index.js";
import { assertClose, flat, ints, leaf, ops } from "../helpers.js";

const { tensor } = heed;

/** For each type: its rounding, the relative error allowed, and its smallest normal number. */
const TYPES = {
  float32: { round: Math.fround, rtol: 1e-6, tiny: 2 ** -126 },
  float64: { round: (x) => x, rtol: 1e-14, tiny: 2 ** -1022 },
};

const signed = (values) => values.flatMap((x) => [x, -x]);
const range = (from, to, step) => Array.from({ length: Math.floor((to - from) / step) }, (_, i) => from + i * step);
const SPECIAL = [NaN, ...signed([0, Infinity, 1, 1e-40, 1e-310, 3.4e38, 1.7e308])];
const WIDE = [
  ...SPECIAL,
  ...signed([88.7, 88.8, 103, 709.7, 709.8, 744]),
  ...signed(range(-1074, 1023, 0.73).map((power) => 2 ** power)),
  ...range(-110, 110, 0.0371),
  ...range(-4, 4, 0.5),
  ...range(1, 400, 1).map((quarters) => (quarters ** 2 * Math.PI) / 2),
];

const density = (x) => Math.exp((-x * x) / 2) / Math.sqrt(2 * Math.PI);

/** Φ(x) − 1/2 near zero, from its series. */
function normalExcess(x) {
  let nested = 0;
  for (let n = 61; n > 1; n -= 2) nested = ((1 + nested) * x * x) / n;
  return density(x) * x * (1 + nested);
}

/** Φ(x), in the tails from Laplace's continued fraction. */
function normalCdf(x) {
  if (Math.abs(x) < 1.5) return 0.5 + normalExcess(x);
  let nested = 0;
  for (let n = 400; n > 0; n--) nested = n / (Math.abs(x) + nested);
  const tail = density(x) / (Math.abs(x) + nested);
  return x < 0 ? tail : 1 - tail;
}

const sigmoid = (x) => 1 / (1 + Math.exp(-x));
const UNARY = {
  ...Object.fromEntries(
    ["abs", "exp", "log", "sqrt", "sin", "cos", "tanh", "floor", "ceil", "expm1", "log1p"].map((op) => [op, Math[op]]),
  ),
  neg: (x) => -x,
  sign: (x) => Math.sign(x) || 0,
  round: (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x)),
  rsqrt: (x) => 1 / Math.sqrt(x),
  softplus: (x) => (x > 20 ? x : Math.log1p(Math.exp(x))),
  erf: (x) =>
    Math.abs(x) < 1 ? 2 * normalExcess(Math.SQRT2 * x) : Math.sign(x) * (1 - 2 * normalCdf(-Math.SQRT2 * Math.abs(x))),
  relu: (x) => Math.max(0, x),
  sigmoid,
  silu: (x) => (x === -Infinity ? 0 : x * sigmoid(x)),
  gelu: (x) => (x === -Infinity ? 0 : x * normalCdf(x)),
};
const BINARY = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  // Here JavaScript departs from IEEE 754, which PyTorch follows.
  pow: (a, b) => (a === 1 || (a === -1 && Math.abs(b) === Infinity) ? 1 : a ** b),
  maximum: Math.max,
  minimum: Math.min,
  eq: (a, b) => Number(a === b),
  ne: (a, b) => Number(a !== b),
  lt: (a, b) => Number(a < b),
  le: (a, b) => Number(a <= b),
  gt: (a, b) => Number(a > b),
  ge: (a, b) => Number(a >= b),
};

for (const [dtype, { round, rtol, tiny }] of Object.entries(TYPES)) {
  for (const [op, reference] of Object.entries(UNARY)) {
    test(`${op} in ${dtype} is accurate over the whole range`, () => {
      const x = tensor(WIDE, { dtype });
      // A gate may underflow before x multiplies it. Φ(x) goes as e^(−x²/2), which magnifies the rounding of x².
      const gated = { gelu: { atol: 1e3 * tiny, rtol: 50 * rtol }, silu: { atol: 1e3 * tiny } }[op];
      const expected = flat(x).map((value) => round(reference(value)));
      assertClose(x[op](), expected, { atol: tiny, rtol, ...gated });
    });
  }

  for (const [op, reference] of Object.entries(BINARY)) {
    test(`${op} in ${dtype} is right for every pair of awkward values, as tensors or numbers`, () => {
      const x = tensor([...SPECIAL, ...signed([0.1, 0.5, 2, 3, 7.25])], { dtype });
      const values = flat(x);
      const expected = values.map((a) => values.map((b) => round(reference(a, b))));
      const tolerance = { atol: 0, rtol: op === "pow" ? rtol : 0 };
      assertClose(x.unsqueeze(1)[op](x), expected, tolerance);
      for (const [i, a] of values.entries()) assertClose(ops[op](a, x), expected[i], tolerance);
    });
  }

  test(`pow in ${dtype} is accurate for large results, and for the powers that have a function of their own`, () => {
    const x = tensor(range(-40.1, 40, 0.37), { dtype });
    for (const power of [1, 2, 3, -1, -2, 0.5, -0.5, 4, -7, 22.25]) {
      assertClose(
        x.pow(power),
        flat(x).map((value) => round(value ** power)),
        { atol: 0, rtol, what: power },
      );
    }
  });

  test(`activations in ${dtype} have finite gradients at any input but NaN`, () => {
    for (const [op, slopes] of Object.entries({
      tanh: [0, 0],
      sigmoid: [0, 0],
      relu: [1, 0],
      gelu: [1, 0],
      silu: [1, 0],
    })) {
      const x = leaf(signed([1e3, 1e20, 3e38, Infinity]), { dtype });
      x[op]().sum().backward();
      assertClose(x.grad, Array(4).fill(slopes), { what: op });
    }
  });

  test(`zeros in ${dtype} keep their signs`, () => {
    const zeros = tensor([0, -0], { dtype });
    assert.ok(flat(zeros.neg()).every((x, i) => Object.is(x, [-0, 0][i])));
    assert.ok(flat(zeros.abs()).every((x) => Object.is(x, 0)));
    assert.ok(Object.is(heed.full([1], -0, { dtype }).item(), -0));
  });
}

test("int32 arithmetic is exact beyond float32's range", () => {
  const x = ints([2 ** 24 + 1, -(2 ** 31), 2 ** 31 - 1]);
  assert.equal(x.add(ints([1, 1, -1])).toArray(), [2 ** 24 + 2, 1 - 2 ** 31, 2 ** 31 - 2]);
  assert.equal(x.mul(ints([127, 1, -1])).toArray(), [127 * (2 ** 24 + 1), -(2 ** 31), 1 - 2 ** 31]);
  assert.equal(x.eq(2 ** 24).toArray(), [false, false, false]);
  assert.equal(x.gt(2 ** 31 - 2).toArray(), [false, false, true]);
  assert.equal(heed.where(x.gt(0), x, 2 ** 24 + 3).toArray(), [2 ** 24 + 1, 2 ** 24 + 3, 2 ** 31 - 1]);
  assert.equal(x.to("float64").toArray(), x.toArray());
  assert.equal(
    ["neg", "abs", "relu"].map((op) => ints([-2, 3])[op]().toArray()),
    [
      [2, -3],
      [2, 3],
      [0, 3],
    ],
  );
});

test("the logical ops follow their truth tables", () => {
  const [a, b] = [tensor([false, false, true, true]), tensor([false, true, false, true])];
  assert.equal([a.logicalAnd(b), a.logicalOr(b), a.logicalNot()].map(flat), [
    [0, 0, 0, 1],
    [0, 1, 1, 1],
    [1, 1, 0, 0],
  ]);
});

test("conversion truncates to int32, tests against zero for bool, and rounds bfloat16 to even", () => {
  assert.equal(tensor([1.9, -1.9, 0.5]).to("int32").toArray(), [1, -1, 0]);
  assert.equal(flat(tensor([0, -0, 0.25, 256, NaN]).to("bool")), [0, 0, 1, 1, 1]);
  assert.equal(flat(tensor([1e-300, 0], { dtype: "float64" }).to("bool")), [1, 0]);
  const rounded = tensor([1 + 2 ** -8, 1 + 3 * 2 ** -8, 1 + 2 ** -8 + 2 ** -20, 3.4e38, NaN]).to("bfloat16");
  assertClose(rounded, [1, 1 + 2 ** -6, 1 + 2 ** -7, Infinity, NaN], { atol: 0, rtol: 0 });
});

test("a number is compared in the tensor's type", () => {
  for (const dtype of ["float64", "float32", "bfloat16"]) {
    const x = leaf(0.1, { dtype });
    assert.equal(
      ["eq", "ne", "lt", "le", "gt", "ge"].map((op) => x[op](0.1).item()),
      [1, 0, 0, 1, 0, 1],
      dtype,
    );
    x.maximum(0.1).backward();
    assert.is(x.grad.item(), 0.5);
  }
});

test("abs, relu and pow have PyTorch's gradients at zero", () => {
  const slopeAtZero = (fn) => {
    const x = leaf(0);
    fn(x).backward();
    return x.grad.item();
  };
  const powers = [(x) => x.pow(0), (x) => x.pow(leaf(0)), (x) => x.pow(1), (x) => heed.pow(leaf(0), x.add(2))];
  assertClose([heed.abs, heed.relu, ...powers].map(slopeAtZero), [0, 0, 0, 0, 1, 0]);
});

test.run();
