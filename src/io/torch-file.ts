// Where the tensors lie in a file from `torch.save`. Its pickle describes each as a window on a storage. The storages
// are the other files of a zip or, in the layout from before PyTorch 1.6, follow the pickle, each after its length.
import type { FileHandle } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { fromFdPromise, type Entry as ZipEntry } from "yauzl";
import { MAX_RANK, sizeOf } from "../tensor/layout.js";
import { clip } from "./json.js";
import { type PickleScope, unpickle } from "./pickle.js";
import { type Entry, readExactly, refusePointer, STORED_BYTES, type StoredType } from "./safetensors-header.js";
import { spanOf } from "./stored-tensor.js";

const MAX_PICKLE_BYTES = 16_000_000;
const MAX_STORAGES = 60_000;

/** How the old layout begins: a pickle of one number. */
const OLD_MAGIC = Buffer.from("80028a0a6cfc9c46f9206aa850192e", "hex");

const STORAGE_TYPES = {
  Double: "F64",
  Float: "F32",
  Half: "F16",
  BFloat16: "BF16",
  Long: "I64",
  Int: "I32",
  Short: "I16",
  Char: "I8",
  Byte: "U8",
  Bool: "BOOL",
} as const;

class Storage {
  /** Known once the file is searched for it. */
  place?: Pick<Entry, "start" | "checksum">;
  constructor(
    readonly type: StoredType,
    readonly size: number,
  ) {}
  get bytes(): number {
    return this.size * STORED_BYTES[this.type];
  }
}

class Window {
  constructor(
    readonly storage: Storage,
    readonly offset: number,
    readonly shape: number[],
    readonly strides: number[],
  ) {}
}

const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;
const isCounts = (value: unknown): value is number[] =>
  Array.isArray(value) && value.length <= MAX_RANK && value.every(isCount);

function rebuildTensor([storage, offset, shape, strides, , , flags]: unknown[]): Window {
  const placed = isCount(offset) && isCounts(shape) && isCounts(strides) && shape.length === strides.length;
  // The flags mark a view as negated or conjugated.
  if (!(storage instanceof Storage) || !placed || flags) throw new Error("its pickle has a malformed tensor");
  return new Window(storage, offset, [...shape], [...strides]);
}

function emptyDict(items: unknown[]): Map<unknown, unknown> {
  if (items.length) throw new Error("its pickle fills a dict as Python 2 did: save it again with Python 3");
  return new Map();
}

const NAMES = new Map<string, unknown>([
  ["collections.OrderedDict", emptyDict],
  ["torch._utils._rebuild_tensor_v2", rebuildTensor],
  ["torch._utils._rebuild_parameter", ([data]: unknown[]) => data],
  ...Object.entries(STORAGE_TYPES).map(([name, type]) => [`torch.${name}Storage`, type] as const),
]);

/** A scope that collects, by key, the storages that a pickle mentions. */
function scopeFor(storages: Map<unknown, Storage>): PickleScope {
  function persistent(id: unknown): Storage {
    const [tag, stored, key, , size, view] = Array.isArray(id) ? id : [];
    const type = Object.values(STORAGE_TYPES).find((each) => each === stored);
    const storage = storages.get(key) ?? new Storage(type as StoredType, size);
    const sound = tag === "storage" && type && typeof key === "string" && isCount(size) && !view;
    if (!sound || storage.type !== type || storage.size !== size) throw new Error("its pickle has a malformed storage");
    if (storages.set(key, storage).size > MAX_STORAGES) throw new Error(`it has over ${MAX_STORAGES} storages`);
    return storage;
  }
  return { names: NAMES, persistent };
}

const read = async (file: FileHandle, start: number, length: number): Promise<Buffer> =>
  (await readExactly(file, Buffer.alloc(length), start)) as Buffer;

