// Requests to the Hugging Face hub, and what to tell the user when one fails.
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { clip, conform, listOf, MAX_JSON_BYTES, parseJson } from "../../io/json.js";

/** How often to try in a row with nothing gained, and how long to wait after the first failure. */
const [ATTEMPTS, FIRST_PAUSE_MS] = [4, 100];
const MAX_PAGES = 100;

export const commitHash = z.string().regex(/^[0-9a-f]{40}$/);

/** What the hub says of a file. A large one is known by its SHA-256, and any other by its hash in Git. */
export const listedFile = z.looseObject({
  size: z.int().nonnegative(),
  blob_id: commitHash,
  lfs_sha256: z
    .string()
    .regex(/^[0-9a-f]{64}$/)
    .optional(),
});
export type ListedFile = z.infer<typeof listedFile>;
export type Listing = Map<string, ListedFile>;

const treePage = listOf(
  z.object({
    type: z.string(),
    path: z.string(),
    size: z.number().optional(),
    oid: z.string(),
    lfs: z.object({ oid: z.string(), size: z.number() }).nullish(),
  }),
);

/** A failure that another attempt may not have. */
class Interrupted extends Error {}

/** One model on the hub. */
export class Client {
  readonly #endpoint = (process.env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
  readonly #token = process.env.HF_TOKEN?.trim();
  readonly #idleSeconds = Math.min(Math.max(Number(process.env.HF_HUB_DOWNLOAD_TIMEOUT), 0) || 30, 86_400);
  readonly #origin: string;

