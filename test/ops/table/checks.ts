// The comparisons that the table's rows are put through.
import * as assert from "uvu/assert";
import { checkSecondOrder } from "../../../src/autograd/gradcheck.js";
import { gradcheck, info, noGrad, scope } from "../../../src/index.js";
import { withRow } from "./row.js";

export const TOLERANCE = { float64: 1e-11, float32: 2e-5, bfloat16: 0.1 };

function dot(a, b) {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return sum;
}

/** No element may be off by more than `tolerance` of the largest expected one, or of `least`. NaN never passes. */
export function assertNear(what, found, expected, tolerance, least = 0.1) {
  assert.is(found?.length, expected.length, `${what}: ${found?.length} elements, expected ${expected.length}`);
  let limit = least * tolerance;
  for (let i = 0; i < expected.length; i++) {
    if (Number.isFinite(expected[i])) limit = Math.max(limit, tolerance * Math.abs(expected[i]));
  }
  for (let i = 0; i < expected.length; i++) {
    if (found[i] === expected[i] || Math.abs(found[i] - expected[i]) <= limit) continue;
    assert.unreachable(`${what}: element ${i} is ${found[i]}, expected ${expected[i]} ± ${limit}`);
  }
}

/** Compares two results of `evaluate`. */
export function assertAgree(what, found, expected, tolerance, least = undefined) {
  assert.equal(found.shape, expected.shape, `${what}: shape`);
  assertNear(`${what}: value`, found.value, expected.value, tolerance, least);
  for (const [i, gradient] of expected.gradients.entries()) {
    assertNear(`${what}: gradient ${i}`, found.gradients[i], gradient, tolerance, least);
  }
}

/** For each leaf, the slope of dy · y along one random direction. */
function checkDirections({ leaves, forward, make }) {
  const eps = 1e-6;
  const y = forward();
  const dy = make.constant(y.shape);
  y.backward(dy);
  const weights = dy.data();
  for (const [i, x] of leaves.entries()) {
    const [origin, direction] = [x.detach().clone(), make.constant(x.shape)];
    const at = (step) =>
      scope(() => {
        x.assign(origin.add(direction.mul(step)));
        return noGrad(forward).data();
      });
    const [above, below] = [at(eps), at(-eps)];
    x.assign(origin);
    const gradient = x.grad.data();
    const expected =
      dot(
        above.map((high, at) => high - below[at]),
        weights,
      ) /
      (2 * eps);
    const found = dot(gradient, direction.data());
    const limit = 1e-7 * (1 + Math.sqrt(dot(gradient, gradient)));
    assert.ok(
      Math.abs(found - expected) <= limit,
      `input ${i}: ${found} by backward, ${expected} by finite differences`,
    );
  }
}

/** float64 gradients against central differences. Second derivatives are made of the same kernels, so one set checks them. */
export function checkDifferences(row) {
  withRow(row, {}, (instance) => {
    if (row.large) checkDirections(instance);
    else gradcheck(instance.forward, instance.leaves, { atol: 1e-8, rtol: 1e-6 });
    if (info().simd !== info().availableSimd[0]) return;
    const { forward: run, leaves } = instance;
    checkSecondOrder({ run, leaves, names: leaves.map((_, i) => `input ${i}`), eps: 1e-6, atol: 1e-6, rtol: 1e-6 });
  });
}
