// The files that heed opens by path, which a bundler cannot see and so leaves behind.
import { join } from "node:path";

export const BUNDLED = "If this program is a bundle, mark heed as external, so that it is loaded from node_modules.";

/** The path of a file of the package. A CommonJS bundle has no `import.meta`. */
export function ownFile(name: string): string {
  return join(import.meta.dirname ?? __dirname, "../..", name);
}
