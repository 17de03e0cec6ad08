import { test } from "uvu";
import * as assert from "uvu/assert";
import { manualSeed, noGrad, randn, scope, tensor } from "../../src/index.js";
import { Linear } from "../../src/nn/index.js";
import { Adam, AdamW, Muon, SGD } from "../../src/optim/index.js";
import { assertNear, F64, leaked, values } from "../nn/helpers.js";

const leaf = (data, options = F64) => tensor(data, { ...options, requiresGrad: true });

/** One step down the slope of Σ x³ / 3, whose gradient is x². */
function descend(optimizer, ...leaves) {
  scope(() => {
    optimizer.zeroGrad();
    for (const x of leaves) x.pow(3).sum().div(3).backward();
    optimizer.step();
  });
}

const sgd =
  ({ lr, momentum = 0, weightDecay = 0 }) =>
  (x, state) => {
    state.velocity = momentum * (state.velocity ?? 0) + x * x + weightDecay * x;
    return x - lr * state.velocity;
  };

const adam =
  ({ lr = 1e-3, betas: [b1, b2] = [0.9, 0.999], eps = 1e-8, l2 = 0, decay = 0 }) =>
  (x, state, t) => {
    const g = x * x + l2 * x;
    state.m = b1 * (state.m ?? 0) + (1 - b1) * g;
    state.v = b2 * (state.v ?? 0) + (1 - b2) * g * g;
    return x - lr * decay * x - (lr * state.m) / (1 - b1 ** t) / (Math.sqrt(state.v / (1 - b2 ** t)) + eps);
  };

const TUNED = { lr: 0.05, betas: [0.8, 0.9], eps: 1e-3 };
const CASES = [
  [SGD, { lr: 0.05 }, sgd({ lr: 0.05 })],
  [SGD, { lr: 0.05, momentum: 0.7, weightDecay: 0.1 }, sgd({ lr: 0.05, momentum: 0.7, weightDecay: 0.1 })],
  [Adam, {}, adam({})],
  [Adam, { ...TUNED, weightDecay: 0.3 }, adam({ ...TUNED, l2: 0.3 })],
  [AdamW, {}, adam({ decay: 0.01 })],
  [AdamW, { ...TUNED, weightDecay: 0.3 }, adam({ ...TUNED, decay: 0.3 })],
];

for (const [Kind, options, formula] of CASES) {
  const name = `${Kind.name} ${JSON.stringify(options)}`;

  test(`${name} follows its formula`, () => {
    let expected = Array.from({ length: 37 }, (_, i) => Math.sin(i));
    const [x, states] = [leaf(expected), expected.map(() => ({}))];
    const optimizer = new Kind([x], options);
    for (let t = 1; t <= 5; t++) {
      descend(optimizer, x);
      expected = expected.map((value, i) => formula(value, states[i], t));
      assertNear(x, expected);
    }
  });

  test(`${name} continues from its state to the same bits, and a step leaks nothing`, () => {
    const scheduled = { ...options, lr: (step) => 0.1 / step };
    const x = leaf([0.5, -0.3, 0.9], {});
    const first = new Kind([x], scheduled);
    for (let step = 0; step < 3; step++) descend(first, x);
    const y = leaf(values(x), {});
    const second = new Kind([y], scheduled);
    scope(() => second.loadStateDict(first.stateDict()));
    for (let step = 0; step < 3; step++) {
      assert.is(
        leaked(() => descend(first, x)),
        0,
      );
      descend(second, y);
    }
    assert.equal(values(y), values(x));
  });
}

test("Adam's first step from 1 with a rate of 0.1 gives 0.9", () => {
  const x = leaf(1, {});
  descend(new Adam([x], { lr: 0.1 }), x);
  assertNear(x, 0.9, 1e-7);
});

test("groups have their own rate and decay, and a schedule counts from 1", () => {
  const [a, b, c] = [leaf(1), leaf(1), leaf(1)];
  const groups = [{ params: [a] }, { params: [b], lr: (step) => step / 4 }, { params: [c], weightDecay: 0 }];
  descend(new SGD(groups, { lr: 0.1, weightDecay: 1 }), a, b, c);
  assertNear([a, b, c].map(values), [0.8, 0.5, 0.9]);
});

test("the rate can be changed between steps", () => {
  const x = leaf(1);
  const optimizer = new SGD([x], { lr: 0.5 });
  descend(optimizer, x);
  optimizer.lr = 1;
  descend(optimizer, x);
  assertNear(x, 0.25);
});

test("a group's rate and decay can be read and set, and follow the optimiser's until they are", () => {
  const [a, b, c] = [leaf(1), leaf(1), leaf(1)];
  const optimizer = new SGD([a, { params: b, lr: (step) => step / 8 }, c, a], { lr: 0.5 });
  const [loose, own] = optimizer.groups;
  assert.ok(loose.params.length === 2 && loose.params[1] === c && own.params[0] === b);
  optimizer.lr = 0.25;
  assert.equal([loose.lr, loose.rate, own.rate], [0.25, 0.25, 0.125]);
  loose.lr *= 2;
  own.weightDecay = 1;
  descend(optimizer, a, b, c);
  assertNear([a, b, c].map(values), [0.5, 0.75, 0.5]);
  assert.equal([optimizer.lr, own.rate], [0.25, 0.25]);
  assert.throws(() => Object.assign(own, { learningRate: 1 }), TypeError);
});