async function readOldLayout(file: FileHandle, size: number): Promise<unknown> {
  const head = await read(file, 0, Math.min(size, MAX_PICKLE_BYTES));
  const storages = new Map<unknown, Storage>();
  let position = OLD_MAGIC.length;
  const [, system, state, keys] = Array.from({ length: 4 }, () => {
    const { value, end } = unpickle(head, position, scopeFor(storages));
    position = end;
    return value;
  });
  if (!(system instanceof Map) || system.get("little_endian") !== true) throw new Error("it is not little-endian");
  for (const key of Array.isArray(keys) ? keys : []) {
    const storage = storages.get(key);
    if (!storage || storage.place) throw new Error("its list of storages is damaged");
    if (position + 8 + storage.bytes > size) throw new Error("it is cut off");
    const length = (await read(file, position, 8)).readBigUInt64LE();
    if (length !== BigInt(storage.size)) throw new Error("it is damaged: a storage has the wrong length");
    storage.place = { start: position + 8 };
    position += 8 + storage.bytes;
  }
  return state;
}

async function readZip(file: FileHandle): Promise<unknown> {
  const zip = await fromFdPromise(file.fd).catch((cause) => {
    throw new Error("it is a zip that is cut off or damaged", { cause });
  });
  if (zip.entryCount > MAX_STORAGES) throw new Error(`it has over ${MAX_STORAGES} storages`);
  const members = new Map<string, ZipEntry>();
  for await (const member of zip.eachEntry()) members.set(member.fileName.replace(/^[^/]*\//, ""), member);

  async function locate(name: string): Promise<{ start: number; bytes: number; checksum?: number }> {
    const member = members.get(name);
    if (!member) throw new Error(`its zip has no ${clip(name)}`);
    if (member.compressionMethod !== 0 || member.isEncrypted()) {
      throw new Error("its zip is compressed, which torch.save never does");
    }
    const { fileDataStart } = await zip.readLocalFileHeaderPromise(member, { minimal: true });
    return { start: fileDataStart, bytes: member.compressedSize, checksum: member.crc32 || undefined };
  }
  async function contents(name: string): Promise<Buffer> {
    const { start, bytes, checksum } = await locate(name);
    if (bytes > MAX_PICKLE_BYTES) throw new Error(`its ${name} is over the limit of 16 MB`);
    const data = await read(file, start, bytes);
    if (checksum && crc32(data) !== checksum) throw new Error(`it is damaged: ${name} does not match its checksum`);
    return data;
  }

  if (members.has("byteorder") && `${await contents("byteorder")}` !== "little") {
    throw new Error("it is not little-endian");
  }
  const storages = new Map<unknown, Storage>();
  const { value } = unpickle(await contents("data.pkl"), 0, scopeFor(storages));
  for (const [key, storage] of storages) {
    const { bytes, ...place } = await locate(`data/${key}`);
    if (bytes !== storage.bytes) throw new Error("it is damaged: a storage has the wrong length");
    storage.place = place;
  }
  return value;
}

/** The tensors of a state dict that `torch.save` wrote. Nothing in the file is run. */
export async function readTorchEntries(file: FileHandle): Promise<Entry[]> {
  const { size } = await file.stat();
  const first = await read(file, 0, OLD_MAGIC.length);
  refusePointer(first);
  const zipped = first.toString("latin1").startsWith("PK\x03\x04");
  if (!zipped && !first.equals(OLD_MAGIC)) throw new Error("it is not a file that torch.save wrote");
  const state = await (zipped ? readZip(file) : readOldLayout(file, size));
  if (!(state instanceof Map)) throw new Error("it does not hold a state dict");

  return [...state].map(([name, window]) => {
    if (typeof name !== "string") throw new Error("it does not hold a state dict");
    if (!(window instanceof Window)) throw new Error(`it does not hold a state dict: "${clip(name)}" is not a tensor`);
    const { storage, offset, shape, strides } = window;
    const span = spanOf(window);
    if (!storage.place || offset + span > storage.size) throw new Error(`"${clip(name)}" lies outside its storage`);
    // Otherwise a few bytes could ask for any amount of memory.
    if (sizeOf(shape) > span) throw new Error(`"${clip(name)}" has more elements than it stores`);
    const start = storage.place.start + offset * STORED_BYTES[storage.type];
    const checksum = span === storage.size ? storage.place.checksum : undefined;
    return { name, type: storage.type, shape, strides, start, checksum };
  });
}
