// What every task says about its inputs. The caller's thread uses this too, so nothing here loads the addon.
import { describe } from "../checks/describe.js";
import { checkFunction } from "../checks/options.js";
import { isText } from "../checks/text.js";
import { MAX_LINE_LENGTH } from "../text/limits.js";

/** A fault in one input, which a command reports under the line's number in its file. */
export class InputError extends RangeError {
  /** @param number counted from 1 */
  constructor(
    noun: string,
    readonly number: number,
    readonly problem: string,
  ) {
    super(`${noun} ${number} ${problem}`);
  }
}

/** The length of a text, a pair or a chat. */
export function charactersIn(input: unknown, depth = 2): number {
  if (typeof input === "string") return input.length;
  if (depth === 0 || typeof input !== "object" || input === null) return 0;
  return Object.values(input).reduce((sum: number, part) => sum + charactersIn(part, depth - 1), 0);
}

/** Throws unless `inputs` is an array of what `fits`, which a message calls `expected`. */
export function checkInputs(
  op: string,
  noun: string,
  inputs: readonly unknown[],
  fits: (input: unknown) => boolean = isText,
  expected = "text",
): void {
  if (!Array.isArray(inputs)) throw new TypeError(`${op}: expected an array of ${noun}s, got ${describe(inputs)}`);
  const bad = inputs.findIndex((input) => !fits(input));
  if (bad >= 0) throw new TypeError(`${op}: ${noun} ${bad + 1} is ${describe(inputs[bad])}, not ${expected}`);
  const huge = inputs.findIndex((input) => charactersIn(input) > MAX_LINE_LENGTH);
  if (huge >= 0) throw new InputError(noun, huge + 1, `has more than ${MAX_LINE_LENGTH} characters`);
}

/** Returns `options`, which must be an object. Its keys are checked where they are used. */
export function plain<Options>(op: string, options: Options): Options {
  if (typeof options === "object" && options !== null && !Array.isArray(options)) return options;
  throw new TypeError(`${op}: expected options, got ${describe(options)}`);
}

export function checkSwitch(op: string, name: string, value: boolean | undefined): void {
  if (value === undefined || typeof value === "boolean") return;
  throw new TypeError(`${op}: ${name} must be true or false, got ${describe(value)}`);
}

/** For text that is longer than the model reads. */
export interface ReadingOptions {
  /** Cut it. By default it is an error. */
  truncate?: boolean;
}

/** How a caller hears that an output was cut short. */
export interface LimitOptions {
  /** Called with the index of each input whose output reached the limit on tokens. By default a warning is printed. */
  onLimit?: (index: number) => void;
}

/** The other options, and the function to call for each output that reached its limit. */
export function takeLimit<Options extends LimitOptions>(
  op: string,
  noun: string,
  options: Options,
): [Omit<Options, "onLimit">, (index: number) => void] {
  const warn = (index: number): void =>
    process.emitWarning(`${op}: the output for ${noun} ${index + 1} was cut at its limit, which maxTokens sets`);
  const { onLimit = warn, ...others } = plain(op, options);
  checkFunction(`${op}: onLimit`, onLimit);
  return [others, onLimit];
}
