// Tensors to and from safetensors files, a chunk at a time, so that a file may be larger than any one buffer.

import { open } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { refuseExtra } from "../checks/options.js";
import "../ops/index.js";
import { describe } from "../checks/describe.js";
import { BYTES, type DType } from "../tensor/dtype.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";
import { bytesOf } from "../tensor/transfer.js";
import { encodeHeader, readHeader, type StoredType } from "./safetensors-header.js";
import { readTensor } from "./stored-tensor.js";
import { writeWhole } from "./whole-file.js";

const STORED_AS: Record<DType, StoredType> = {
  float32: "F32",
  float64: "F64",
  bfloat16: "BF16",
  int32: "I32",
  bool: "BOOL",
};

/** The tensors of a safetensors file, on the CPU. F16 becomes float32, and every integer type int32. */
export async function loadSafetensors(path: string): Promise<Map<string, Tensor>> {
  refuseExtra("loadSafetensors", arguments, 1);
  return (await loadWithNotes(path)).state;
}

/** The same, with the notes that `saveWithNotes` was given. */
export async function loadWithNotes(
  path: string,
): Promise<{ state: Map<string, Tensor>; notes: Record<string, string> }> {
  const state = new Map<string, Tensor>();
  const file = await open(path);
  try {
    const { entries, notes } = await readHeader(file);
    for (const entry of entries) state.set(entry.name, await readTensor(file, entry));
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
  refuseExtra("saveSafetensors", arguments, 2);
  return saveWithNotes(path, state, {});
}

/** The same, with some text in the file's metadata. */
export async function saveWithNotes(
  path: string,
  state: ReadonlyMap<string, Tensor>,
  notes: Record<string, string>,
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
