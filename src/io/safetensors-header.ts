// The header of a safetensors file: eight bytes of length, then JSON that places each tensor in the bytes after it.
import type { FileHandle } from "node:fs/promises";
import { z } from "zod";
import { MAX_RANK, sizeOf } from "../tensor/layout.js";
import { clip, conform, listOf, MAX_JSON_BYTES, parseJson, surveyJson } from "./json.js";

/** The bytes of one element of each stored type that heed reads. */
export const STORED_BYTES = {
  F64: 8,
  F32: 4,
  F16: 2,
  BF16: 2,
  I64: 8,
  I32: 4,
  I16: 2,
  I8: 1,
  U64: 8,
  U32: 4,
  U16: 2,
  U8: 1,
  BOOL: 1,
} as const;
export type StoredType = keyof typeof STORED_BYTES;

/** One tensor, and where its bytes start in the file. */
export interface Entry {
  name: string;
  type: StoredType;
  shape: readonly number[];
  start: number;
  /** In elements. Only a file from PyTorch has them. */
  strides?: readonly number[];
  /** The CRC-32 of its bytes, if heed wrote the file. */
  checksum?: number;
}

/** What a header says. */
export interface Header {
  /** In the order of their bytes. */
  entries: Entry[];
  /** Its metadata, if heed wrote the file. */
  notes: Record<string, string>;
}

/** The note that has the checksums, in hexadecimal, in the order of the tensors' bytes. */
const CHECKSUMS = "heed.crc32";

const count = z.int().nonnegative();
const entrySchema = z.object({
  dtype: z.enum(Object.keys(STORED_BYTES) as StoredType[]),
  shape: listOf(count).refine((shape) => shape.length <= MAX_RANK, `a tensor has at most ${MAX_RANK} axes`),
  data_offsets: z.tuple([count, count]),
});

const metadataSchema = z.custom(
  (value) =>
    value === null ||
    (!Array.isArray(value) &&
      value instanceof Object &&
      Object.values(value).every((text) => typeof text === "string")),
  "__metadata__ must be an object of strings",
);

/** Fills `bytes` from a position in the file. */
export async function readExactly(file: FileHandle, bytes: Uint8Array, position: number): Promise<Uint8Array> {
  for (let done = 0; done < bytes.length; ) {
    const { bytesRead } = await file.read(bytes, done, bytes.length - done, position + done);
    if (bytesRead === 0) throw new Error("it is cut off");
    done += bytesRead;
  }
  return bytes;
}

/** A clone that was made without Git LFS has a few lines of text in place of each large file. */
export function refusePointer(bytes: Buffer): void {
  if (bytes.toString("latin1", 0, 8) === "version ") {
    throw new Error("it is a Git LFS pointer: `git lfs pull` fetches the file");
  }
}

/** The header of a file, whose tensors must cover the rest of it exactly. */
export async function readHeader(file: FileHandle): Promise<Header> {
  const { size } = await file.stat();
  const first = Buffer.from(await readExactly(file, new Uint8Array(8), 0));
  refusePointer(first);
  const length = Number(first.readBigUInt64LE());
  if (length > MAX_JSON_BYTES) throw new Error("it is not safetensors, or its header is over the limit of 100 MB");
  if (8 + length > size) throw new Error("it is cut off inside its header");
  const json = await readExactly(file, new Uint8Array(length), 8);
  if (json[0] !== "{".charCodeAt(0)) throw new Error("its header is not a JSON object");

  const header = parseJson(json) as Record<string, unknown>;
  conform(metadataSchema, header.__metadata__ ?? null);
  const names = Object.keys(header).filter((name) => name !== "__metadata__");
  const described = names.map((name) => {
    const { data, error } = entrySchema.safeParse(header[name]);
    if (error) {
      const [{ path, message }] = error.issues;
      throw new Error(`the ${String(path[0] ?? "entry")} of "${clip(name)}": ${message}`);
    }
    return { name, type: data.dtype, shape: data.shape, begin: data.data_offsets[0], end: data.data_offsets[1] };
  });
  // A program that edits tensors may pass on metadata that no longer holds. The safetensors library puts it first.
  const notes = ((Object.keys(header).at(-1) === "__metadata__" && header.__metadata__) || {}) as Header["notes"];
  const checksums = notes[CHECKSUMS]?.split(" ", described.length);
  let covered = 0;
  const entries = described
    .sort((a, b) => a.begin - b.begin || a.end - b.end)
    .map(({ name, type, shape, begin, end }, i) => {
      if (begin !== covered)
        throw new Error(`"${clip(name)}" ${begin < covered ? "overlaps another tensor" : "follows a hole"}`);
      if (end - begin !== sizeOf(shape) * STORED_BYTES[type])
        throw new Error(`the bytes of "${clip(name)}" do not fit its shape`);
      covered = end;
      return { name, type, shape, start: 8 + length + begin, checksum: checksums && Number.parseInt(checksums[i], 16) };
    });
  const left = size - 8 - length - covered;
  if (left !== 0)
    throw new Error(left < 0 ? `it is cut off, ${-left} bytes short` : `it has ${left} bytes after its last tensor`);
  return { entries, notes };
}

/** The length and header for tensors whose bytes will follow in this order, padded so that they start aligned. */
export function encodeHeader(
  entries: readonly Required<Omit<Entry, "start" | "strides">>[],
  notes: Header["notes"],
): Buffer {
  let end = 0;
  const described = entries.map(({ name, type, shape }) => {
    const begin = end;
    end += sizeOf(shape) * STORED_BYTES[type];
    return [name, { dtype: type, shape, data_offsets: [begin, end] }];
  });
  const checksums = entries.map(({ checksum }) => checksum.toString(16)).join(" ");
  // transformers opens only files that name a format, and PyTorch's layouts are heed's.
  const metadata = { format: "pt", ...notes, [CHECKSUMS]: checksums };
  const text = JSON.stringify(Object.fromEntries([...described, ["__metadata__", metadata]]));
  surveyJson(text); // what could not be read back is not written
  const json = Buffer.from(text);
  const header = Buffer.alloc(8 + Math.ceil(json.length / 8) * 8, " ");
  header.writeBigUInt64LE(BigInt(header.length - 8));
  json.copy(header, 8);
  return header;
}
