// Replacing several files as one. They are written into a folder, which one rename makes the current set. Then they
// take the place of the old files, and the folder goes. A kill at any point leaves one whole set.
import { createReadStream, existsSync } from "node:fs";
import { link, lstat, mkdir, readdir, rm, rmdir } from "node:fs/promises";
import { join, relative, sep } from "node:path";
import { inheritAccess, rename, syncDirectory, temporaryPath, writeWhole } from "./whole-file.js";

/** The name of that folder. */
export const INCOMING = "model.new";

/** Where to read the files of `directory`: there, unless a replacement is under way or was cut short. */
export function currentSet(directory: string): string {
  return existsSync(join(directory, INCOMING)) ? join(directory, INCOMING) : directory;
}

/** Gives `to` all that is in `from`, with no copy where the file system has hard links. */
async function mirror(from: string, to: string): Promise<void> {
  await mkdir(to, { recursive: true });
  for (const entry of await readdir(from, { withFileTypes: true })) {
    const [source, target] = [join(from, entry.name), join(to, entry.name)];
    if (entry.isDirectory()) await mirror(source, target);
    else await link(source, target).catch(() => writeWhole(target, createReadStream(source)));
  }
  await syncDirectory(to);
}

/** The files at any depth in a folder, with `/` in their names. */
async function filesIn(folder: string): Promise<string[]> {
  const entries = await readdir(folder, { recursive: true, withFileTypes: true });
  return entries
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => relative(folder, join(parentPath, name)).replaceAll(sep, "/"));
}

/** Removes files by name, and the folders that this leaves empty. A link on the way is removed, and never followed. */
export async function removeFiles(directory: string, names: readonly string[]): Promise<void> {
  for (const name of names) {
    const [first, ...rest] = name.split("/");
    const path = join(directory, first);
    const found = await lstat(path).catch(() => undefined);
    if (found?.isDirectory()) {
      if (rest.length > 0) await removeFiles(path, [rest.join("/")]);
      await rmdir(path).catch(() => {}); // only if it is empty
    } else if (found && (rest.length === 0 || found.isSymbolicLink())) await rm(path);
  }
}

async function install(directory: string, old: readonly string[]): Promise<void> {
  const [incoming, spent] = [join(directory, INCOMING), temporaryPath(join(directory, INCOMING))];
  if (!existsSync(incoming)) return;
  // All go before any comes, so that even a program that knows nothing of this never finds a mixture.
  await removeFiles(directory, [...old, ...(await filesIn(incoming))]);
  await mirror(incoming, directory);
  await rename(incoming, spent);
  await rm(spent, { recursive: true });
  await syncDirectory(directory);
}

/** Puts what `write` leaves in the folder that it is given into `directory`, and removes the `old` files. Others stay. */
export async function replaceSet(
  directory: string,
  old: readonly string[],
  write: (folder: string) => Promise<void>,
): Promise<void> {
  await install(directory, old);
  const folder = temporaryPath(join(directory, INCOMING));
  try {
    await mkdir(folder, { recursive: true });
    await write(folder);
    for (const name of await filesIn(folder)) await inheritAccess(join(folder, name), join(directory, name));
    await rename(folder, join(directory, INCOMING));
  } catch (cause) {
    await rm(folder, { recursive: true, force: true }).catch(() => {});
    throw new Error((cause as Error).message.replaceAll(folder, directory), { cause });
  }
  await syncDirectory(directory);
  await install(directory, old);
}
