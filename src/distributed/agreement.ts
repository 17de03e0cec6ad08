// How ranks come to the same decisions. Each function must be called by all of them, and costs nothing in one alone.
import { deserialize, serialize } from "node:v8";
import { addon } from "../native/addon.js";
import { download } from "../native/launch.js";
import { tensor } from "../tensor/create.js";
import { empty } from "../tensor/kernels.js";
import { scope } from "../tensor/scope.js";
import { allReduce, broadcast } from "./collectives.js";
import { world } from "./world.js";

/** For each of `values`, what every rank has in its place. No GPU is waited for. */
export function allGather(...values: (number | boolean)[]): number[][] {
  const { rank, size } = world();
  if (size === 1) return values.map((value) => [Number(value)]);
  const table = values.map((value) => new Float64Array(size).fill(Number(value), rank, rank + 1));
  return scope(() => allReduce(tensor(table)).toArray()) as number[][];
}

/** A copy of the `value` that rank `root` gives, which may hold anything that `structuredClone` copies. */
export function share<T>(value: T | undefined, root = 0): T {
  const { rank, size } = world();
  if (size === 1) return value as T;
  const own = rank === root ? serialize(value) : undefined;
  const [lengths] = allGather(own?.length ?? 0);
  using carrier = empty([lengths[root]], { dtype: "bool", device: "cpu" });
  if (own) addon.upload(carrier.store.handle, 0, own);
  broadcast(carrier, root);
  if (own) return value as T;
  const bytes = new Uint8Array(carrier.size);
  download(carrier.store, 0, bytes);
  return deserialize(bytes);
}

let lastShared: { error: unknown } | undefined;

/** Whether every rank is throwing this error, so that none is left waiting and one alone need report it. */
export function isShared(error: unknown): boolean {
  return lastShared !== undefined && lastShared.error === error;
}

/** Runs `fn`, which must call no collective. If it throws on any rank, this throws on all of them. */
export async function together<T>(fn: () => T | Promise<T>): Promise<T> {
  const [outcome] = await Promise.allSettled([(async () => fn())()]);
  const [failed] = allGather(outcome.status === "rejected");
  const first = failed.indexOf(1);
  if (outcome.status === "fulfilled" && first < 0) return outcome.value;
  const own = outcome.status === "rejected" ? outcome.reason : undefined;
  // An error travels as its message. A signal's reason may also be a plain value.
  const theirs = share(Object(own) === own ? { message: String(own.message ?? own) } : own, first);
  const copy = Object(theirs) === theirs ? new Error(`rank ${first}: ${theirs.message}`) : theirs;
  lastShared = { error: outcome.status === "rejected" ? own : copy };
  throw lastShared.error;
}

/** `together`, where only rank 0 runs `fn` and has its result. The others wait for it. */
export function onRankZero<T>(fn: () => Promise<T>): Promise<T | undefined> {
  return together(() => (world().rank === 0 ? fn() : undefined));
}
