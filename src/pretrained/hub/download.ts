// One file from the hub into the cache. It takes its name there only once its size and hash are right.
import { createHash } from "node:crypto";
import { constants, existsSync } from "node:fs";
import { type FileHandle, mkdir, open } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { tryLock } from "../../io/lock.js";
import { rename, unlessUnsupported } from "../../io/whole-file.js";
import type { Client, ListedFile } from "./client.js";

const POLL_MS = 100;

/** A file to fetch, and where the cache keeps it and its lock. */
export interface Download {
  commit: string;
  path: string;
  listed: ListedFile;
  blob: string;
  lock: string;
  /** Called with the bytes that are on the disk so far. */
  report(done: number): void;
}

async function matches(file: FileHandle, { size, blob_id, lfs_sha256 }: ListedFile): Promise<boolean> {
  const hash = lfs_sha256 ? createHash("sha256") : createHash("sha1").update(`blob ${size}\0`);
  const buffer = Buffer.alloc(Math.min(size + 1, 1 << 20));
  for (let position = 0; ; ) {
    const { bytesRead } = await file.read(buffer, 0, buffer.length, position);
    if (bytesRead === 0) return hash.digest("hex") === (lfs_sha256 ?? blob_id);
    hash.update(buffer.subarray(0, bytesRead));
    position += bytesRead;
  }
}

/** Adds to `file` until it has the size that was listed. */
async function fill(client: Client, file: FileHandle, { commit, path, listed, report }: Download): Promise<void> {
  let done = (await file.stat()).size;
  async function attempt(): Promise<void> {
    for await (const [chunk, position] of client.read(commit, path, done)) {
      if (position + chunk.length > listed.size)
        throw new Error(`${path} is longer than the hub says: try again later`);
      // A short write is not an error, and the next one says why.
      for (let written = 0; written < chunk.length; ) {
        written += (await file.write(chunk, written, chunk.length - written, position + written)).bytesWritten;
      }
      done = position + chunk.length;
      report(done);
    }
    if (done < listed.size) throw client.interrupted(`${path} ended early`);
  }
  if (done < listed.size) await client.persist(attempt, () => done);
}

/** Waits while another process or call fetches the blob. */
async function acquire(lock: string, signal?: AbortSignal): Promise<() => void> {
  await mkdir(dirname(lock), { recursive: true });
  for (;;) {
    const release = tryLock(lock);
    if (release) return release;
    await sleep(POLL_MS, undefined, { signal });
  }
}

/** Makes sure that the blob exists. What a cut download leaves behind is kept for the next one. */
export async function fetchBlob(client: Client, download: Download): Promise<void> {
  const { blob, lock, path, listed } = download;
  await mkdir(dirname(blob), { recursive: true });
  const release = await acquire(lock, client.signal);
  try {
    if (existsSync(blob)) return;
    // Python does not take this lock, so it must not share this name.
    const partial = `${blob}.heed.incomplete`;
    const file = await open(partial, constants.O_RDWR | constants.O_CREAT);
    try {
      for (let tries = 1; ; tries++) {
        await fill(client, file, download);
        if (await matches(file, listed)) break;
        await file.truncate();
        if (tries === 2) throw new Error(`${path} arrived damaged twice: its hash is not the hub's. Try again later`);
      }
      await file.datasync().catch(unlessUnsupported);
    } finally {
      await file.close();
    }
    // Where a file system has no locks, another process may have written the same bytes and got there first.
    await rename(partial, blob).catch((error) => existsSync(blob) || Promise.reject(error));
  } finally {
    release();
  }
}
