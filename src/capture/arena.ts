// The private memory of one captured function. A replay writes to the very blocks that its recording did, so they
// cannot go back to the device's pool. Its recordings never run at the same time, so they can share them.
import type { Lender } from "../native/observers.js";
import { Storage } from "../tensor/storage.js";

export class Arena implements Lender {
  /** The storages that hold a block now. */
  readonly borrowers = new Map<Storage, Storage>();
  /** Last freed last, since that one is likeliest to be in cache. */
  readonly #free: Storage[] = [];
  #closed = false;

  lend(borrower: Storage): Storage {
    const { bytes, device } = borrower;
    const fits = (block: Storage): boolean =>
      block.device === device && block.bytes >= bytes && block.bytes <= 1.5 * bytes + 256;
    const at = this.#free.findLastIndex(fits);
    // Rounded up by at most an eighth, so that recordings of nearly one shape fit the same blocks.
    const unit = 2 ** Math.max(3, Math.floor(Math.log2(bytes || 1)) - 3);
    const block = at < 0 ? new Storage(Math.ceil(bytes / unit) * unit, device, true) : this.#free.splice(at, 1)[0];
    block.holders = 1;
    this.borrowers.set(block, borrower);
    return block;
  }

  takeBack(block: Storage): void {
    this.borrowers.delete(block);
    if (this.#closed) block.release();
    else this.#free.push(block);
  }

  /** Frees every block: at once, or if it is on loan, when it comes back. */
  close(): void {
    this.#closed = true;
    for (const block of this.#free.splice(0)) block.release();
  }
}
