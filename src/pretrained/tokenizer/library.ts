// Hugging Face's `tokenizers`, whose binary asks more of the system than heed's does.
import { createRequire } from "node:module";
import { basename } from "node:path";
import type * as library from "tokenizers";
import { addon } from "../../native/addon.js";
import { ownFile } from "../../native/own-file.js";

const require = createRequire(ownFile("package.json"));

// Where `import` meets a CommonJS module that throws, Node 20 ends the process even if the error is caught.
function load(): typeof library {
  try {
    return require("tokenizers");
  } catch (cause) {
    // Its own message blames npm, whatever went wrong. The system's reason is the innermost.
    let reason = cause as Error;
    while (reason.cause instanceof Error) reason = reason.cause;
    const cure = process.platform === "win32" ? "\nIt needs Microsoft's Visual C++ Redistributable." : "";
    throw new Error(`cannot load the package tokenizers here: ${reason.message}${cure}`, { cause });
  }
}

export type Tokenizer = library.Tokenizer;
export const Tokenizer: typeof library.Tokenizer = load().Tokenizer;

// Its threads outlive a worker that loaded it, so its code must too.
for (const name of Object.keys(require.cache).map((path) => basename(path))) {
  if (/^tokenizers\..*\.node$/.test(name)) addon.pinLibrary(name);
}
