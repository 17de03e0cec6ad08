// Files that appear whole or not at all, whether the process is killed or the disk fills up.
import { randomUUID } from "node:crypto";
import {
  chmod,
  chown,
  type FileHandle,
  open,
  readdir,
  rename as renameOnce,
  rm,
  stat,
  writeFile,
} from "node:fs/promises";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { z } from "zod";
import { conform, readJsonFile } from "./json.js";

/** A name beside `path` that nothing else uses, and that `removeTemporaries` knows. */
export function temporaryPath(path: string): string {
  return `${path}.${randomUUID()}.tmp`;
}

/** Windows refuses to rename what is open, and its virus scanners open each new file, so there this waits some seconds. */
export async function rename(from: string, to: string): Promise<void> {
  for (let wait = 10; ; wait *= 2) {
    try {
      return await renameOnce(from, to);
    } catch (error) {
      const busy = ["EPERM", "EACCES", "EBUSY"].includes((error as NodeJS.ErrnoException).code ?? "");
      if (process.platform !== "win32" || !busy || wait > 6000) throw error;
      await sleep(wait);
    }
  }
}

/** Removes what a killed process left half written in `directory`. */
export async function removeTemporaries(directory: string): Promise<void> {
  for (const name of await readdir(directory)) {
    if (/\.[0-9a-f-]{36}\.tmp$/.test(name)) await rm(join(directory, name), { recursive: true });
  }
}

/** What a file system answers if it cannot sync, as on some network mounts, or a folder may be written but not read. */
const CANNOT_SYNC = ["EINVAL", "ENOTSUP", "ENOSYS", "EBADF", "EACCES"];

export function unlessUnsupported(error: NodeJS.ErrnoException): void {
  if (!CANNOT_SYNC.includes(error.code ?? "")) throw error;
}

/** Makes the names in a directory outlast a power cut. Windows has no way to ask for that. */
export async function syncDirectory(path: string): Promise<void> {
  if (process.platform === "win32") return;
  const sync = (handle: FileHandle): Promise<void> => handle.sync().finally(() => handle.close());
  await open(path).then(sync).catch(unlessUnsupported);
}

/** Gives `path` the owner, group and mode of `old`, as far as this user and this file system may. */
export async function inheritAccess(path: string, old: string): Promise<void> {
  const before = await stat(old).catch(() => undefined);
  if (!before) return;
  await chown(path, before.uid, before.gid).catch(() => chown(path, -1, before.gid).catch(() => {}));
  await chmod(path, before.mode).catch(() => {});
}

/** Writes under another name, and renames the file once all of it is on the disk. */
export async function writeWhole(
  path: string,
  data: string | Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
): Promise<void> {
  const temporary = temporaryPath(path);
  try {
    const file = await open(temporary, "wx");
    try {
      await inheritAccess(temporary, path);
      await writeFile(file, data);
      await file.sync().catch(unlessUnsupported);
    } finally {
      await file.close();
    }
    await rename(temporary, path);
    await syncDirectory(dirname(path));
  } catch (cause) {
    await rm(temporary, { force: true }).catch(() => {});
    throw new Error(`cannot save ${path}: ${(cause as Error).message}`, { cause });
  }
}

/** `writeWhole` for JSON that people can read. */
export function writeJson(path: string, value: object): Promise<void> {
  return writeWhole(path, `${JSON.stringify(value, null, 2)}\n`);
}

/** A file that a later heed wrote, which is not damaged. */
export class NewerFormatError extends Error {}

/** Throws if `json` has a `formatVersion` above `version`. */
export function checkVersion(json: unknown, version: number): void {
  const found = (json as { formatVersion?: unknown } | undefined)?.formatVersion;
  if (typeof found === "number" && found > version) {
    throw new NewerFormatError(`it has format ${found}, and this heed reads up to ${version}: upgrade heed`);
  }
}

/** Reads a JSON file that must fit `schema`, and whose `formatVersion` must not be above `version`. */
export async function readJson<T>(path: string, version: number, schema: z.ZodType<T>): Promise<T> {
  try {
    const json = await readJsonFile(path);
    checkVersion(json, version);
    return conform(schema, json);
  } catch (cause) {
    throw new Error(`cannot load ${path}: ${(cause as Error).message}`, { cause });
  }
}
