import { test } from "uvu";
import * as assert from "uvu/assert";
import { crossEntropy, linearCrossEntropy, memory, randn, resetPeakMemory, tensor, zeros } from "../../src/index.js";
import { assertClose, assertThrows, bothWays, ints, leaf } from "../helpers.js";

const identity = (dtype) =>
  tensor(
    [
      [1, 0, 0],
      [0, 1, 0],
      [0, 0, 1],
    ],
    { dtype },
  );

/** Runs `check` on both ways of taking the loss of three logits, fused and not. */
function eachLoss(check) {
  bothWays(() => {
    check(crossEntropy);
    check((x, ...rest) => linearCrossEntropy(x, identity(x.dtype), ...rest));
  });
}

test("logits [1, 2, 3] with target 2 and smoothing 0.1 give 0.507606, beside ignored rows", () => {
  eachLoss((loss) => {
    const [logits, targets] = [
      leaf([
        [9, 0, 4],
        [1, 2, 3],
        [7, 7, 0],
      ]),
      ints([-100, 2, -100]),
    ];
    assertClose(loss(logits, targets, { labelSmoothing: 0.1 }), 0.507606);
    assertClose(loss(logits, targets, { labelSmoothing: 0.1, reduction: "none" }), [0, 0.507606, 0]);
  });
});

test("with every target ignored, or no rows, the loss and its gradient are 0", () => {
  eachLoss((loss) => {
    for (const rows of [0, 2]) {
      const logits = randn([rows, 3], { requiresGrad: true });
      const value = loss(logits, ints(Array(rows).fill(1)), { ignoreIndex: 1, labelSmoothing: 0.1 });
      assertClose(value, 0);
      value.backward();
      assertClose(logits.grad, Array(3 * rows).fill(0));
    }
  });
});

test("a target out of range is an error that names it", () => {
  eachLoss((loss) => {
    for (const bad of [3, -1])
      assertThrows(() => loss(zeros([2, 3]), ints([0, bad])), new RegExp(` ${bad} is out of range`));
  });
  assertThrows(() => crossEntropy(zeros([1, 3]), ints([5])), /^crossEntropy: target 5 is out of range for 3 classes/);
  assertThrows(() => linearCrossEntropy(zeros([1, 3]), zeros([4, 3]), ints([5])), /^linearCrossEntropy: target 5/);
});

test("huge logits give a finite loss, and NaN comes through", () => {
  eachLoss((loss) => {
    const logits = tensor([
      [1e30, 0, -1e30],
      [1e30, 1e30, 1e30],
      [NaN, 0, 0],
    ]);
    assertClose(loss(logits, ints([1, 1, 1]), { reduction: "none" }), [1e30, Math.log(3), NaN]);
  });
});

test("a class masked by −∞, and NaN in an ignored row, do not spoil the loss or its gradient", () => {
  bothWays(() => {
    const logits = leaf([
      [0, 0, -Infinity],
      [NaN, 1, 2],
    ]);
    const value = crossEntropy(logits, ints([0, -100]));
    assertClose(value, Math.LN2);
    value.backward();
    assertClose(logits.grad, [-0.5, 0.5, 0, 0, 0, 0]);
  });
});

test("the loss of bfloat16 logits is float32", () => {
  eachLoss((loss) => assert.is(loss(zeros([2, 3], { dtype: "bfloat16" }), ints([0, 1])).dtype, "float32"));
});

test("linearCrossEntropy never holds all the logits", () => {
  const [rows, classes] = [4096, 500];
  const [x, weight] = [rows, classes].map((count) => randn([count, 4], { requiresGrad: true }));
  resetPeakMemory();
  linearCrossEntropy(x, weight, zeros([rows], { dtype: "int32" })).backward();
  assert.ok(memory().peakBytes < (4 * rows * classes) / 8);
});

test.run();
