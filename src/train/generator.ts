import { getRngState, type RngState, setRngState } from "../tensor/random.js";

/** A run's own random numbers, so that it and its caller never disturb each other, even while it awaits. */
export class RunGenerator {
  state: RngState;

  constructor(seed: number) {
    this.state = { seed, calls: 0 };
  }

  /** Calls `fn`, which must not await, with this generator in the place of the program's. */
  use<T>(fn: () => T): T {
    const callers = getRngState();
    setRngState(this.state);
    try {
      return fn();
    } finally {
      this.state = getRngState();
      setRngState(callers);
    }
  }
}
