import { addon } from "../native/addon.js";
import { type Device, deviceNumber } from "../native/devices.js";
import { type Block, type Lender, observers } from "../native/observers.js";

/**
 * Small CPU storages that nothing holds, by size. Taking one again saves two calls into the addon, which cost more than
 * an op on a few elements does.
 */
const SMALL_BYTES = 256;
const MOST_SPARES = 4096;
const spares: Storage[][] = Array.from({ length: SMALL_BYTES + 1 }, () => []);
let spareCount = 0;

/** Returns the spare storages to the pool, so that they do not count as live. */
export function releaseSpares(): void {
  for (const list of spares) for (const { handle } of list.splice(0)) addon.release(handle);
  spareCount = 0;
}

/** Storage that holds whatever its memory held before. */
export function storageFor(bytes: number, device: Device): Storage {
  const spare = bytes <= SMALL_BYTES && device === "cpu" && !observers.recorder ? spares[bytes].pop() : undefined;
  if (!spare) return new Storage(bytes, device);
  spareCount--;
  spare.version++;
  return spare;
}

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
  /** The version at which it held a product of int8, which is less exact than bfloat16. */
  coarseVersion = -1;
  /** Whether it may serve another tensor once it is let go. Not if a recording would take that one for this. */
  reusable: boolean;
  readonly #loan: { lender: Lender; block: Block } | undefined;

  /** With `own`, the memory is its own even inside a recording. */
  constructor(
    readonly bytes: number,
    readonly device: Device,
    own = false,
  ) {
    const lender = observers.recorder?.arena;
    this.reusable = bytes <= SMALL_BYTES && device === "cpu" && !own;
    if (lender && !own) {
      this.#loan = { lender, block: lender.lend(this) };
      this.handle = this.#loan.block.handle;
      return;
    }
    try {
      this.handle = addon.allocate(this, bytes, deviceNumber(device));
    } catch (cause) {
      if (!(cause as { fault?: string }).fault && Number.isSafeInteger(bytes)) throw cause;
      const { liveBytes } = addon.memory(deviceNumber(device));
      throw new RangeError(`out of memory on ${device}: ${bytes} bytes wanted, with ${liveBytes} in use`, { cause });
    }
  }

  get borrowed(): boolean {
    return this.#loan !== undefined;
  }

  release(): void {
    if (--this.holders > 0) return;
    if (this.#loan) this.#loan.lender.takeBack(this.#loan.block);
    else if (this.reusable && !this.learned && spareCount < MOST_SPARES) {
      spares[this.bytes].push(this);
      spareCount++;
    } else addon.release(this.handle);
    this.rounded?.release();
  }
}
