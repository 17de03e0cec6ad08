// Every kernel but attention's, at its edges. The simulated Hopper also says which kernels each case reached.
import { test } from "uvu";
import * as assert from "uvu/assert";
import { arange, autocast, dropoutAdd, rand, randn, tensor } from "../../src/index.js";
import { launch } from "../../src/native/launch.js";
import { topLogSoftmax } from "../../src/ops/decoding.js";
import { AdamW } from "../../src/optim/index.js";
import { checkRow, same } from "./checks.js";
import { definedFamilies, familyOf, kernelNames, kernelsOf } from "./launches.js";
import { products, setUp } from "./products.js";
import { rows } from "./rows.js";

process.env.HEED_CUDA_CACHE = "0";

const traced = process.env.HEED_SIMULATE === "sm_90a";
const reached = new Set();
const EXACT = { atol: 0, rtol: 0 };
const ROUNDED = { atol: 1e-2, rtol: 1e-2 };

function testReaching(name, kernels, check) {
  test(name, () => {
    if (!traced) return check();
    const launched = new Set(kernelsOf(check));
    for (const kernel of kernels) assert.ok(launched.has(kernel), `${kernel} is not among ${[...launched].join("; ")}`);
    for (const kernel of kernels) reached.add(kernel);
  });
}

for (const row of rows) testReaching(row.name, row.kernels, () => checkRow(row, 0.02));

for (const [sizes, settings, kernels] of products) {
  test(`a product of ${sizes.join(" × ")} with ${JSON.stringify(settings)}`, () => {
    const compute = ({ device }) => {
      const { multiply, result } = setUp(sizes, settings, device);
      if (traced && device === "cuda") assert.equal(kernelsOf(multiply), kernels);
      else multiply();
      return result;
    };
    same(compute, /gelu|silu/.test(settings.activation) ? ROUNDED : EXACT);
    for (const kernel of kernels) reached.add(kernel);
  });
}

testReaching("dropout adds bfloat16 to float32", ["packed_dropout<Mixed>"], () =>
  same(
    (on) => autocast("bfloat16", () => dropoutAdd(randn([3, 40], on).to("bfloat16"), randn([3, 40], on), 0.3)),
    ROUNDED,
  ),
);

for (const [dtype, n, k, kernels] of [
  ["float32", 1025, 64, ["top_k<float>"]],
  ["bfloat16", 1024, 64, ["top_k<BFloat16>"]],
  ["float32", 60_001, 3, ["top_k<Mixed>"]],
  ["float32", 70, 65, ["merge"]],
]) {
  testReaching(`the top ${k} of ${n} in ${dtype}, scattered or all in a row`, kernels, () =>
    same(({ device }) => {
      const logits = rand([2, n]).mul(8);
      logits.slice(0, 1).slice(1, 0, k).assign(arange(k).to("float32").add(9));
      const { indices, values } = topLogSoftmax(logits.to(dtype).to(device), k);
      return [indices.to("float32").mul(1000), values];
    }),
  );
}

for (const [dtype, width, heads, kernel] of [
  ["bfloat16", 24, 2, "attention_step<BFloat16, 8, 1>"],
  ["bfloat16", 264, 6, "attention_step<BFloat16, 8, 4>"],
  ["float32", 264, 2, "attention_step<Mixed, 8, 1>"],
  ["float32", 24, 10, "attention_step<Mixed, 8, 4>"],
  ["float32", 33, 2, "attention_step<Mixed, 1, 1>"],
  ["float32", 33, 4, "attention_step<Mixed, 1, 4>"],
]) {
  testReaching(
    `a decoding step attends with ${heads} heads of ${width} in ${dtype}, and stores its key`,
    [kernel],
    () => {
      const step = ({ device }) => {
        const make = (rows, count) => randn([rows, count, width]).to(dtype).to(device);
        const [y, q, k, v, newK, newV] = [
          make(3, heads),
          make(3, heads),
          make(120, 2),
          make(120, 2),
          make(3, 2),
          make(3, 2),
        ];
        const places = arange(120).reshape([40, 3]).to(device).transpose();
        const lengths = tensor([1, 17, 40], { dtype: "int32", device });
        launch("attentionStep", y, k, v, q, newK, newV, places, lengths, undefined, width ** -0.5, 0, 0);
        return [y, k, v];
      };
      same(step, dtype === "bfloat16" ? ROUNDED : {});
    },
  );
}

testReaching("Adam updates tensors of any size, type and alignment, and more than one launch holds", ["adam"], () => {
  const sizes = [0, 7, 8, 2047, 2048, 2049, 4104, ...Array(330).fill(0), 3];
  for (const [dtype, tolerance] of [
    ["float32", {}],
    ["bfloat16", ROUNDED],
  ]) {
    const step = ({ device }) => {
      const draw = (size) => randn([size]).to(dtype).to(device);
      const parameters = [...sizes.map(draw), draw(21).slice(0, 1).detach()];
      for (const x of parameters) x.requiresGrad = true;
      const adam = new AdamW(parameters, { lr: 0.25, weightDecay: 0.5 });
      for (const _step of [1, 2]) {
        for (const x of parameters) x.grad = draw(x.size);
        adam.step();
      }
      return parameters.filter((x) => x.size > 0);
    };
    same(step, tolerance);
  }
});

testReaching("rotary positions", ["rotary"], () => same((on) => randn([5, 3, 10], on).rotary([4, 0, 1, 9, 2])));

testReaching("running sums of several stretches", ["scan<float>", "scan<long>"], () =>
  same((on) => [rand([2, 1100], on).cumsum(1), rand([70, 3], on).lt(0.5).cumsum(0)]),
);

const GATHERS = ["int", "short", "char"].map((type) => `gather<unsigned ${type}>`);
testReaching("integers, random numbers and single elements", ["map<long>", "reduce<long>", "random", ...GATHERS], () =>
  same((on) => {
    const x = rand([3, 5], on).mul(4).to("int32");
    const picked = ["int32", "bfloat16", "bool"].map((dtype) => x.to(dtype).gather(1, x));
    return [x.add(1).sum(), ...picked];
  }, EXACT),
);

if (traced) {
  test("those cases reach every kernel but attention's", () => {
    const defined = definedFamilies((name) => !/(?<!decode_)attention/.test(name));
    const own = [...kernelNames().values()].filter((name) => defined.has(familyOf(name)));
    assert.ok(own.length >= reached.size);
    assert.equal(
      own.filter((name) => !reached.has(name)),
      [],
    );
  });
}

test.run();
