// Tensors to and from safetensors files, a chunk at a time, so that a file may be larger than any one buffer.
import { type FileHandle, open } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { addon, type HostArray } from "../native/addon.js";
import "../ops/index.js";
import { allocate } from "../tensor/create.js";
import { BYTES, type DType, describe } from "../tensor/dtype.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";
import { bytesOf, CHUNK_BYTES } from "../tensor/transfer.js";
import { clip } from "./json.js";
import {
  type Entry,
  encodeHeader,
  type Header,
  readExactly,
  readHeader,
  STORED_BYTES,
  type StoredType,
} from "./safetensors-header.js";
import { writeWhole } from "./whole-file.js";

const STORED_AS: Record<DType, StoredType> = {
  float32: "F32",
  float64: "F64",
  bfloat16: "BF16",
  int32: "I32",
  bool: "BOOL",
};

function fromHalf(bits: number): number {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
  if (exponent === 31) return fraction ? Number.NaN : sign * Infinity;
  return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
}

function fromLong(value: bigint | number): number {
  if (value < -(2 ** 31) || value >= 2 ** 31) throw new RangeError(`the integer ${value} does not fit int32`);
  return Number(value);
}

/** The type that each stored one is loaded as, and the conversion where the bytes are not the same. */
const LOADED_AS: Record<StoredType, [DType, ((bytes: ArrayBuffer) => HostArray)?]> = {
  F64: ["float64"],
  F32: ["float32"],
  BF16: ["bfloat16"],
  I32: ["int32"],
  F16: ["float32", (bytes) => new Float32Array(new Uint16Array(bytes)).map(fromHalf)],
  I64: ["int32", (bytes) => Int32Array.from(new BigInt64Array(bytes), fromLong)],
  I16: ["int32", (bytes) => new Int32Array(new Int16Array(bytes))],
  I8: ["int32", (bytes) => new Int32Array(new Int8Array(bytes))],
  U64: ["int32", (bytes) => Int32Array.from(new BigUint64Array(bytes), fromLong)],
  U32: ["int32", (bytes) => Int32Array.from(new Uint32Array(bytes), fromLong)],
  U16: ["int32", (bytes) => new Int32Array(new Uint16Array(bytes))],
  U8: ["int32", (bytes) => new Int32Array(new Uint8Array(bytes))],
  BOOL: ["bool", (bytes) => new Uint8Array(bytes).map((byte) => Math.min(byte, 1))],
};

async function readInto(x: Tensor, file: FileHandle, { name, type, start, checksum }: Entry): Promise<void> {
  const [width, convert] = [STORED_BYTES[type], LOADED_AS[type][1]];
  let found = 0;
  for (let first = 0; first < x.size; first += CHUNK_BYTES / width) {
    const bytes = new Uint8Array(Math.min(CHUNK_BYTES, (x.size - first) * width));
    await readExactly(file, bytes, start + first * width);
    if (checksum !== undefined) found = crc32(bytes, found);
    addon.upload(x.store.handle, first * BYTES[x.dtype], convert ? convert(bytes.buffer) : bytes);
  }
  if (found !== (checksum ?? 0))
    throw new Error(`it is damaged: the bytes of "${clip(name)}" do not match their checksum`);
}

/** The tensors of a safetensors file, on the CPU. F16 becomes float32, and every integer type int32. */
export async function loadSafetensors(path: string): Promise<Map<string, Tensor>> {
  return (await loadWithNotes(path)).state;
}

/** The same, with the notes that `saveWithNotes` was given. */
export async function loadWithNotes(path: string): Promise<{ state: Map<string, Tensor>; notes: Header["notes"] }> {
  const state = new Map<string, Tensor>();
  const file = await open(path);
  try {
    const { entries, notes } = await readHeader(file);
    for (const entry of entries) {
      const x = allocate("loadSafetensors", entry.shape, { dtype: LOADED_AS[entry.type][0] });
      state.set(entry.name, x);
      await readInto(x, file, entry);
    }
    return { state, notes };
  } catch (cause) {
    for (const x of state.values()) x.dispose();
    throw new Error(`cannot load ${path}: ${(cause as Error).message}`, { cause });
  } finally {
    await file.close();
  }
}

/** Writes the values that `state` has at the call. The file appears whole or not at all. */
export function saveSafetensors(path: string, state: ReadonlyMap<string, Tensor>): Promise<void> {
  return saveWithNotes(path, state, {});
}

/** The same, with some text in the file's metadata. */
export async function saveWithNotes(
  path: string,
  state: ReadonlyMap<string, Tensor>,
  notes: Header["notes"],
): Promise<void> {
  if (!(state instanceof Map))
    throw new TypeError(`saveSafetensors: expected a Map of tensors, got ${describe(state)}`);
  const named: [string, Tensor][] = [...state];
  for (const [name, x] of named) {
    // Half a surrogate pair has no UTF-8 form, and other readers refuse its escape.
    if (typeof name !== "string" || name === "__metadata__" || /\p{Surrogate}/u.test(name)) {
      throw new TypeError(`saveSafetensors: ${describe(name)} cannot be a tensor's name`);
    }
    checkTensor(`saveSafetensors: ${name}`, x);
  }
  // Widest first, so that every tensor is aligned for readers that map the file.
  named.sort(([, a], [, b]) => BYTES[b.dtype] - BYTES[a.dtype]);
  const chunks = named.map(([, x]) => bytesOf(x));
  const entries = named.map(([name, { dtype, shape }], i) => {
    const checksum = chunks[i].reduce((sum, bytes) => crc32(bytes, sum), 0);
    return { name, type: STORED_AS[dtype], shape, checksum };
  });
  await writeWhole(path, [encodeHeader(entries, notes), ...chunks.flat()]);
}
