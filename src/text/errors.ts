const CAUSES = new Map([
  ["ENOENT", "no such file or directory"],
  ["EISDIR", "is a directory, not a file"],
  ["EACCES", "permission denied"],
  ["ENOSPC", "no space left on the device"],
  ["Z_DATA_ERROR", "is damaged, or is not gzipped as its name says"],
  ["Z_BUF_ERROR", "is cut off"],
]);

/** Restates a failure to read or write as "name: cause". Node leaves the name out of some of its own messages. */
export function fileError(name: string, cause: unknown): Error {
  const { code, message } = cause as NodeJS.ErrnoException;
  return new Error(`${name}: ${CAUSES.get(code ?? "") ?? message}`, { cause });
}