  constructor(
    readonly name: string,
    readonly signal?: AbortSignal,
    readonly attempts = ATTEMPTS,
  ) {
    const url = URL.canParse(this.#endpoint) ? new URL(this.#endpoint) : undefined;
    if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
      throw new Error("HF_ENDPOINT must be an address such as https://huggingface.co, with no password in it");
    }
    this.#origin = url.origin;
    // Node's own complaint would quote the token.
    if (this.#token && /[^!-~]/.test(this.#token)) throw new Error("HF_TOKEN has a character that no token has");
  }

  /** The commit that a branch or a tag is at. */
  async commitOf(revision: string): Promise<string> {
    const url = `${this.#endpoint}/api/models/${this.name}/revision/${encodeURIComponent(revision)}`;
    return (await this.#json(url, z.object({ sha: commitHash }))).value.sha;
  }

  /** Every file of a commit. */
  async list(commit: string): Promise<Listing> {
    const listing: Listing = new Map();
    let url: string | undefined = `${this.#endpoint}/api/models/${this.name}/tree/${commit}?recursive=true`;
    for (let page = 0; url; page++) {
      if (page === MAX_PAGES) throw new Error("it has too many files");
      const { value, next }: { value: z.infer<typeof treePage>; next?: string } = await this.#json(url, treePage);
      for (const { path, size, oid, lfs } of value.filter(({ type }) => type === "file")) {
        // The hub hides these hashes from those who may not download the files.
        if (lfs?.oid.startsWith("*")) throw new Error(this.#refusal(403));
        const large = lfs && { lfs_sha256: lfs.oid, lfs_size: lfs.size };
        listing.set(path, conform(listedFile, { size, blob_id: oid, ...large }));
      }
      url = next;
    }
    return listing;
  }

  /** The bytes of a file from `offset` on, or from its start if the server will not resume, with their positions. */
  async *read(commit: string, path: string, offset: number): AsyncGenerator<[Uint8Array, number]> {
    const url = `${this.#endpoint}/${this.name}/resolve/${commit}/${path.split("/").map(encodeURIComponent).join("/")}`;
    const { response, chunks } = await this.#get(url, offset ? { range: `bytes=${offset}-` } : {});
    let position = response.status === 206 ? offset : 0;
    for await (const chunk of chunks) {
      yield [chunk, position];
      position += chunk.length;
    }
  }

  /** Runs `attempt` until it succeeds, or fails for good, or is interrupted several times while `gained()` stands still. */
  async persist<T>(attempt: () => Promise<T>, gained: () => number = () => 0): Promise<T> {
    for (let failures = 0, best = gained(); ; ) {
      try {
        return await attempt();
      } catch (error) {
        this.signal?.throwIfAborted();
        [failures, best] = gained() > best ? [0, gained()] : [failures + 1, best];
        if (!(error instanceof Interrupted) || failures === this.attempts) throw error;
        await sleep(FIRST_PAUSE_MS * 2 ** failures, undefined, { signal: this.signal });
      }
    }
  }

  /** The error for a transfer that stopped early. */
  interrupted(reason: string): Error {
    return new Interrupted(
      `no answer came in full from ${this.#origin} (${clip(reason)}). Check the network and try again: ` +
        "a download goes on from where it stopped. HF_ENDPOINT names a mirror",
    );
  }

  #json<T>(url: string, schema: z.ZodType<T>): Promise<{ value: T; next?: string }> {
    return this.persist(async () => {
      const { response, chunks } = await this.#get(url, {});
      const parts: Uint8Array[] = [];
      let size = 0;
      for await (const chunk of chunks) {
        size += chunk.length;
        if (size > MAX_JSON_BYTES) throw new Error(`the answer from ${this.#origin} is over the limit of 100 MB`);
        parts.push(chunk);
      }
      try {
        const link = /<([^>]*)>;\s*rel="next"/.exec(response.headers.get("link") ?? "")?.[1];
        // A mirror may pass on the hub's own links, and only their queries matter.
        return {
          value: conform(schema, parseJson(Buffer.concat(parts))),
          next: link && new URL(new URL(link, url).search, url).href,
        };
      } catch (cause) {
        throw new Error(`${this.#origin} does not answer as the hub does: ${(cause as Error).message}`, { cause });
      }
    });
  }

  /** `url` is on the hub. `fetch` drops the token for good at the first redirect to another origin. */
  async #get(
    url: string,
    headers: Record<string, string>,
  ): Promise<{ response: Response; chunks: AsyncIterable<Uint8Array> }> {
    this.signal?.throwIfAborted();
    const controller = new AbortController();
    const timer = setTimeout(
      () => controller.abort(new Error(`silent for ${this.#idleSeconds} s`)),
      this.#idleSeconds * 1000,
    );
    const finish = (): void => {
      clearTimeout(timer);
      this.signal?.removeEventListener("abort", finish);
      controller.abort();
    };
    this.signal?.addEventListener("abort", finish);
    const fail = (error: Error): never => {
      const cause = error.cause as NodeJS.ErrnoException | undefined;
      finish();
      throw this.interrupted(cause?.message || cause?.code || error.message);
    };

    const authorization = this.#token && { authorization: `Bearer ${this.#token}` };
    const response = await fetch(url, {
      headers: { ...headers, ...authorization, "user-agent": "heed", "accept-encoding": "identity" },
      signal: controller.signal,
    }).catch(fail);
    if (!response.ok) {
      finish();
      if (response.status >= 500) throw this.interrupted(`status ${response.status}`);
      throw new Error(this.#refusal(response.status, response.headers));
    }
    async function* chunks(): AsyncGenerator<Uint8Array> {
      try {
        for await (const chunk of response.body ?? []) {
          timer.refresh();
          yield chunk;
        }
      } catch (error) {
        fail(error as Error);
      } finally {
        finish();
      }
    }
    return { response, chunks: chunks() };
  }

  #refusal(status: number, headers = new Headers()): string {
    const page = `${this.#endpoint}/${this.name}`;
    const code = headers.get("x-error-code");
    const signIn = this.#token
      ? "check that HF_TOKEN is valid and may read it"
      : "set HF_TOKEN to a token that may read it";
    if (code === "RevisionNotFound") return `it has no such revision (404): ${page} lists its branches and tags`;
    if (code === "EntryNotFound") return "it lists a file that it does not give (404): try again later";
    if (code === "GatedRepo" || status === 403) {
      return `access is refused (${status}). If the model is gated, accept its terms at ${page}, and ${signIn}`;
    }
    // The hub answers 401 to a stranger whether a model is private or does not exist.
    if (status === 401 || status === 404) {
      return `it has no model of that name that you may see (${status}). Check the spelling. If the model is private, ${signIn}`;
    }
    if (status !== 429) return `it answered with status ${status}`;
    const seconds = Number(headers.get("retry-after"));
    const advice = this.#token ? "" : ", or set HF_TOKEN for a higher limit";
    return `it has had too many requests (429). Try again in ${seconds > 0 ? `${seconds} s` : "a few minutes"}${advice}`;
  }
}
