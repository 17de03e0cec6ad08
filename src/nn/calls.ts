// The calls of modules that are under way. A cache reads from them where a pass ends, and which layer is asking.
import { scopeHolding } from "../tensor/scope.js";

/** One call of a `forward`. */
export interface Call {
  readonly module: object;
  /** How many calls had begun before it. */
  readonly serial: number;
  /** Each is told, as the call ends, whether it returned. */
  endings?: ((returned: boolean) => void)[];
}

/** `running` has the outermost first. */
export const calls: { running: Call[]; begun: number } = { running: [], begun: 0 };

/** Runs `fn` as a call of `module`, in a scope that leaves alone the tensors that it stores in `holders`. */
export function asCall<T>(name: string, module: object, holders: unknown[] | undefined, fn: (call: Call) => T): T {
  const call: Call = { module, serial: calls.begun++ };
  let returned = false;
  calls.running.push(call);
  try {
    const result = scopeHolding(name, holders, () => fn(call));
    returned = true;
    return result;
  } finally {
    calls.running.pop();
    if (call.endings) endAll(call.endings, returned);
  }
}

function endAll([first, ...rest]: NonNullable<Call["endings"]>, returned: boolean): void {
  try {
    first?.(returned);
  } catch (error) {
    returned = false;
    throw error;
  } finally {
    if (rest.length > 0) endAll(rest, returned);
  }
}
