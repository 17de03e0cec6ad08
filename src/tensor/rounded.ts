// The bfloat16 copies that products read under autocast.
import { copy, mapInto } from "./kernels.js";
import { activationType } from "./precision.js";
import { Storage } from "./storage.js";
import { Tensor } from "./tensor.js";

function whole(storage: Storage, dtype: "float32" | "bfloat16"): Tensor {
  return new Tensor(storage, dtype, [storage.bytes / (dtype === "float32" ? 4 : 2)], [1], 0);
}

/** x as a product reads it. A parameter's copy is kept, and made again only if the parameter has changed since. */
export function rounded(x: Tensor): Tensor {
  if (activationType(x.dtype) === x.dtype) return x;
  const { storage } = x;
  if (!storage.learned) return copy(x, "bfloat16");
  if (!storage.rounded) {
    storage.rounded = new Storage(storage.bytes / 2, storage.device);
    storage.rounded.holders++;
  }
  if (storage.roundedVersion !== storage.version) {
    mapInto(whole(storage.rounded, "bfloat16"), "copy", whole(storage, "float32"));
    storage.roundedVersion = storage.version;
  }
  return new Tensor(storage.rounded, "bfloat16", x.shape, x.strides, x.offset);
}

/** Calls `update`, which changes all of x in place and writes the same values to x's copy, if it is given one. */
export function updateWithCopy(x: Tensor, update: (copy: Tensor | undefined) => void): void {
  const { storage } = x;
  const kept = storage.bytes === 4 * x.size ? storage.rounded : undefined;
  update(kept && whole(kept, "bfloat16"));
  storage.version++;
  if (!kept) return;
  kept.version++;
  storage.roundedVersion = storage.version;
}
