// The addon is the last check before raw memory: whatever it is given, it must throw and never crash.
import { test } from "uvu";
import * as assert from "uvu/assert";
import * as heed from "../../src/index.js";
import { addon } from "../../src/native/addon.js";
import { launch } from "../../src/native/launch.js";
import { AddNorm, KeyValueCache, MultiHeadAttention } from "../../src/nn/index.js";
import { PackedMatrix } from "../../src/ops/packed-matrix.js";
import { Adam } from "../../src/optim/index.js";
import { assertThrows, ints } from "../helpers.js";

const { randn, zeros } = heed;
const JUNK = [
  undefined,
  null,
  "1",
  -1,
  0.5,
  NaN,
  Infinity,
  2 ** 64,
  1n,
  [],
  () => {},
  Symbol("junk"),
  new Int16Array(2),
];

test("each argument of each function refuses junk", () => {
  const { handle } = zeros([4]).store;
  const command = new Float64Array(4);
  const calls = [
    [addon.setThreads, 1],
    [(bytes) => addon.allocate({}, bytes, -1), 4],
    [addon.release, handle],
    [addon.upload, handle, 0, new Float32Array(4)],
    [addon.download, handle, 0, new Float32Array(4)],
    [addon.launch, command.buffer, 4],
    [addon.compile, handle, command.subarray(0, 0)],
    [addon.replay, handle],
  ];
  for (const [fn, ...args] of calls) {
    for (const at of args.keys()) for (const junk of JUNK) assert.throws(() => fn(...args.with(at, junk)));
  }
  assertThrows(() => addon.allocate(1, 4, -1), /expected an owner/);
});

test("a released handle stays dead after its slot is used again", () => {
  const x = zeros([400]);
  const { handle } = x.store;
  x.dispose();
  using _next = zeros([400]);
  assertThrows(() => addon.release(handle), /no such buffer/);
  assertThrows(() => addon.upload(handle, 0, new Uint8Array(1)), /no such buffer/);
});

test("transfers and views may not pass the end of their buffer", () => {
  const x = zeros([4]);
  assertThrows(() => addon.upload(x.store.handle, 1, new Float32Array(4)), /overruns/);
  assertThrows(() => addon.download(x.store.handle, 0, new Float64Array(4)), /overruns/);
  const { store, dtype, offset, dims, strides } = x;
  const fill = (change) => () => launch("map", 0, { store, dtype, offset, dims, strides, ...change }, 0, 0, 0, 1, 0, 0);
  fill({})();
  assert.is(x.sum().item(), 4);
  for (const change of [{ offset: 1 }, { dims: [5] }, { strides: [2] }, { dtype: "float64" }])
    assertThrows(fill(change), /overruns/);
  for (const change of [{ offset: -1 }, { strides: [-1] }]) assertThrows(fill(change), /out of range/);
});

test("a recording is checked as a launch is, and does not run once a buffer of its has gone", () => {
  const [x, carrier] = [zeros([400]), zeros([0]).store];
  const fill = [0, 0, x.store.handle, 0, 0, 1, 4, 1, 0, 0, 0, 7, 0, 0];
  const compile = (...numbers) => addon.compile(carrier.handle, Float64Array.from(numbers));
  assertThrows(() => addon.replay(carrier.handle), /no such recording/);
  assertThrows(() => compile(fill.length + 1, ...fill), /out of range/);
  assertThrows(() => compile(fill.length, ...fill.with(6, 401)), /overruns/);
  compile(fill.length, ...fill);
  addon.replay(carrier.handle);
  assert.is(x.sum().item(), 28);
  x.dispose();
  assertThrows(() => addon.replay(carrier.handle), /no such buffer/);
});

/** The commands of a small computation that uses every kernel, with all of their buffers kept alive. */
function recordCommands() {
  const { allocate, launch: run, release } = addon;
  const [owners, commands] = [[], new Map()];
  addon.allocate = (owner, ...rest) => allocate(owners[owners.push(owner) - 1], ...rest);
  addon.release = () => {};
  addon.launch = (bytes, length) => {
    const command = new Float64Array(bytes).slice(0, length);
    commands.set(`${command[0]} ${length}`, command);
    run(bytes, length);
  };
  const weight = randn([5, 4], { requiresGrad: true });
  const x = weight
    .embedding(ints([0, 2, 4]))
    .layerNorm()
    .dropout(0.1)
    .softmax();
  const [tokens, heads] = [x.reshape([3, 2, 2]), x.reshape([1, 2, 3, 2])];
  const padded = heads.attention(heads, heads, { mask: x.slice(1, 1), keyLengths: [2], dropout: 0.1 });
  const packed = tokens.packedAttention(tokens, tokens, { queryOffsets: [0, 1, 3], causal: true });
  const logits = padded
    .reshape([3, 4])
    .add(packed.reshape([3, 4]))
    .linear(weight, zeros([5]));
  logits.crossEntropy(logits.argmax(1)).backward();
  new Adam([weight], { lr: 0.1 }).step();
  const [layer, cache] = [new MultiHeadAttention({ dModel: 4, heads: 2 }), new KeyValueCache()];
  const token = x.reshape([3, 1, 4]);
  heed.noGrad(() => layer.forward(token, token, { cache }));
  new AddNorm({ dModel: 4 }).forward(x.detach(), heed.tanh).sum().backward();
  for (const format of ["bfloat16", "int8"]) {
    const matrix = new PackedMatrix(weight.detach(), format);
    matrix.linear(matrix.rows(ints([0, 4])), zeros([5]), { outputs: [1, 4] });
  }
  x.detach()
    .linearCrossEntropy(weight, ints([0, 4, -100]))
    .backward();
  heed.rotary(tokens, [0, 1, 2]);
  launch("scan", zeros([1, 3, 1]), zeros([1, 3, 1]), false);
  heed.capture(() => heed.rand([3]))();
  launch("collective", 0, zeros([3]), 0);
  Object.assign(addon, { allocate, launch: run, release });
  return { owners, commands: [...commands.values()] };
}

test("every kernel refuses a command that is cut short or too long, and survives any one number being changed", () => {
  heed.manualSeed(1);
  const { owners, commands } = recordCommands();
  assert.is(new Set(commands.map(([kernel]) => kernel)).size, addon.kernels.length);
  const bystander = heed.ones([64]);
  for (const command of commands) {
    assertThrows(() => addon.launch(command.buffer, command.length - 1), /too few arguments/);
    assert.throws(() => addon.launch(Float64Array.of(...command, 0).buffer, command.length + 1));
    for (const [at, old] of command.entries()) {
      for (const value of [0, 1, old - 1, old + 1, -1, NaN, 2 ** 31 - 1, 2 ** 53]) {
        if (value === bystander.store.handle) continue;
        try {
          addon.launch(command.with(at, value).buffer, command.length);
        } catch (error) {
          assert.match(error.message, /^heed addon: /);
        }
      }
    }
  }
  assert.is(bystander.sum().item(), 64);
  for (const { handle } of owners) addon.release(handle);
});

test.run();
