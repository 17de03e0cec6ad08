// A child process that answers each line of JSON with another, and idles in between.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { z } from "zod";

const Failed = z.object({ error: z.string() });

function parseJson(line: string): unknown {
  try {
    return JSON.parse(line);
  } catch {
    return undefined;
  }
}

/** `name` is what errors call it. */
export class Child {
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #replies: AsyncIterator<string>;
  /** Why the child is gone, once it is. */
  readonly #ending: Promise<string>;

  constructor(
    readonly name: string,
    [program, ...args]: string[],
    env: NodeJS.ProcessEnv,
  ) {
    const child = spawn(program, args, { env });
    let errors = "";
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      errors = (errors + text).slice(-2000);
    });
    // A write to a child that has gone shows up as a missing reply.
    child.stdin.on("error", () => {});
    this.#ending = new Promise((resolve) => {
      child.on("error", ({ message }) => resolve(`could not be started (${message})`));
      child.on("close", (code, signal) => resolve(`ended with ${signal ?? `status ${code}`}\n${errors}`.trim()));
    });
    this.#replies = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    this.#child = child;
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  async ask<Reply>(request: object, schema: z.ZodType<Reply>): Promise<Reply> {
    this.#child.stdin.write(`${JSON.stringify(request)}\n`);
    const { done, value: line } = await this.#replies.next();
    if (done) throw new Error(`${this.name} ${await this.#ending}`);
    const json = parseJson(line);
    const [failure, reply] = [Failed.safeParse(json), schema.safeParse(json)];
    if (failure.success) throw new Error(`${this.name} failed: ${failure.data.error}`);
    if (!reply.success) throw new Error(`${this.name} gave an unexpected reply: ${line}`);
    return reply.data;
  }

  /** Resolves once the child is gone. */
  async stop(): Promise<void> {
    this.#child.stdin.end();
    this.#child.kill();
    await this.#ending;
  }
}
