// An option that is misspelt, or borrowed from another library, must not be passed over: it is often a mask.
// Nothing here loads the addon, which heed/text does without. So a tensor is known by its storage, not by its class.
import { describe } from "./describe.js";

/** Returns `options`, which must be a plain object that sets none but the `known` keys. */
export function checkOptions<Options>(op: string, options: Options, known: readonly string[]): Options {
  if (typeof options !== "object" || options === null || Array.isArray(options) || "store" in options) {
    throw new TypeError(
      `${op}: expected options such as { ${known.slice(0, 3).join(", ")} }, got ${describe(options)}`,
    );
  }
  for (const key in options) {
    if (known.includes(key) || options[key] === undefined) continue;
    throw new TypeError(`${op}: unknown option "${key}": expected ${known.join(", ")}`);
  }
  return options;
}

/** Returns `value`, which must be a whole number from `least` to `most`, and one that a double holds exactly. */
export function checkCount(op: string, name: string, value: number, least: number, most = Infinity): number {
  if (Number.isSafeInteger(value) && value >= least && value <= most) return value;
  const limit = most < Infinity ? most : Number.isInteger(value) && value > Number.MAX_SAFE_INTEGER && "2^53 - 1";
  const from = least > -Infinity;
  const bounds =
    limit === false ? (from ? `, ${least} or more` : "") : `${from ? ` from ${least}` : " up"} to ${limit}`;
  throw new RangeError(`${op}: ${name} must be a whole number${bounds}, got ${describe(value)}`);
}

/**
 * Throws if a call has more than `most` arguments. `what` names the next one, if PyTorch has it. The key and the collection
 * that `map`, `reduce` and `forEach` add are nobody's options, and may come.
 */
export function refuseExtra(op: string, args: ArrayLike<unknown>, most: number, what?: string): void {
  if (args.length <= most) return;
  const all = Array.from(args);
  const extra = all.slice(most).find((arg) => arg !== undefined);
  const [element, index, list] = all.slice(-3);
  const isCallback = Array.isArray(list)
    ? typeof index === "number" && list[index] === element
    : (list instanceof Map || list instanceof Set) && list.has(index);
  if (extra === undefined || isCallback) return;
  const takes = what ? `no ${what}` : `${most}, so not ${describe(extra)}`;
  throw new TypeError(`${op}: too many arguments: it takes ${takes}`);
}

/** Throws unless `value` can be called. */
export function checkFunction(op: string, value: unknown): void {
  if (typeof value !== "function") throw new TypeError(`${op}: expected a function, got ${describe(value)}`);
}
