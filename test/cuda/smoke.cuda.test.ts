// The first thing to run on a new card. HEED_SMOKE names one family to run alone.
import { test } from "uvu";
import * as assert from "uvu/assert";
import { manualSeed, randn, scope } from "../../src/index.js";
import { definedFamilies, familyOf, kernelsOf } from "./launches.js";
import { FAMILIES } from "./smoke.js";

process.env.HEED_CUDA_CACHE = "0";

const { HEED_SMOKE, HEED_SIMULATE } = process.env;
const launched = new Set();

function resultsOf(name, device) {
  manualSeed(1);
  const draw = (...shape) => randn(shape).to(device);
  return scope(() => FAMILIES[name](draw).map((y) => ({ values: y.data(), dtype: y.dtype })));
}

for (const name of HEED_SMOKE ? [HEED_SMOKE] : Object.keys(FAMILIES)) {
  test(`${name} gives what the CPU does`, () => {
    assert.ok(Object.hasOwn(FAMILIES, name), `the families are ${Object.keys(FAMILIES).join(", ")}`);
    let found = [];
    for (const kernel of kernelsOf(() => (found = resultsOf(name, "cuda")))) launched.add(familyOf(kernel));
    const most = found.some(({ dtype }) => dtype === "bfloat16") ? 2e-2 : 1e-4;
    const norm = (values) => Math.sqrt(values.reduce((sum, x) => sum + x * x, 0));
    for (const [i, { values }] of resultsOf(name, "cpu").entries()) {
      const error = norm(values.map((x, at) => x - found[i].values[at])) / norm(values);
      assert.ok(error <= most, `result ${i} is off by ${error}`);
    }
  });
}

if (HEED_SIMULATE === "sm_90a" && !HEED_SMOKE) {
  test("every kernel has a launch in smoke.ts", () => {
    assert.equal(
      [...definedFamilies()].filter((family) => !launched.has(family)),
      [],
    );
  });
}

test.run();
