// A model directory may come from anyone, and an archive or a repository can carry links, pipes and devices.
import { existsSync, realpathSync } from "node:fs";
import { readlink, realpath, stat } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join, resolve, sep } from "node:path";

/** The cache of downloaded models, where Python's huggingface_hub has it. */
export function hubCache(): string {
  const { HF_HUB_CACHE, HF_HOME, XDG_CACHE_HOME } = process.env;
  const path = HF_HUB_CACHE || join(HF_HOME || join(XDG_CACHE_HOME || "~/.cache", "huggingface"), "hub");
  return resolve(path.replace(/^~(?=$|[/\\])/, homedir));
}

/** Where a path leads, whatever links it goes through, even if its end does not exist yet. */
export function realPath(path: string): string {
  const whole = resolve(path);
  if (existsSync(whole)) return realpathSync.native(whole);
  return dirname(whole) === whole ? whole : join(realPath(dirname(whole)), basename(whole));
}

/**
 * Whether a file of a cached snapshot is a link to a blob of its own model. A blob may be a link again: to anywhere if
 * this is the user's own cache, and otherwise only to a file that is named by a hash, as no secret is.
 */
async function linksToBlob(root: string, path: string, real: string): Promise<boolean> {
  const repository = /^(.*[/\\]models--[^/\\]+)[/\\]snapshots[/\\]/.exec(root)?.[1];
  const target = await readlink(path).catch(() => undefined);
  if (!repository || !target) return false;
  if (dirname(resolve(await realpath(dirname(path)), target)) !== join(repository, "blobs")) return false;
  if (/^[0-9a-f]{40,64}$/.test(basename(real))) return true;
  if (dirname(real) === join(repository, "blobs")) return true;
  return dirname(repository) === (await realpath(hubCache()).catch(() => undefined));
}

/** The path of `name` in `directory`, which must be an ordinary file there or a link to one. */
export async function fileInside(directory: string, name: string): Promise<string> {
  const path = join(directory, name);
  try {
    const [root, real] = [await realpath(join(directory, ".")), await realpath(path)];
    if (!real.startsWith(join(root, sep)) && !(await linksToBlob(root, path, real))) {
      throw new Error("it is a link that leads out of its directory; `cp -rL` makes a copy that has no links");
    }
    if (!(await stat(real)).isFile()) throw new Error("it is not an ordinary file");
    return path;
  } catch (cause) {
    throw new Error(`cannot load ${path}: ${(cause as Error).message}`, { cause });
  }
}
