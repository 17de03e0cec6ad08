// Every row of the table on the GPU, against float64 on the CPU.
import { test } from "uvu";
import * as assert from "uvu/assert";
import { assertAgree, TOLERANCE } from "../ops/table/checks.js";
import { table } from "../ops/table/index.js";
import { evaluate } from "../ops/table/row.js";

// Each tensor gets a block of its own exact size, so that the simulator and compute-sanitizer see its bounds.
process.env.HEED_CUDA_CACHE = "0";

const device = "cuda";

/** The root mean square of the errors in a result's value and gradients, each relative to its own size. */
function error(found, exact) {
  const all = (result) => [result.value, ...result.gradients];
  const squares = all(exact).map((expected, which) => {
    const values = all(found)[which];
    let [wrong, size] = [0, 0];
    for (const [i, x] of expected.entries()) {
      if (!Number.isFinite(x)) continue;
      wrong += (values[i] - x) ** 2;
      size += x ** 2;
    }
    return size > 1e-20 ? wrong / size : 0;
  });
  return Math.sqrt(squares.reduce((a, b) => a + b) / squares.length);
}

function checkBFloat16(row, exact) {
  const [fused, twin] = [false, true].map((unfused) => evaluate(row, { dtype: "bfloat16", device, unfused }));
  assertAgree("bfloat16", fused, exact, TOLERANCE.bfloat16);
  const [own, allowed] = [error(fused, exact), 2 * error(twin, exact)];
  assert.ok(own <= allowed, `in bfloat16 the error is ${own}, more than twice the twin's, ${allowed}`);
}

for (const row of table) {
  test(row.name, () => {
    const exact = evaluate(row);
    for (const layout of [undefined, "transposed"]) {
      assertAgree(
        `float32 ${layout ?? ""}`,
        evaluate(row, { dtype: "float32", device, layout }),
        exact,
        TOLERANCE.float32,
      );
    }
    checkBFloat16(row, exact);
    // A second pass adds to the gradients of the first.
    const doubled = { ...exact, gradients: exact.gradients.map((gradient) => gradient.map((x) => 2 * x)) };
    const mixed = evaluate(row, { dtype: "float32", device, autocast: "bfloat16", passes: 2 });
    assertAgree("autocast, twice", mixed, doubled, TOLERANCE.bfloat16);
    if (row.large) return;
    for (const layout of ["sliced", "stepped", "broadcast rows", "broadcast columns"]) {
      const expected = evaluate(row, { layout, compact: true });
      assertAgree(layout, evaluate(row, { dtype: "float32", device, layout }), expected, TOLERANCE.float32);
    }
  });
}

test.run();
