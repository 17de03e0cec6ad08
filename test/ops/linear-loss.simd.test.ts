// The loss with its products, across the edges of its tiles, chunks and shares.
import { test } from "uvu";
import {
  autocast,
  linearCrossEntropy,
  manualSeed,
  randint,
  randn,
  scope,
  setThreads,
  unfused,
} from "../../src/index.js";
import { assertClose } from "../helpers.js";

manualSeed(1);

function outcome(operands, dtype, targets, options) {
  const leaves = operands.map((x) => Object.assign(x.to(dtype).clone(), { requiresGrad: true }));
  const loss = linearCrossEntropy(...leaves, targets, options);
  loss.mul(loss).sum().backward();
  return [loss, ...leaves.map((x) => x.grad)].map((x) => x.detach().to("float64"));
}

for (const [rows, width, classes, threads] of [
  [1, 2, 1, 1],
  [65, 7, 193, 2],
  [300, 72, 577, 3],
  [530, 16, 384, 5],
  [270, 258, 50, 2],
]) {
  test(`${rows} rows of ${width} against ${classes} classes agree with the twin, in each type`, () => {
    setThreads(threads);
    for (const options of [{ labelSmoothing: 0.1, ignoreIndex: 3 }, { reduction: "none" }]) {
      scope(() => {
        const operands = [rows, classes].map((count) =>
          randn([count, width])
            .mul(width ** -0.25)
            .to("bfloat16"),
        );
        const run = (dtype) => outcome(operands, dtype, targets, options);
        const targets = randint(0, classes, [rows]);
        const expected = unfused(() => run("float64"));
        for (const [found, tolerance] of [
          [run("float64"), 1e-12],
          [run("float32"), 1e-5],
          [autocast("bfloat16", () => run("float32")), 2 ** -6],
        ]) {
          for (const [i, x] of expected.entries())
            assertClose(found[i], x, { atol: tolerance * x.abs().max().item(), rtol: 0 });
        }
      });
    }
  });
}

test.run();
