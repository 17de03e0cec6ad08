// Standard output, which every command writes through `print`: output that is cut short must not pass for the whole.
import { writeFileSync } from "node:fs";
import { Socket } from "node:net";

function stop({ code, message }: NodeJS.ErrnoException): never {
  // A reader such as `head` may stop listening, which is no failure.
  if (code === "EPIPE") process.exit();
  console.error(`heed: cannot write to standard output: ${message}`);
  process.exit(1);
}

process.stdout.on("error", stop);
// Work goes on when nobody reads its progress any more.
process.stderr.on("error", () => {});

/** Writes all of `text` or ends the process. It resolves once a slow reader has made room for more. */
export function print(text: string): Promise<void> {
  if (process.stdout instanceof Socket) return new Promise((resolve) => process.stdout.write(text, () => resolve()));
  try {
    // To a file, `process.stdout` writes what fits and drops the rest.
    writeFileSync(1, text);
    return Promise.resolve();
  } catch (error) {
    stop(error as Error);
  }
}
