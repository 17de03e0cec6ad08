import { addon } from "../native/addon.js";
import { type Device, deviceNumber } from "../native/devices.js";

/** A block of device memory, counted: it returns to the pool when the last tensor that holds it lets go. */
export class Storage {
  readonly handle: number;
  holders = 0;
  /** Goes up with every write in place, so that backward can tell that a saved value has changed. */
  version = 0;
  /** Whether it holds a parameter; and if so, its bfloat16 copy and the version that was copied. See rounded.ts. */
  learned = false;
  rounded: Storage | undefined;
  roundedVersion = -1;

  constructor(
    readonly bytes: number,
    readonly device: Device,
  ) {
    try {
      this.handle = addon.allocate(this, bytes, deviceNumber(device));
    } catch (cause) {
      if (!(cause as { fault?: string }).fault) throw cause;
      const { liveBytes } = addon.memory(deviceNumber(device));
      throw new RangeError(`out of memory on ${device}: ${bytes} bytes wanted, with ${liveBytes} in use`, { cause });
    }
  }

  release(): void {
    if (--this.holders > 0) return;
    addon.release(this.handle);
    this.rounded?.release();
  }
}
