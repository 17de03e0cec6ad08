// Replacing, watching and printing the modules inside a model.
import { inspect } from "node:util";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { beamSearch } from "../../src/generate/index.js";
import { capture, manualSeed, noGrad, ones, randn, scope, tensor, zeros } from "../../src/index.js";
import { TransformerModel } from "../../src/models/index.js";
import * as nn from "../../src/nn/index.js";
import { Adam } from "../../src/optim/index.js";
import { assertNear, F64, scrambled, values } from "./helpers.js";

const { init, Linear, Module } = nn;
const SIZES = { vocab: 9, dModel: 4, heads: 2, dFF: 6, encoderLayers: 1, decoderLayers: 1 };
const BATCH = {
  source: [3, 4, 2],
  sourceOffsets: [0, 3],
  target: [1, 5, 6, 7],
  targetOffsets: [0, 4],
  labels: [5, 6, 7, 2],
};

function build() {
  manualSeed(1);
  return scrambled(new TransformerModel(SIZES));
}

const stepped = (model, between = () => {}) =>
  noGrad(() => {
    const state = model.start([BATCH.source]);
    return BATCH.target.map((id, i) => {
      if (i === 3) between();
      return values(model.step(state, [id]));
    });
  });

/** It takes no options, as a user's subclass would not. */
class Doubled extends Linear {
  forward(x) {
    return super.forward(x).mul(2);
  }
}

for (const [name, layer] of build().namedModules()) {
  if (!(layer instanceof Linear)) continue;
  test(`a subclass in ${name} is called, in training and in cached decoding`, () => {
    const [model, reference] = [build(), build()];
    const { weight, bias } = model.namedModules().get(name);
    model.setModule(name, new Doubled(weight.shape[1], weight.shape[0], { weight, bias: bias ?? false }));
    const own = reference.namedModules().get(name);
    own.weight = own.weight.detach().mul(2);
    own.bias = own.bias?.detach().mul(2);
    assertNear(model.loss(BATCH), reference.loss(BATCH));
    assertNear(stepped(model), reference.forward(BATCH));
  });
}

test("a hook sees every module's every call, also once steps are being replayed", () => {
  for (const name of build().namedModules().keys()) {
    const model = build();
    let calls = 0;
    const watch = () =>
      model
        .namedModules()
        .get(name)
        .onForward(() => calls++);
    const remove = watch();
    model.forward(BATCH);
    assert.ok(calls > 0, name);
    remove();
    calls = 0;
    assertNear(stepped(model, watch), build().forward(BATCH));
    assert.is(calls > 0, !/^$|^transformer$|encoder/.test(name), name);
  }
});

test("the logits of a step keep their values after later steps", () => {
  const model = build();
  const state = noGrad(() => model.start([BATCH.source]));
  const kept = BATCH.target.map((id) => noGrad(() => scope(() => model.step(state, [id]).squeeze(0))));
  assertNear(kept.map(values), model.forward(BATCH));
});

test("a tensor that a hook returns replaces the output, and a norm of another kind is used", () => {
  const block = scrambled(new nn.AddNorm({ dModel: 4 }));
  const x = randn([3, 4], F64);
  block.norm = new nn.RMSNorm(4, { eps: 0 }).to("float64");
  block.norm.onForward((_, [input], output) => output.add(input));
  assertNear(
    block.forward(x, (h) => h),
    x.div(x.mul(x).mean(-1, { keepDims: true }).sqrt()).add(x.mul(2)),
  );
});

test("the output layer follows the embedding that it is tied to", () => {
  const [model, reference] = [build(), build()];
  model.embedding = scrambled(new nn.Embedding(9, 4));
  reference.embedding.weight.assign(model.embedding.weight.detach());
  assertNear(beamSearch(model, [[3, 2]])[0].score, beamSearch(reference, [[3, 2]])[0].score);
  assert.equal([...model.stateDict().keys()], [...reference.stateDict().keys()]);
});

test("a tensor that wants a gradient is learned wherever it is put, and so are layers in a Set", () => {
  class Bag extends Module {
    layers = new Set([new Linear(2, 2), new Linear(2, 2)]);
    forward(x) {
      this.input = x;
      return [...this.layers].reduce((h, layer) => layer.forward(h), x);
    }
  }
  const bag = new Bag();
  const [layer] = bag.layers;
  layer.weight = zeros([2, 2], { requiresGrad: true });
  bag
    .forward(ones([1, 2], { requiresGrad: true }))
    .sum()
    .backward();
  assert.equal(
    [...bag.namedParameters().keys()],
    ["layers.0.weight", "layers.0.bias", "layers.1.weight", "layers.1.bias"],
  );
  new Adam(bag.parameters()).step();
  assert.ok(values(layer.weight).every((x) => x !== 0));
  bag.zeroGrad();
  assert.ok(bag.parameters().every((x) => x.grad === null));
});

test("a captured function follows the model's mode, and its replaced children", () => {
  const model = new nn.Sequential(new nn.Dropout(0.5));
  using run = capture((x) => model.forward(x));
  const distinct = () => scope(() => [...new Set(values(run(ones([64]))))].sort());
  assert.equal(
    [distinct(), distinct()],
    [
      [0, 2],
      [0, 2],
    ],
  );
  model.eval();
  assert.equal(distinct(), [1]);
  model.train();
  assert.equal(distinct(), [0, 2]);
  model.layers[0] = new nn.Dropout(1);
  assert.equal(distinct(), [0]);
  model.layers[0].p = 0;
  assert.equal(distinct(), [1]);
});

