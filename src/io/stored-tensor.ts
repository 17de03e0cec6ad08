// One tensor from its bytes in a file, a chunk at a time, so that it may be larger than any one buffer.
import { readSync } from "node:fs";
import type { FileHandle } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { addon, type HostArray } from "../native/addon.js";
import { allocate } from "../tensor/create.js";
import { BYTES, type DType } from "../tensor/dtype.js";
import { copy } from "../tensor/kernels.js";
import { isContiguous, sizeOf } from "../tensor/layout.js";
import type { Tensor } from "../tensor/tensor.js";
import { clip } from "./json.js";
import { type Entry, readExactly, STORED_BYTES, type StoredType } from "./safetensors-header.js";

/** Stays in L2 between being read, checked and copied. */
const CHUNK_BYTES = 1 << 19;
/** For synchronous reads, which cannot overlap. */
let sharedChunk: Uint8Array<ArrayBuffer> | undefined;

function fromHalf(bits: number): number {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
  if (exponent === 31) return fraction ? Number.NaN : sign * Infinity;
  return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
}

let halves: Float32Array | undefined;

function widenHalves(bytes: ArrayBuffer): Float32Array {
  halves ??= new Float32Array(1 << 16).map((_, bits) => fromHalf(bits));
  const stored = new Uint16Array(bytes);
  const wide = new Float32Array(stored.length);
  for (let i = 0; i < wide.length; i++) wide[i] = halves[stored[i]];
  return wide;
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
  F16: ["float32", widenHalves],
  I64: ["int32", (bytes) => Int32Array.from(new BigInt64Array(bytes), fromLong)],
  I16: ["int32", (bytes) => new Int32Array(new Int16Array(bytes))],
  I8: ["int32", (bytes) => new Int32Array(new Int8Array(bytes))],
  U64: ["int32", (bytes) => Int32Array.from(new BigUint64Array(bytes), fromLong)],
  U32: ["int32", (bytes) => Int32Array.from(new Uint32Array(bytes), fromLong)],
  U16: ["int32", (bytes) => new Int32Array(new Uint16Array(bytes))],
  U8: ["int32", (bytes) => new Int32Array(new Uint8Array(bytes))],
  BOOL: ["bool", (bytes) => new Uint8Array(bytes).map((byte) => Math.min(byte, 1))],
};

/** How many stored elements lie between a tensor's first and its last, both included. */
export function spanOf({ shape, strides }: Pick<Entry, "shape" | "strides">): number {
  if (!strides || sizeOf(shape) === 0) return sizeOf(shape);
  return shape.reduce((span, size, axis) => span + (size - 1) * strides[axis], 1);
}

/** Yields each part of `chunk` to fill and its position in the file, and returns the tensor. */
function* reading(entry: Entry, chunk: Uint8Array<ArrayBuffer>): Generator<[Uint8Array, number], Tensor> {
  const { name, type, shape, strides, start, checksum } = entry;
  const [width, [dtype, convert]] = [STORED_BYTES[type], LOADED_AS[type]];
  const strided = strides && sizeOf(shape) > 0 && !isContiguous(shape, strides);
  const x = allocate(`"${clip(name)}"`, strided ? [spanOf(entry)] : shape, { dtype });
  let result: Tensor | undefined;
  try {
    let found = 0;
    for (let first = 0; first < x.size; first += CHUNK_BYTES / width) {
      const bytes = chunk.subarray(0, (x.size - first) * width);
      yield [bytes, start + first * width];
      if (checksum !== undefined) found = crc32(bytes, found);
      addon.upload(x.store.handle, first * BYTES[dtype], convert ? convert(bytes.slice().buffer) : bytes);
    }
    if (found !== (checksum ?? 0)) {
      throw new Error(`it is damaged: the bytes of "${clip(name)}" do not match their checksum`);
    }
    const window = strided ? x.alias(shape, strides) : undefined;
    result = window ? copy(window) : x;
    window?.dispose();
    return result;
  } finally {
    if (result !== x) x.dispose();
  }
}

/** A contiguous tensor on the CPU. F16 becomes float32, and every integer type int32. */
export async function readTensor(file: FileHandle, entry: Entry): Promise<Tensor> {
  const steps = reading(entry, new Uint8Array(Math.min(CHUNK_BYTES, spanOf(entry) * STORED_BYTES[entry.type])));
  for (let step = steps.next(); ; step = steps.next()) {
    if (step.done) return step.value;
    await readExactly(file, ...step.value).catch((error) => steps.throw(error));
  }
}

/** The same, for a caller that cannot wait, such as a module's constructor. */
export function readTensorSync(descriptor: number, entry: Entry): Tensor {
  sharedChunk ??= new Uint8Array(CHUNK_BYTES);
  const steps = reading(entry, sharedChunk);
  for (let step = steps.next(); ; step = steps.next()) {
    if (step.done) return step.value;
    const [bytes, position] = step.value;
    try {
      for (let done = 0; done < bytes.length; ) {
        const count = readSync(descriptor, bytes, done, bytes.length - done, position + done);
        if (count === 0) throw new Error("it is cut off");
        done += count;
      }
    } catch (error) {
      steps.throw(error);
    }
  }
}
