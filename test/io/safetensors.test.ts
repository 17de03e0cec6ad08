import { deepStrictEqual } from "node:assert/strict";
import { chmodSync, mkdirSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { arange, memory, scope, tensor, zeros } from "../../src/index.js";
import { loadSafetensors, saveSafetensors } from "../../src/io/index.js";
import { assertRejects, values } from "../nn/helpers.js";
import { awkwardLine, scratch, writeScratch } from "../text/helpers.js";

const path = join(scratch, "state.safetensors");
const described = (state) => [...state].map(([name, x]) => [name, x.dtype, x.shape, values(x).map(String)]).sort();
const entry = (dtype, shape, begin, end) => ({ dtype, shape, data_offsets: [begin, end] });

/** A file written byte by byte, with no padding after its header. */
function file(header, data = [], stated = undefined) {
  const json = Buffer.from(typeof header === "string" ? header : JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(stated ?? json.length));
  return writeScratch("made.safetensors", Buffer.concat([length, json, Buffer.from(data)]));
}

test("every type, scalars, empty tensors, views and odd names survive a round trip", async () => {
  const grid = arange(6, { dtype: "float32" }).reshape([2, 3]);
  const state = new Map([
    ["bool", tensor([true, false, true])],
    ["bfloat16", tensor([1.5, -256, 0.125], { dtype: "bfloat16" })],
    ["float32", tensor([NaN, -Infinity, 1e-40, 0.1], { requiresGrad: true })],
    ["float64", tensor(0.1, { dtype: "float64" })],
    ["int32", tensor(Int32Array.of(-(2 ** 31), 2 ** 31 - 1))],
    ["", zeros([2, 0])],
    ["__proto__", grid.transpose(0, 1)],
    ["7", grid.slice(0, 1)],
    ['größe "😀"', grid.slice(1, 1, 2).expand([2, 4])],
  ]);
  for (const saved of [state, new Map()]) {
    await saveSafetensors(path, saved);
    assert.equal(described(await loadSafetensors(path)), described(saved));
  }
});

test("any state comes back with the same names, types, shapes and values", async () => {
  const elements = {
    float64: fc.double(),
    float32: fc.float(),
    bfloat16: fc.float(),
    int32: fc.integer(),
    bool: fc.nat(1),
  };
  const anyTensor = fc
    .tuple(fc.constantFrom(...Object.keys(elements)), fc.array(fc.nat(3), { maxLength: 4 }), fc.boolean())
    .chain(([dtype, shape, flip]) => {
      const size = shape.reduce((a, b) => a * b, 1);
      return fc.array(elements[dtype], { minLength: size, maxLength: size }).map((data) => {
        const x = tensor(data, { dtype, shape });
        return flip && shape.length > 1 ? x.transpose(0, -1) : x;
      });
    });
  const name = fc.oneof(awkwardLine, fc.string({ unit: "binary" }));
  const property = fc.asyncProperty(fc.array(fc.tuple(name, anyTensor), { maxLength: 5 }), async (entries) => {
    await saveSafetensors(path, new Map(entries));
    const loaded = await loadSafetensors(path);
    const listed = (state) => new Map([...state].map(([key, x]) => [key, [x.dtype, [...x.shape], values(x)]]));
    deepStrictEqual(listed(loaded), listed(new Map(entries)));
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test("the bytes are those of the format: a padded header, then the widest type first", async () => {
  await saveSafetensors(path, new Map(Object.entries({ b: tensor([true]), f: tensor([1]) })));
  const __metadata__ = { format: "pt", "heed.crc32": "aca16a6a a505df1b" };
  const json = JSON.stringify({ f: entry("F32", [1], 0, 4), b: entry("BOOL", [1], 4, 5), __metadata__ }).padEnd(176);
  assert.equal(readFileSync(path), readFileSync(file(json, [0, 0, 0x80, 0x3f, 1])));
});

test("changed bytes are refused, unless another program wrote the file and passed the metadata on", async () => {
  const [f, __metadata__] = [entry("F32", [1], 0, 4), { "heed.crc32": "aca16a6a" }];
  await assertRejects(loadSafetensors(file({ f, __metadata__ }, [0, 0, 0, 0])), /damaged: the bytes of "f"/);
  assert.equal(values((await loadSafetensors(file({ __metadata__, f }, [0, 0, 0, 0]))).get("f")), [0]);
});

test("a file that is saved over keeps its mode", async () => {
  await saveSafetensors(path, new Map());
  for (const mode of [0o600, 0o666]) {
    chmodSync(path, mode);
    await saveSafetensors(path, new Map());
    assert.is(statSync(path).mode & 0o777, mode);
  }
});

test("a tensor larger than one chunk keeps every value", async () => {
  const large = tensor(new Int32Array(4_200_001).map((_, i) => i)).slice(0, 1);
  await saveSafetensors(path, new Map([["large", large]]));
  assert.is((await loadSafetensors(path)).get("large").ne(large).sum().item(), 0);
});

test("a save takes the values at the call, so a scope may end while it is written", async () => {
  let saving: Promise<void>;
  scope(() => {
    saving = saveSafetensors(path, new Map([["x", tensor([1, 2])]]));
  });
  await saving;
  assert.equal(values((await loadSafetensors(path)).get("x")), [1, 2]);
});

test("unaligned offsets, metadata, F16 and other integer types load", async () => {
  const parts = [
    ["U8", Uint8Array.of(255), "int32", [255]],
    ["F32", Float32Array.of(1.5), "float32", [1.5]],
    [
      "F16",
      Uint16Array.of(0x3c00, 0xc100, 1, 0x7bff, 0xfc00, 0x7e00),
      "float32",
      [1, -2.5, 2 ** -24, 65504, -Infinity, NaN],
    ],
    ["I64", BigInt64Array.of(-7n), "int32", [-7]],
    ["U64", BigUint64Array.of(2n ** 31n - 1n), "int32", [2 ** 31 - 1]],
    ["U32", Uint32Array.of(70_000), "int32", [70_000]],
    ["U16", Uint16Array.of(65_535), "int32", [65_535]],
    ["I16", Int16Array.of(-300), "int32", [-300]],
    ["I8", Int8Array.of(-3), "int32", [-3]],
  ];
  let end = 0;
  const entries = parts.map(([type, data]) => {
    end += data.byteLength;
    return [type, entry(type, [data.length], end - data.byteLength, end)];
  });
  const header = { __metadata__: { format: "pt" }, ...Object.fromEntries(entries.reverse()) };
  const state = await loadSafetensors(
    file(
      header,
      parts.flatMap(([, data]) => [...new Uint8Array(data.buffer)]),
    ),
  );
  assert.equal(
    described(state),
    parts.map(([type, , dtype, all]) => [type, dtype, [all.length], all.map(String)]).sort(),
  );
});

const byte = (at) => entry("U8", [1], at, at + 1);
const DAMAGED = {
  "a header over 100 MB": [() => file({}, [], 100_000_001), /over the limit of 100 MB/],
  "a hole": [() => file({ a: byte(0), b: byte(2) }, [1, 2, 3]), /"b" follows a hole/],
  "an overlap": [() => file({ a: byte(0), b: byte(0) }, [1]), /"b" overlaps/],
  "a cut-off end": [() => file({ a: entry("U8", [2 ** 40], 0, 2 ** 40) }, [1]), /cut off, 1099511627775 bytes short/],
  "a cut-off header": [() => file({}, [], 50), /cut off inside its header/],
  "no bytes": [() => writeScratch("made.safetensors", ""), /cut off/],
  "bytes after the end": [() => file({ a: byte(0) }, [1, 2, 3]), /2 bytes after its last tensor/],
  "a shape that does not fit": [() => file({ a: entry("F32", [1], 0, 1) }, [1]), /do not fit its shape/],
  "a negative size": [() => file({ a: entry("U8", [-1, -1], 0, 1) }, [1]), /the shape of "a"/],
  "an unknown type": [() => file({ a: entry("F8_E4M3", [1], 0, 1) }, [1]), /the dtype of "a"/],
  "a header that is not an object": [() => file("[]"), /not a JSON object/],
  "a byte-order mark": [() => file("\ufeff{}"), /not a JSON object/],
  "a name given twice": [
    () => file(`{"a":${JSON.stringify(byte(0))},"a":${JSON.stringify(byte(0))}}`, [1]),
    /the key "a" twice/,
  ],
  "metadata that is not text": [() => file({ __metadata__: { epoch: 1 } }), /an object of strings/],
  "nine axes": [() => file({ a: entry("U8", Array(9).fill(1), 0, 1) }, [1]), /at most 8 axes/],
  "a Git LFS pointer": [() => writeScratch("made.safetensors", "version https://"), /git lfs pull/],
  "an unsigned integer beyond int32": [
    () => file({ a: entry("U32", [1], 0, 4) }, [0, 0, 0, 128]),
    /does not fit int32/,
  ],
  "an integer beyond int32": [
    () => file({ a: byte(0), b: entry("I64", [1], 1, 9) }, Array(9).fill(1)),
    /does not fit int32/,
  ],
};

for (const [name, [make, pattern]] of Object.entries(DAMAGED)) {
  test(`a file with ${name} is refused by name, and nothing stays live`, async () => {
    const before = memory().liveBytes;
    await assertRejects(loadSafetensors(make()), new RegExp(`cannot load .*made.safetensors: .*${pattern.source}`));
    assert.ok(memory().liveBytes <= before);
  });
}

test("a failed save leaves the earlier file, and no temporary one", async () => {
  const directory = join(scratch, "failing");
  mkdirSync(join(directory, "taken"), { recursive: true });
  const [kept, good] = [join(directory, "kept"), new Map([["x", tensor([1])]])];
  await saveSafetensors(kept, good);
  await assertRejects(saveSafetensors(join(directory, "taken"), good), /cannot save .*taken/);
  await assertRejects(saveSafetensors(kept, new Map([["x", [2]]])), /x: expected a tensor/);
  await assertRejects(saveSafetensors(kept, { x: tensor([2]) }), /expected a Map/);
  for (const name of ["__metadata__", "\ud83d"])
    await assertRejects(saveSafetensors(kept, new Map([[name, tensor([2])]])), /cannot be a tensor's name/);
  assert.equal(readdirSync(directory).sort(), ["kept", "taken"]);
  assert.equal(described(await loadSafetensors(kept)), described(good));
});

test.run();