test("a captured function that sets the mode is recorded once, and sets it each time", () => {
  const model = new nn.Dropout(1);
  let runs = 0;
  using run = capture((x) => {
    runs++;
    return model.eval().forward(x);
  });
  for (let i = 0; i < 3; i++)
    assert.equal([model.train().training, run(ones([])).item(), model.training], [true, 1, false]);
  assert.is(runs, 1);
});

test("a state may hold either name of a tied weight, or both if they agree", () => {
  const model = new nn.Sequential(new Linear(2, 2, { bias: false }), new Linear(2, 2, { bias: false }));
  model.layers[1].weight = model.layers[0].weight;
  const load = (...xs) => model.loadStateDict(new Map(xs.flatMap((x, i) => (x ? [[`layers.${i}.weight`, x]] : []))));
  load(undefined, zeros([2, 2]));
  load(ones([2, 2]), ones([2, 2]));
  assert.throws(
    () => load(zeros([2, 2]), ones([2, 2])),
    /layers.0.weight and layers.1.weight are tied here, but differ/,
  );
  assert.equal(values(model.layers[1].weight), [1, 1, 1, 1]);
});

test("a module prints as a tree, with its sizes and parameter count", () => {
  assert.equal(inspect(new nn.Sequential(new nn.GatedFeedForward({ dModel: 20, dFF: 30 }))).split("\n"), [
    "Sequential(), 1,800 parameters",
    "  layers.0: GatedFeedForward(activation silu), 1,800 parameters",
    "    inner: Linear(weight [60, 20]), 1,200 parameters",
    "    outer: Linear(weight [20, 30]), 600 parameters",
    "    dropout: Dropout(p 0)",
  ]);
});

test("the gated block is outer(silu(gate) · up)", () => {
  const [block, x] = [scrambled(new nn.GatedFeedForward({ dModel: 3, dFF: 5 })), randn([2, 3], F64)];
  const [gate, up] = block.inner.forward(x).split(5, -1);
  assertNear(block.forward(x), block.outer.forward(gate.silu().mul(up)));
});

test("the padding id's vector starts at zero and gets no gradient", () => {
  const layer = new nn.Embedding(3, 2, { paddingIndex: -1 });
  layer
    .forward(tensor([0, 2, 0], { dtype: "int32" }))
    .sum()
    .backward();
  assert.equal(
    [values(layer.weight).slice(4), values(layer.weight.grad)],
    [
      [0, 0],
      [2, 2, 0, 0, 0, 0],
    ],
  );
  assert.throws(() => new nn.Embedding(3, 2, { paddingIdx: 0 }), /unknown option "paddingIdx": expected paddingIndex/);
});

test("eps and bias reach every layer of a Transformer", () => {
  const model = new nn.Transformer({ dModel: 4, heads: 2, dFF: 4, normFirst: true, eps: 0.5, bias: false });
  assert.not([...model.stateDict().keys()].some((name) => name.endsWith("bias")));
  const norms = [...model.namedModules().values()].filter((each) => each instanceof nn.LayerNorm);
  assert.equal(
    norms.map(({ eps }) => eps),
    Array(6 * 5 + 2).fill(0.5),
  );
});

test("each rule of init gives its mean and deviation", () => {
  manualSeed(1);
  for (const [fill, options, mean, deviation] of [
    [init.uniform, { low: 1, high: 4 }, 2.5, Math.sqrt(0.75)],
    [init.normal, { mean: -1, std: 3 }, -1, 3],
    [init.xavier, undefined, 0, Math.sqrt(2 / (200 * 5 + 50 * 5))],
    [init.kaiming, { distribution: "normal" }, 0, Math.sqrt(2 / (50 * 5))],
    [init.constant, 7, 7, 0],
  ]) {
    const x = fill(nn.parameter(zeros([200, 50, 5], F64)), options).detach();
    assertNear([x.mean().item(), Math.sqrt(x.sub(mean).pow(2).mean().item())], [mean, deviation], 0.02 * deviation);
  }
});

test("a captured function follows children and functions that are added or replaced in any collection", () => {
  class Chain extends Module {
    list = [new Linear(2, 2)];
    named = { deep: new Map([["a.b", new Linear(2, 2)]]) };
    last = new nn.Sequential((x) => x.sin());
    forward(x) {
      return [...this.list, ...this.named.deep.values(), this.last].reduce((h, layer) => layer.forward(h), x);
    }
  }
  const [model, x] = [new Chain(), randn([1, 2])];
  const captured = capture(() => noGrad(() => model.forward(x)));
  for (const change of [
    () => {},
    () => model.list.push(new Linear(2, 2)),
    () => model.setModule("named.deep.a.b", new Linear(2, 2)),
    () => model.last.layers.fill((h) => h.cos()),
  ]) {
    change();
    assertNear(captured(), model.forward(x));
  }
});

test("a hook sees a module whose forward is a field", () => {
  class Twice extends Module {
    forward = (x) => x.mul(2);
  }
  const layer = new Twice();
  layer.onForward((_, __, y) => y.add(1));
  assert.is(layer.forward(ones([1])).item(), 3);
});

test.run();
