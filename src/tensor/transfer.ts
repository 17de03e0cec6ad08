// A tensor's raw bytes, a chunk at a time, so that it may be larger than any one JavaScript buffer.
import { addon } from "../native/addon.js";
import type { Device } from "../native/devices.js";
import { download } from "../native/launch.js";
import { cannotRepeat } from "../native/observers.js";
import { BYTES } from "./dtype.js";
import { contiguous, empty } from "./kernels.js";
import { scope } from "./scope.js";
import type { Tensor } from "./tensor.js";

export const CHUNK_BYTES = 1 << 24;

/** The bytes of x in row-major order. */
export function bytesOf(x: Tensor): Uint8Array[] {
  cannotRepeat("copy a tensor out of its device");
  return scope(() => {
    const dense = contiguous(x);
    const total = x.size * BYTES[x.dtype];
    return Array.from({ length: Math.ceil(total / CHUNK_BYTES) }, (_, i) => {
      const bytes = new Uint8Array(Math.min(CHUNK_BYTES, total - i * CHUNK_BYTES));
      download(dense.store, dense.offset * BYTES[x.dtype] + i * CHUNK_BYTES, bytes);
      return bytes;
    });
  });
}

/** A copy of x on another device. */
export function transfer(x: Tensor, device: Device): Tensor {
  const y = empty(x.shape, { dtype: x.dtype, device });
  for (const [i, bytes] of bytesOf(x).entries()) addon.upload(y.store.handle, i * CHUNK_BYTES, bytes);
  return y;
}