/** One matrix's step, as Jordan et al. write it. */
function muonStep(x, velocity, lr) {
  const gradient = x.mul(x);
  velocity.assign(velocity.mul(0.9).add(gradient));
  let update = velocity.mul(0.9).add(gradient).reshape([x.shape[0], -1]);
  update = update.div(update.mul(update).sum().sqrt().add(1e-7));
  for (let i = 0; i < 5; i++) {
    const gram = update.matmul(update.transpose());
    update = update.mul(3.4445).add(gram.mul(-4.775).add(gram.matmul(gram).mul(2.0315)).matmul(update));
  }
  return x.assign(
    x.mul(1 - lr * 0.1).sub(update.mul(lr * 0.2 * Math.sqrt(Math.max(...update.shape))).reshape(x.shape)),
  );
}

for (const [dtype, precision, tolerance] of [
  ["float64", undefined, 1e-10],
  ["float32", "bfloat16", 0.01],
]) {
  test(`Muon in ${precision ?? dtype} follows its formula for wide and tall matrices, each at its group's rate`, () => {
    manualSeed(1);
    const xs = [
      [3, 20],
      [20, 3],
      [3, 20],
      [4, 2, 9],
    ].map((shape) => randn(shape, { dtype, requiresGrad: true }));
    const [copies, velocities] = [1, 0].map((factor) => xs.map((x) => x.detach().mul(factor)));
    const optimizer = new Muon([{ params: xs[0], lr: 0.02 }, ...xs.slice(1)], { lr: 0.05, momentum: 0.9, precision });
    for (let step = 0; step < 3; step++) {
      descend(optimizer, ...xs);
      for (const [i, x] of xs.entries())
        assertNear(x, values(muonStep(copies[i], velocities[i], i ? 0.05 : 0.02)), tolerance);
    }
  });
}

test("Muon continues from its state to the same bits, leaks nothing, and refuses a vector", () => {
  const [x, y] = [0, 1].map(() => randn([3, 4], { requiresGrad: true }));
  const [first, second] = [x, y].map((each) => new Muon([each], { lr: 0.1 }));
  descend(first, x);
  noGrad(() => y.assign(x));
  scope(() => second.loadStateDict(first.stateDict()));
  assert.is(
    leaked(() => descend(first, x)),
    0,
  );
  descend(second, y);
  assert.equal(values(y), values(x));
  assert.throws(() => new Muon(new Linear(2, 2).parameters()), /Muon: \[2\] is no matrix/);
});

test("a parameter with no gradient is left alone, and its bias correction waits for it", () => {
  const [a, b] = [leaf(1), leaf(1)];
  const optimizer = new AdamW([a, b], { lr: 0.1, eps: 0 });
  descend(optimizer, a);
  assert.is(b.item(), 1);
  descend(optimizer, b);
  assertNear([a, b].map(values), [0.899, 0.899]);
});

test("a strided leaf is updated in place", () => {
  const base = tensor([1, 2, 3, 4], { ...F64, shape: [2, 2] });
  const x = base.transpose(0, 1);
  x.requiresGrad = true;
  descend(new Adam([x], { lr: 0.5, eps: 0 }), x);
  assertNear(base, [0.5, 1.5, 2.5, 3.5]);
});

test("the moments follow a model to another type", () => {
  manualSeed(1);
  const layer = new Linear(2, 2);
  const optimizer = new Adam(layer.parameters());
  descend(optimizer, layer.weight);
  const mean = values(optimizer.stateDict().get("0.mean"));
  const weights = values(layer.to("float64").weight);
  descend(optimizer, layer.weight);
  assertNear(
    optimizer.stateDict().get("0.mean"),
    mean.map((m, i) => 0.9 * m + 0.1 * weights[i] ** 2),
  );
});

test("backward refuses a graph whose weights a step has since changed", () => {
  for (const Kind of [SGD, Adam]) {
    const x = leaf([1, 2]);
    const stale = x.mul(x).sum();
    descend(new Kind([x]), x);
    assert.throws(() => stale.backward(), /changed in place/);
  }
});

test("another optimiser's state is refused", () => {
  const optimizer = new Adam([leaf([1, 2])]);
  assert.throws(() => optimizer.loadStateDict(new SGD([leaf([1, 2])]).stateDict()), /lacks 0.mean/);
  assert.throws(() => optimizer.loadStateDict(new Adam([leaf([1])]).stateDict()), /0.mean is \[1\] in the state/);
  assert.throws(() => optimizer.loadStateDict(new Adam([leaf([1, 2]), leaf(1)]).stateDict()), /unknown entry, 1.steps/);
});

test("bad parameters and settings are refused", () => {
  const x = randn([2], { requiresGrad: true });
  assert.throws(() => new Adam([]), /no parameters/);
  assert.throws(() => new Adam(new Linear(1, 1)), /a list such as model.parameters\(\)/);
  assert.throws(() => new Adam([x.mul(2)]), /only a leaf/);
  assert.throws(() => new Adam([x], { lr: -1 }), /Adam: lr/);
  assert.throws(() => new AdamW([x], { betas: [0.9, 1] }), /AdamW: betas\[1\]/);
  assert.throws(() => new SGD([{ params: [x], lr: 1 }, { params: [x] }]), /two different groups/);
  assert.throws(() => new SGD([x], { lr: () => NaN }).step(), /lr must be .* got NaN/);
});

test("a rate given in place of the options is refused, not ignored", () => {
  for (const Kind of [SGD, Adam, AdamW]) assert.throws(() => new Kind([leaf(1)], 0.1), /options such as \{ lr/);
});

test.run();
