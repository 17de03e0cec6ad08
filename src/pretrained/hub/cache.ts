// A model in the cache that heed shares with Python's huggingface_hub:
//
//   models--OWNER--NAME/refs/REVISION       a commit
//                       trees/COMMIT.json   every file that the commit has on the hub
//                       snapshots/COMMIT/   links to the blobs of those that were fetched
//                       blobs/HASH
import { existsSync } from "node:fs";
import { copyFile, mkdir, readFile, symlink } from "node:fs/promises";
import { dirname, join, posix, relative } from "node:path";
import { z } from "zod";
import { hubCache } from "../../io/inside.js";
import { clip } from "../../io/json.js";
import { rename, temporaryPath, writeJson, writeWhole } from "../../io/whole-file.js";
import { has, readIndex, readSettings, readStages, SETTINGS_FILES, VOCABULARY_FILES, WEIGHT_FILES } from "../folder.js";
import { Client, commitHash, type ListedFile, type Listing, listedFile } from "./client.js";

/** How far a download is. `done` and `total` count the bytes of all the files that are known to be needed. */
export interface DownloadProgress {
  file: string;
  done: number;
  total: number;
}

/** Options for a model that may have to be downloaded. */
export interface HubOptions {
  /** A branch, a tag or a commit. By default, "main". */
  revision?: string;
  onProgress?: (progress: DownloadProgress) => void;
  /** Stops a download, which a later call resumes. */
  signal?: AbortSignal;
}

const treeFile = z.object({ format_version: z.literal(1), files: z.record(z.string(), listedFile) });

const isOffline = (): boolean => /^(1|on|yes|true)$/i.test(process.env.HF_HUB_OFFLINE ?? "");

async function writeBelow(path: string, write: (path: string) => Promise<void>): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  await write(path);
}

/** The best form of weights that a folder of the commit has, unless another is here already. */
function weightsIn(folder: string, snapshot: string, listing: Listing): string[] {
  const listed = WEIGHT_FILES.map((name) => posix.join(folder, name)).filter((name) => listing.has(name));
  return [...listed.filter((name) => has(snapshot, name)), ...listed].slice(0, 1);
}

/** The files that a model needs, in rounds: those of one round, once they are here, say what the next must be. */
async function* neededFiles(snapshot: string, listing: Listing, accept: Acceptor): AsyncGenerator<string[]> {
  const listed = (names: string[]): string[] => names.filter((name) => listing.has(name));
  yield listed(["config.json", "adapter_config.json", "modules.json"]);
  await accept(snapshot);
  const [weights] = weightsIn("", snapshot, listing);
  if (!weights) throw new Error("the model has no weights in safetensors or in pytorch_model.bin");
  const sharded = weights.endsWith(".json");
  if (sharded) yield [weights];
  const shards = sharded ? Object.values(await readIndex(snapshot, weights)) : [weights];
  const folders = ((await readStages(snapshot)) ?? []).map(({ path }) => path).filter(Boolean);
  const stages = folders.flatMap((folder) => [`${folder}/config.json`, ...weightsIn(folder, snapshot, listing)]);
  const vocabulary = listing.has("tokenizer.json") && !listing.has("source.spm") ? [] : VOCABULARY_FILES;
  const ofAdapter = listing.has("adapter_config.json") ? ["labels.json", "prefix.json"] : [];
  yield [...listed([...SETTINGS_FILES, ...vocabulary, ...ofAdapter, ...stages]), ...new Set(shards)];
}

/** Throws if the config in a folder is of a model that heed cannot run, so that its weights are never fetched. */
export type Acceptor = (directory: string) => Promise<unknown>;

/** The folder of a snapshot that has all that the model needs. A model that is here costs no request. */
export async function snapshotOf(name: string, accept: Acceptor, options: HubOptions): Promise<string> {
  const { revision = "main", onProgress, signal } = options;
  const folder = `models--${name.replace("/", "--")}`;
  const root = join(hubCache(), folder);
  function connect(lacking: string, attempts?: number): Client {
    if (!isOffline()) return new Client(name, signal, attempts);
    throw new Error(`${lacking}, and HF_HUB_OFFLINE is set: unset it to download the model`);
  }

  const ref = join(root, "refs", revision);
  const pinned = commitHash.safeParse(revision).data;
  const known = pinned ?? commitHash.safeParse((await readFile(ref, "utf8").catch(() => "")).trim()).data;
  const absent = `the cache in ${hubCache()} lacks it`;
  const commit = known ?? (await connect(absent).commitOf(revision));
  const snapshot = join(root, "snapshots", commit);

  const tree = `trees/${commit}.json`;
  const stored = await readSettings(root, tree, treeFile).catch(() => undefined);
  let listing: Listing = new Map(Object.entries(stored?.files ?? {}));
  if (!stored) {
    const usable = has(snapshot, "config.json") && WEIGHT_FILES.some((file) => has(snapshot, file));
    try {
      listing = await connect(absent, usable ? 1 : undefined).list(commit);
    } catch (error) {
      // An older huggingface_hub keeps no list. Without the hub, what it fetched is all there is to go by.
      if (usable && !signal?.aborted) return snapshot;
      throw error;
    }
    const contents = { format_version: 1, files: Object.fromEntries(listing) };
    // The list only saves a request, and a cache may be read-only.
    await writeBelow(join(root, tree), (path) => writeJson(path, contents)).catch(() => {});
  }

  let [before, total] = [0, 0];
  for await (const round of neededFiles(snapshot, listing, accept)) {
    const missing = round.filter((path) => !has(snapshot, path));
    const unlisted = missing.find((path) => !listing.has(path));
    if (unlisted) throw new Error(`its index names ${clip(unlisted)}, which the hub does not have`);
    const files = [...new Set(missing)].map((path) => ({ path, listed: listing.get(path) as ListedFile }));
    total += files.reduce((sum, { listed }) => sum + listed.size, 0);
    for (const { path, listed } of files) {
      const hash = listed.lfs_sha256 ?? listed.blob_id;
      const [blob, lock] = [join(root, "blobs", hash), join(hubCache(), ".locks", folder, `${hash}.heed`)];
      const report = (done: number): void => onProgress?.({ file: path, done: before + done, total });
      if (!existsSync(blob)) {
        const client = connect(`the cache lacks its ${path}`);
        await (await import("./download.js")).fetchBlob(client, { commit, path, listed, blob, lock, report });
      }
      await writeBelow(join(snapshot, path), async (link) => {
        const temporary = temporaryPath(link);
        // Windows lets few users make links.
        await symlink(relative(dirname(link), blob), temporary).catch(() => copyFile(blob, temporary));
        await rename(temporary, link);
      });
      report(listed.size);
      before += listed.size;
    }
  }
  if (!known) await writeBelow(ref, (path) => writeWhole(path, commit));
  return snapshot;
}
