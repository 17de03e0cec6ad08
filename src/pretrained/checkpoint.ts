// A model's weights, in whichever form its folder has them, read one tensor at a time.
import { closeSync, fstatSync, openSync, type Stats } from "node:fs";
import { open } from "node:fs/promises";
import { join, posix } from "node:path";
import { fileInside } from "../io/inside.js";
import { clip } from "../io/json.js";
import { type Entry, readHeader } from "../io/safetensors-header.js";
import { readTensorSync } from "../io/stored-tensor.js";
import type { Checkpoint } from "../models/weights.js";
import type { Tensor } from "../tensor/tensor.js";
import { has, readIndex, WEIGHT_FILES } from "./folder.js";

type Readers = Map<string, () => Tensor>;

const identityOf = ({ ino, size, mtimeMs }: Stats): string => `${ino} ${size} ${mtimeMs}`;

async function openFile(directory: string, name: string): Promise<Readers> {
  const path = await fileInside(directory, name);
  function fail(cause: unknown): never {
    throw new Error(`cannot load ${path}: ${(cause as Error).message}`, { cause });
  }
  const file = await open(path).catch(fail);
  try {
    const identity = identityOf(await file.stat());
    // Each read opens the file again, so that nobody has to close a checkpoint.
    function read(entry: Entry): Tensor {
      let descriptor: number | undefined;
      try {
        descriptor = openSync(path, "r");
        if (identityOf(fstatSync(descriptor)) !== identity) throw new Error("it has changed since it was opened");
        return readTensorSync(descriptor, entry);
      } catch (cause) {
        return fail(cause);
      } finally {
        if (descriptor !== undefined) closeSync(descriptor);
      }
    }
    const entries = name.endsWith(".safetensors")
      ? (await readHeader(file)).entries
      : await (await import("../io/torch-file.js")).readTorchEntries(file);
    return new Map(entries.map((entry) => [entry.name, () => read(entry)]));
  } catch (cause) {
    return fail(cause);
  } finally {
    await file.close();
  }
}

async function openShards(directory: string, index: string): Promise<Readers> {
  const shards = new Map<string, Readers>();
  const readers: Readers = new Map();
  for (const [name, file] of Object.entries(await readIndex(directory, index))) {
    const shard = shards.get(file) ?? (await openFile(directory, posix.join(posix.dirname(index), file)));
    shards.set(file, shard);
    const read = shard.get(name);
    if (!read) throw new Error(`cannot load ${join(directory, file)}: it lacks "${clip(name)}", which ${index} lists`);
    readers.set(name, read);
  }
  return readers;
}

/** The weights in a model's directory, or in a folder inside it. Only headers are read until a tensor is asked for. */
export async function openCheckpoint(directory: string, folder = ""): Promise<Checkpoint> {
  const where = join(directory, folder);
  const file = WEIGHT_FILES.map((name) => posix.join(folder, name)).find((name) => has(directory, name));
  if (!file) throw new Error(`${where} has no weights: heed reads model.safetensors, pytorch_model.bin and shards`);
  const readers = await (file.endsWith(".json") ? openShards : openFile)(directory, file);
  return {
    names: [...readers.keys()],
    read(name) {
      const read = readers.get(name);
      if (!read) throw new Error(`the weights in ${where} lack "${name}"`);
      return read();
    },
  };
}
