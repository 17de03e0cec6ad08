// A lock that the operating system holds, and so lets go of however its process ends.
import { closeSync, fstatSync, openSync, rmSync, statSync } from "node:fs";
import { addon } from "../native/addon.js";

/** Makes and locks the file `path`, and returns what removes it again: or nothing, if somebody else has it. */
export function tryLock(path: string): (() => void) | undefined {
  const file = openSync(path, "a+"); // Windows cannot lock a file that is open for appending alone
  // Its last holder may have removed it between the opening and the locking.
  if (!addon.lockFile(file) || statSync(path, { throwIfNoEntry: false })?.ino !== fstatSync(file).ino) {
    return void closeSync(file);
  }
  return () => {
    rmSync(path, { force: true });
    closeSync(file);
  };
}
