import * as assert from "uvu/assert";
import { memory, noGrad, randn, Tensor } from "../../src/index.js";

export const F64 = { dtype: "float64" } as const;

/** A tensor's values, or those of nested arrays, as one flat array. */
export const values = (x) => (x instanceof Tensor ? [...x.data()] : [x].flat(Infinity));

/** The default tolerance is for float64. */
export function assertNear(actual, expected, tolerance = 1e-11) {
  const [found, wanted] = [values(actual), values(expected)];
  assert.is(found.length, wanted.length);
  const bad = found.findIndex((x, i) => !(Math.abs(x - wanted[i]) <= tolerance));
  assert.is(bad, -1, `element ${bad} is ${found[bad]}, not ${wanted[bad]}`);
}

/** Unlike uvu's own, this never passes on an error with another message. */
export async function assertRejects(promise, pattern) {
  const error = await promise.then(
    () => assert.unreachable(`expected ${pattern}`),
    (thrown) => thrown,
  );
  assert.match(error.message, pattern);
}

/** A float64 module in eval mode, with no bias left at zero and no gain at one to hide a mistake. */
export function scrambled(module) {
  module.to("float64").eval();
  for (const x of module.parameters()) noGrad(() => x.assign(randn(x.shape, F64).mul(0.4)));
  return module;
}

/** The bytes that `fn` leaves live. The collector can only lower the figure. */
export function leaked(fn) {
  const before = memory().liveBytes;
  fn();
  return Math.max(0, memory().liveBytes - before);
}
