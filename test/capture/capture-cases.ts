// What `capture` must do on any device. Each case compares a captured function with the same one called plainly.
import * as assert from "uvu/assert";
import * as heed from "../../src/index.js";
import { KeyValueCache, Linear, TransformerEncoder } from "../../src/nn/index.js";
import { Adam, AdamW, clipGradNorm, Muon, SGD } from "../../src/optim/index.js";
import { assertClose, assertThrows, flat, leakedBy } from "../helpers.js";

const { autocast, capture, full, keep, manualSeed, noGrad, ones, randn, scope, tensor } = heed;

export function captureCases(test, device) {
  // A GPU adds some gradients up in an order of its own.
  const tolerance = device === "cpu" ? { atol: 0, rtol: 0 } : { atol: 1e-5, rtol: 1e-3 };
  const random = (...shape) => randn(shape, { device });

  /** `scenario(wrap)` returns numbers, and must give the same ones if `wrap` captures. Returns how often JavaScript ran. */
  function sameCaptured(scenario) {
    let calls = 0;
    const counted = (fn) => capture((...args) => ++calls && fn(...args));
    const [expected, found] = [(fn) => fn, counted].map((wrap) => {
      manualSeed(3);
      return scope(() => [...scenario(wrap), heed.getRngState().calls].flat(Infinity));
    });
    assertClose(found, expected, tolerance);
    return calls;
  }

  const OPTIMIZERS = {
    Adam: (params, lr) => new Adam(params, { lr, weightDecay: 0.1 }),
    AdamW: (params, lr) => new AdamW(params, { lr }),
    Muon: (params, lr) =>
      new Muon(
        params.filter((x) => x.shape.length > 1),
        { lr },
      ),
    SGD: (params, lr) => new SGD(params, { lr, momentum: 0.9 }),
  };
  for (const [name, make] of Object.entries(OPTIMIZERS)) {
    for (const dtype of ["float32", "bfloat16"]) {
      test(`a ${dtype} training step with ${name} has fresh dropout and the current rate, and is recorded once a shape`, () => {
        const calls = sameCaptured((wrap) => {
          const model = new TransformerEncoder({ layers: 1, dModel: 8, heads: 2, dFF: 8, attentionDropout: 0.1 }).to(
            device,
          );
          const optimizer = make(model.parameters(), (step) => 0.1 / step);
          const step = wrap(({ x }) => {
            optimizer.zeroGrad();
            for (const x of model.parameters()) x.grad = null;
            const loss = autocast(dtype, () => model.forward(x).sin().mean());
            loss.backward();
            clipGradNorm(model.parameters(), 0.5);
            optimizer.step();
            return { loss };
          });
          const losses = [3, 3, 5, 3, 5, 3].map((length, i) => {
            if (i === 3) optimizer.lr = 0.3;
            if (i === 3) optimizer.groups[0].weightDecay = 0.2;
            if (i === 4) manualSeed(2 ** 40);
            if (i === 5) noGrad(() => model.parameters()[0].assign(0.25));
            return step({ x: random(2, length, 8) }).loss.item();
          });
          const after = autocast(dtype, () => model.forward(random(1, 2, 8)));
          return [losses, optimizer.steps, flat(after), model.parameters().map((x) => [flat(x), flat(x.grad)])];
        });
        assert.is(calls, 2);
      });
    }
  }

  test("gradients add up across calls, and start again after zeroGrad outside", () => {
    const calls = sameCaptured((wrap) => {
      const layer = new Linear(3, 2).to(device);
      const sgd = new SGD(layer.parameters(), { lr: 0.1 });
      const accumulate = wrap((x) => layer.forward(x).tanh().sum().backward());
      return [3, 1, 2, 3].map((count) => {
        sgd.zeroGrad();
        for (let i = 0; i < count; i++) accumulate(random(4, 3));
        sgd.step();
        return flat(layer.weight.grad);
      });
    });
    assert.is(calls, 2);
  });

  test("constants made inside start afresh each time, and a result can be fed back", () => {
    const calls = sameCaptured((wrap) => {
      const step = wrap((a, b) => {
        const sum = tensor([1, 2], { device });
        return [b, sum.assign(sum.add(a)).mul(heed.arange(2, { device, dtype: "float32" }).add(b))];
      });
      let pair = [random(2), random(2)];
      return [0, 1, 2, 3].map(() => {
        pair = step(pair[1], pair[0]);
        return pair.map(flat);
      });
    });
    assert.is(calls, 1);
  });

  test("numbers, modes and moved or frozen parameters get recordings of their own", () => {
    sameCaptured((wrap) => {
      const layer = new Linear(2, 2).to(device);
      const sgd = new SGD(layer.parameters(), { lr: 0.1 });
      const step = wrap((x, factor) => {
        sgd.zeroGrad();
        const y = layer.forward(x.to(layer.weight.dtype)).mul(factor).sum();
        y.backward();
        sgd.step();
        return y;
      });
      const run = (factor) => [0, 1].map(() => step(random(3, 2), factor).item());
      const results = [run(1), run(2), autocast("bfloat16", () => run(2))];
      layer.bias.requiresGrad = false;
      results.push(run(2));
      layer.to("bfloat16");
      return [results, run(2), flat(layer.bias)];
    });
  });

  test("a gradient outlives the replay of a recording that has nothing to do with it", () => {
    sameCaptured((wrap) => {
      const weights = [0, 1].map(() => Object.assign(random(4), { requiresGrad: true }));
      const step = wrap((x, i) => weights[i].mul(x).sin().exp().sum().backward() ?? 0);
      return [0, 1, 0, 1].map((first) => {
        for (const weight of weights) weight.grad = null;
        for (const i of [first, 1 - first]) step(random(4), i);
        return weights.map((weight) => flat(weight.grad));
      });
    });
  });

  test("arguments that print alike but differ are told apart", () => {
    const [a, b] = [{}, {}];
    const bytes = (value) => new DataView(Uint8Array.of(value).buffer);
    const bare = Object.create(null);
    const pairs = [
      [(zero) => 1 / zero, () => 0, () => -0],
      [(view) => view.getUint8(0), () => bytes(1), () => bytes(2)],
      [(map) => map.get(a) ?? 2, () => new Map([[a, 1]]), () => new Map([[b, 1]])],
      [({ x }) => x, () => Object.assign(bare, { x: random(2) }), () => Object.assign(bare, { x: random(2) })],
    ];
    sameCaptured((wrap) =>
      pairs.map(([read, ...makers]) => {
        const step = wrap((x, given) => x.add(read(given)));
        return makers.map((make) => flat(step(random(2), make())));
      }),
    );
  });

  test("a result keeps its own value after the next call, and so does a gradient, unless it is freed", () => {
    const weight = ones([1], { device, requiresGrad: true });
    const input = (value) => full([1], value, { device });
    using slope = capture((x) => {
      weight.grad = null;
      weight.mul(x).backward();
      return { twice: x.mul(2) };
    });
    const calls = [1, 2, 3, 4].map((value) => {
      const { twice } = slope(input(value));
      const { grad } = weight;
      if (value < 3) weight.grad = null;
      return [twice, grad];
    });
    const read = (x) => (x.disposed ? "freed" : x.item());
    assert.equal(
      calls.map((pair) => pair.map(read)),
      [
        [2, 1],
        [4, 2],
        [6, "freed"],
        [8, 4],
      ],
    );
  });

  test("a tensor that the function stores is never overwritten", () => {
    sameCaptured((wrap) => {
      const stored = [];
      const step = wrap((x) => stored.push(keep(x.exp())) && x.sin().cos());
      const results = [0, 1, 2].map(() => flat(step(random(5))));
      return [results, stored.map(flat)];
    });
  });

  test("one captured function can call another", () => {
    const calls = sameCaptured((wrap) => {
      const inner = wrap((x) => x.dropout(0.5));
      const outer = wrap((x) => inner(x).add(inner(x.neg())));
      return [0, 1, 2].map(() => flat(outer(random(9))));
    });
    assert.is(calls, 3);
  });

  test("a cache goes on growing and being reordered under replay", () => {
    const calls = sameCaptured((wrap) => {
      const model = new TransformerEncoder({ layers: 2, dModel: 4, heads: 2, dFF: 4 }).to(device).eval();
      using cache = new KeyValueCache();
      const step = wrap((x) => model.forward(x, { causal: true, cache }));
      const results = Array.from({ length: 35 }, (_, i) => {
        const y = flat(noGrad(() => step(random(3, 1, 4))));
        cache.reorder([i % 3, 0, 2]);
        return y;
      });
      return [results, cache.length];
    });
    assert.is(calls, 2);
  });

  test("backward notices that a replay has changed what it saved", () => {
    const weight = randn([2], { device, requiresGrad: true });
    const double = capture(() => noGrad(() => void weight.assign(weight.mul(2))));
    double();
    const y = weight.mul(weight).sum();
    double();
    assertThrows(() => y.backward(), /changed in place/);
  });

  test("what a replay could not do is refused, and the function can be called again", () => {
    const x = random(2);
    for (const [misuse, what] of [
      [(y) => y.sum().item(), "read a tensor's values"],
      [(y) => `${y}`, "read a tensor's values"],
      [() => manualSeed(1), "call manualSeed"],
    ]) {
      let once = misuse;
      const step = capture((y) => [once(y.exp()), y.neg()][1]);
      assertThrows(() => step(x), new RegExp(`^capture: a replay runs no JavaScript, so the function cannot ${what}`));
      once = () => {};
      assert.equal([step(x), step(x)].map(flat), [x.neg(), x.neg()].map(flat));
    }
    assertThrows(() => capture(1), /^capture: expected a function/);
    assertThrows(() => capture(async () => {})(), /^capture: the function must not be async/);
    assertThrows(() => capture(heed.exp)(randn([1], { requiresGrad: true })), /no gradient can reach an argument/);
  });

  test("a bad index in a replay is reported", () => {
    const table = random(3, 2);
    const look = capture((ids) => table.embedding(ids));
    const run = (id) => look(tensor([id], { dtype: "int32", device })).data();
    run(2);
    assertThrows(() => run(3), /index 3 is out of range for a size of 3/);
  });

  test("scopes leave recordings alone, their number is bounded, and dispose frees them", () => {
    const step = capture((x, shift) => x.add(shift).exp());
    const run = (from, to) => {
      for (let shift = from; shift < to; shift++)
        scope(() => void [step(random(256), shift), step(random(256), shift)]);
    };
    const held = (calls) => {
      const bytes = leakedBy(() => run(0, calls));
      step.dispose();
      return bytes;
    };
    assert.is(held(100), held(70));
    assert.is(
      leakedBy(() => [run(0, 3), step.dispose()]),
      0,
    );
  });
}
