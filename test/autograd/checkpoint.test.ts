import { test } from "uvu";
import * as assert from "uvu/assert";
import { DataParallel } from "../../src/distributed/index.js";
import {
  autocast,
  capture,
  checkpoint,
  getRngState,
  grad,
  gradcheck,
  manualSeed,
  memory,
  noGrad,
  profile,
  randn,
  resetPeakMemory,
  scope,
  tensor,
} from "../../src/index.js";
import { TransformerModel } from "../../src/models/index.js";
import { Sequential, TransformerDecoderLayer, TransformerEncoderLayer } from "../../src/nn/index.js";
import { assertThrows, flat, leaf, leakedBy } from "../helpers.js";

const SIZES = { dModel: 8, heads: 2, dFF: 16, dropout: 0.2, attentionDropout: 0.2, activationDropout: 0.2 };
const direct = (fn, ...args) => fn(...args);
const stackOf = (count, sizes = SIZES) => Array.from({ length: count }, () => new TransformerEncoderLayer(sizes));
const through = (wrap, layers, x) =>
  scope(() =>
    layers
      .reduce((h, layer) => wrap((v) => layer.forward(v), h), x)
      .pow(3)
      .mean(),
  );

/** `step(wrap)` must give the same with `checkpoint` as without, and leave the generator in the same place. */
function assertSame(step) {
  const [plain, saving] = [direct, checkpoint].map((wrap) => {
    manualSeed(3);
    return [scope(() => step(wrap).map(flat)), getRngState()];
  });
  assert.equal(saving, plain);
}

test("the gradients are the same to the bit with dropout on, when only closed-over parameters want them", () => {
  const [layers, x] = [stackOf(3), randn([2, 5, 8])];
  const parameters = layers.flatMap((layer) => layer.parameters());
  for (const dtype of ["float32", "bfloat16"])
    assertSame((wrap) =>
      grad(
        autocast(dtype, () => through(wrap, layers, x)),
        parameters,
      ),
    );
});

test("gradients reach a closed-over result whose scope has ended, and come back from several outputs", () => {
  const [layer, x, source] = [
    new TransformerDecoderLayer(SIZES),
    randn([2, 3, 8]),
    randn([2, 4, 8], { requiresGrad: true }),
  ];
  assertSame((wrap) => {
    const loss = scope(() => {
      const encoded = source.add(1);
      const { y, parts } = wrap(
        (h) => ({ y: layer.forward(h, encoded), parts: encoded.sin().exp().tanh().split(1) }),
        x,
      );
      return y.pow(3).sum().add(parts[1].sum());
    });
    return grad(loss, [source, ...layer.parameters()]);
  });
});

test("a whole model trains the same with each of its layers wrapped, on packed sentences", () => {
  const ids = (...values) => tensor(values, { dtype: "int32" });
  const batch = {
    source: ids(3, 4, 5, 6, 2),
    sourceOffsets: [0, 2, 5],
    target: ids(1, 7, 8, 1),
    targetOffsets: [0, 3, 4],
    labels: ids(7, 8, 2, 2),
  };
  assertSame((wrap) => {
    const model = new TransformerModel({ ...SIZES, vocab: 9, encoderLayers: 2, decoderLayers: 2 });
    for (const [, layer] of model.namedModules()) {
      if (!(layer instanceof TransformerEncoderLayer || layer instanceof TransformerDecoderLayer)) continue;
      const { forward } = layer;
      layer.forward = (...args) => wrap(forward, ...args);
    }
    return grad(model.loss(batch), model.parameters());
  });
});

test("it nests, has second derivatives, and allows a second pass", () => {
  const inner = (x) => checkpoint((v) => v.sin().dropout(0.3).exp().cos(), x);
  const outer = (x) => checkpoint((v) => inner(v.tanh()).mul(inner(v)).sin(), x);
  const x = leaf([0.3, -1, 2]);
  assert.ok(gradcheck(outer, [x], { order: 2, atol: 1e-8, rtol: 1e-6 }));
  const y = outer(x).sum();
  assert.equal(flat(grad(y, [x], { retainGraph: true })[0]), flat(grad(y, [x])[0]));
});

test("twelve layers take under a third of the memory, for under 1.4 times the arithmetic", () => {
  const [layers, x] = [stackOf(12, { ...SIZES, dModel: 16, dFF: 64 }), randn([1, 256, 16])];
  const measure = (wrap) => {
    const step = () => scope(() => through(wrap, layers, x).backward());
    const { ops } = profile(step);
    resetPeakMemory();
    const before = memory().liveBytes;
    step();
    return [memory().peakBytes - before, ops.reduce((sum, op) => sum + op.gflopPerSecond * op.milliseconds, 0)];
  };
  const [[bytes, work], [savingBytes, savingWork]] = [direct, checkpoint].map(measure);
  assert.ok(savingBytes <= bytes / 3, `${savingBytes} bytes against ${bytes}`);
  assert.ok(savingWork > work && savingWork <= 1.4 * work, `${savingWork} against ${work}`);
});

test("each replay of a captured step drops the same elements forward and backward", () => {
  const [layers, x] = [stackOf(2), randn([2, 5, 8])];
  const parameters = layers.flatMap((layer) => layer.parameters());
  const penalty = () => parameters[0].mul(tensor(0.5)).exp().sin().mean();
  assertSame((wrap) => {
    let runs = 0;
    const step = (input) => ++runs && grad(through(wrap, layers, input).add(wrap(penalty)), parameters);
    using captured = capture(step);
    const results = [0, 1, 2].flatMap(() => (wrap === direct ? step : captured)(x).map((each) => each.clone()));
    assert.is(runs, wrap === direct ? 3 : 1);
    return results;
  });
});

test("DataParallel gets the same gradients", () => {
  const layers = stackOf(2);
  const [model, batches] = [new Sequential(...layers), [randn([2, 5, 8]), randn([1, 5, 8])]];
  const parallel = new DataParallel(model, { bucketBytes: 256 });
  assertSame((wrap) => {
    parallel.backward(batches, (x) => ({ loss: through(wrap, layers, x), tokens: x.shape[0] }));
    return model.parameters().map((x) => x.grad);
  });
});

test("no memory stays live, whether or not backward runs", () => {
  const [layers, x] = [stackOf(2), randn([2, 5, 8], { requiresGrad: true })];
  for (const finish of [() => {}, (y) => grad(y, [x]), (y) => grad(y, [x], { createGraph: true })]) {
    assert.is(
      leakedBy(() => scope(() => void finish(through(checkpoint, layers, x)))),
      0,
    );
  }
});

test("a function that would not compute the same again is an error", () => {
  const [[layer], x, shift] = [stackOf(1), randn([2, 5, 8]), randn([8])];
  const loss = () => checkpoint((h) => layer.forward(h.add(shift)), x).sum();
  const shifted = loss();
  noGrad(() => shift.assign(0));
  assertThrows(
    () => shifted.backward(),
    /^checkpoint: a tensor of shape \[8\] that the function read has since been changed/,
  );
  let h = x;
  h = checkpoint(() => layer.forward(h));
  assertThrows(
    () => h.sum().backward(),
    /^checkpoint: in backward the function read a tensor .* pass that as an argument/,
  );
  const trained = loss();
  layer.eval();
  assertThrows(() => trained.backward(), /^checkpoint: the function ran other ops in backward/);
});

test.run();
