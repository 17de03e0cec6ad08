import { addon } from "../native/addon.js";
import type { Device } from "../native/runtime.js";

/** A block of device memory, counted: it returns to the pool when the last tensor that holds it lets go. */
export class Storage {
  readonly handle: number;
  holders = 0;
  /** Goes up with every write in place, so that backward can tell that a saved value has changed. */
  version = 0;

  constructor(
    readonly bytes: number,
    readonly device: Device,
  ) {
    try {
      this.handle = addon.allocate(this, bytes);
    } catch (cause) {
      const { liveBytes } = addon.memory();
      throw new RangeError(`out of memory on ${device}: ${bytes} bytes wanted, with ${liveBytes} in use`, { cause });
    }
  }

  release(): void {
    if (--this.holders === 0) addon.release(this.handle);
  }
}
