// Weights in each form that the hub has, whole and damaged. PyTorch's files are pickles, which must stay data.
import { mkdirSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { scope, tensor } from "../../src/index.js";
import { loadSafetensors, saveSafetensors } from "../../src/io/index.js";
import { unpickle } from "../../src/io/pickle.js";
import { openCheckpoint } from "../../src/pretrained/checkpoint.js";
import { assertThrows, flat, generator, leakedBy } from "../helpers.js";
import { assertRejects } from "../nn/helpers.js";
import { copyOf, fixture, jsonOf, newFolder } from "./helpers.js";

const BIN = "pytorch_model.bin";
const INDEX = "model.safetensors.index.json";

// The pieces of a pickle, as Latin-1 text.
const text = (string) => `X${String.fromCharCode(string.length)}\0\0\0${string}`;
const int = (value) => `J${Buffer.from(Int32Array.of(value).buffer).toString("latin1")}`;
const tuple = (...items) => `(${items.join("")}t`;
const pickle = (body) => `\x80\x02${body}.`;
const SIX_FLOATS = `${tuple(text("storage"), "ctorch\nFloatStorage\n", text("0"), text("cpu"), int(6), "N")}Q`;
const window = (offset, shape, strides) =>
  `ctorch._utils\n_rebuild_tensor_v2\n${tuple(SIX_FLOATS, int(offset), tuple(...shape.map(int)), tuple(...strides.map(int)), "\x89", "}")}R`;

/** Opens a file of the old layout whose state dict has `value` under "x", and whose storage holds 0 to 5. */
function openOld(value) {
  const magic = readFileSync(fixture("marian", BIN)).subarray(0, 15);
  const pickles = [int(1001), `}${text("little_endian")}\x88s`, `}${text("x")}${value}s`, `]${text("0")}a`].map(pickle);
  const data = [BigUint64Array.of(6n), Float32Array.of(0, 1, 2, 3, 4, 5)].map(({ buffer }) => Buffer.from(buffer));
  const folder = newFolder();
  writeFileSync(join(folder, BIN), Buffer.concat([magic, Buffer.from(pickles.join(""), "latin1"), ...data]));
  return openCheckpoint(folder);
}

test("shards give every tensor of their index, in its stored type", async () => {
  const checkpoint = await openCheckpoint(fixture("llama"));
  const { weight_map } = jsonOf(fixture("llama", INDEX));
  assert.equal(checkpoint.names, Object.keys(weight_map));
  for (const [name, file] of Object.entries(weight_map)) {
    const x = checkpoint.read(name);
    assert.is(x.dtype, "bfloat16");
    assert.equal(flat(x), flat((await loadSafetensors(fixture("llama", file))).get(name)));
  }
  assertThrows(() => checkpoint.read("nose"), /lack "nose"/);
});

test("both of PyTorch's layouts open, with tied weights and integers", async () => {
  const old = await openCheckpoint(fixture("marian"));
  assert.equal(flat(old.read("lm_head.weight")), flat(old.read("model.shared.weight")));
  const positions = (await openCheckpoint(fixture("bert-classifier"))).read("bert.embeddings.position_ids");
  assert.equal([positions.dtype, positions.shape, flat(positions)], ["int32", [1, 64], [...Array(64).keys()]]);
});

test("a window on a storage is read by its offset and strides, and nothing else is kept", async () => {
  assert.equal(flat((await openOld(window(2, [3], [1]))).read("x")), [2, 3, 4]);
  assert.equal((await openOld(window(6, [0, 2], [2, 1]))).read("x").shape, [0, 2]);
  const transposed = await openOld(window(1, [2, 2], [1, 3]));
  assert.equal(flat(transposed.read("x")), [1, 4, 2, 5]);
  assert.is(
    leakedBy(() => transposed.read("x").dispose()),
    0,
  );
});

test("a pickle that is not a state dict is refused, with the reason", async () => {
  for (const [value, reason] of [
    [`cos\nsystem\n${tuple(text("true"))}R`, "names os.system"],
    ["c__proto__\nconstructor\n", "names __proto__.constructor"],
    ["(ios\nsystem\n", "opcode 0x69"],
    [`${text("a")})R`, "a call is malformed"],
    ["h\x07", "recalls what it never stored"],
    [window(1, [6], [1]), '"x" lies outside its storage'],
    [window(0, [2], [-1]), "malformed tensor"],
    [window(0, Array(9).fill(1), Array(9).fill(1)), "malformed tensor"],
    [window(0, [2 ** 30, 6], [0, 1]), "more elements than it stores"],
    [`]${SIX_FLOATS}a`, '"x" is not a tensor'],
  ]) {
    await assertRejects(openOld(value), reason);
  }
  const endless = Buffer.from(pickle("N".padEnd(2_000_001, "\x85")), "latin1");
  assertThrows(() => unpickle(endless, 0, { names: new Map() }), /limit of 2000000 opcodes/);
});

test("any damage to one of PyTorch's files gives its tensors or an error that names it", async () => {
  const random = generator(Number(process.env.HEED_SEED ?? 1));
  const below = (limit) => Math.floor(random() * limit);
  const folder = newFolder();
  for (const name of ["marian", "bert-classifier"]) {
    const whole = readFileSync(fixture(name, BIN));
    let refused = 0;
    const cases = 40 * Number(process.env.HEED_CASES ?? 1);
    for (let i = 0; i < cases; i++) {
      const bytes = Buffer.from(i % 10 ? whole : whole.subarray(0, below(whole.length)));
      // The pickle is at the start, and a zip's directory at the end.
      const spot = () => (name === "marian" || i % 2 ? below(6000) : bytes.length - 1 - below(3000));
      for (let n = 1 + below(3); n > 0; n--) bytes[spot()] = i % 3 ? below(256) : whole[below(6000)];
      writeFileSync(join(folder, BIN), bytes);
      try {
        const checkpoint = await openCheckpoint(folder);
        scope(() => void checkpoint.names.map(checkpoint.read));
      } catch (error) {
        assert.match(error.message, `cannot load ${join(folder, BIN)}: `);
        assert.not(error.cause instanceof TypeError || error.cause instanceof RangeError, error.message);
        refused++;
      }
    }
    assert.ok(refused > cases / 3);
  }
});

test("a changed byte in a zip's tensor is noticed", async () => {
  const flip = (bytes) => bytes.map((byte, i) => (i === 12_000 ? byte ^ 1 : byte));
  const checkpoint = await openCheckpoint(copyOf("bert-classifier", { [BIN]: flip }));
  assertThrows(() => checkpoint.names.map(checkpoint.read), /pytorch_model.bin: it is damaged: the bytes of "bert/);
});

test("an index cannot leave its folder, nor list what a shard lacks", async () => {
  for (const file of ["../llama/model.safetensors", "/model.safetensors", "a\\..\\..\\b", "C:b"]) {
    const edit = (json) => Object.assign(json.weight_map, { x: file });
    await assertRejects(openCheckpoint(copyOf("llama", { [INDEX]: edit })), "is not a name inside the model's folder");
  }
  const extra = (json) => Object.assign(json.weight_map, { x: "model-00001-of-00003.safetensors" });
  await assertRejects(openCheckpoint(copyOf("llama", { [INDEX]: extra })), 'safetensors: it lacks "x"');
  const short = copyOf("llama");
  rmSync(join(short, "model-00002-of-00003.safetensors"));
  await assertRejects(openCheckpoint(short), "model-00002-of-00003.safetensors");
  await assertRejects(openCheckpoint(newFolder()), "has no weights");
});

test("a file that is replaced after it was opened is not read by the old header", async () => {
  const folder = copyOf("gpt2");
  const checkpoint = await openCheckpoint(folder);
  await saveSafetensors(join(folder, "model.safetensors"), new Map([["x", tensor([1])]]));
  assertThrows(() => checkpoint.read("wte.weight"), /it has changed since it was opened/);
});

test("a snapshot may link to a blob, and that to a shared one, but not to any file", async () => {
  const cache = newFolder();
  const [blobs, snapshot] = ["blobs", "snapshots/1"].map((path) => join(cache, "models--a--b", path));
  for (const folder of [blobs, snapshot]) mkdirSync(folder, { recursive: true });
  const [link, blob, shared, secret] = [
    join(snapshot, "model.safetensors"),
    join(blobs, "1"),
    join(cache, "f".repeat(64)),
    join(cache, "secret"),
  ];
  function relink(path, target) {
    rmSync(path, { force: true });
    symlinkSync(target, path);
  }
  await saveSafetensors(blob, new Map([["x", tensor([1])]]));
  relink(link, "../../blobs/1");
  assert.equal((await openCheckpoint(snapshot)).names, ["x"]);
  renameSync(blob, shared);
  relink(blob, shared);
  assert.equal((await openCheckpoint(snapshot)).names, ["x"]);
  relink(link, shared);
  await assertRejects(openCheckpoint(snapshot), "leads out of its directory");
  relink(link, blob);
  renameSync(shared, secret);
  relink(blob, secret);
  await assertRejects(openCheckpoint(snapshot), "leads out of its directory");
  process.env.HF_HUB_CACHE = cache;
  assert.equal((await openCheckpoint(snapshot)).names, ["x"]);
});

test.run();
