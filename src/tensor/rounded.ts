// The bfloat16 copies that products read under autocast.

import { changedByRecording, everyRun } from "../native/observers.js";
import { copy, mapInto } from "./kernels.js";
import { activationType } from "./precision.js";
import { Storage } from "./storage.js";
import { Tensor } from "./tensor.js";

function whole(storage: Storage, dtype: "float32" | "bfloat16"): Tensor {
  return new Tensor(storage, dtype, [storage.bytes / (dtype === "float32" ? 4 : 2)], [1], 0);
}

function refresh(storage: Storage): void {
  if (storage.roundedVersion === storage.version) return;
  using from = whole(storage, "float32");
  using to = whole(storage.rounded as Storage, "bfloat16");
  mapInto(to, "copy", from);
  storage.roundedVersion = storage.version;
}

/** x as a product reads it. A parameter's copy is kept, and made again only if the parameter has changed since. */
export function rounded(x: Tensor): Tensor {
  if (activationType(x.dtype) === x.dtype) return x;
  const storage = x.store;
  if (!storage.learned) return copy(x, "bfloat16");
  if (!storage.rounded) {
    storage.rounded = new Storage(storage.bytes / 2, storage.device, true);
    storage.rounded.holders++;
  }
  // A parameter may change between replays too.
  if (changedByRecording(storage)) refresh(storage);
  else everyRun(() => refresh(storage));
  return new Tensor(storage.rounded, "bfloat16", x.shape, x.strides, x.offset);
}

/** The copy of a whole parameter, flat, for a kernel that changes both. Call `changedWithCopy` afterwards. */
export function keptCopy({ store: storage, size }: Tensor): Tensor | undefined {
  return storage.rounded && storage.bytes === 4 * size ? whole(storage.rounded, "bfloat16") : undefined;
}

/** Notes that x has been changed in place, and its `keptCopy` with it. */
export function changedWithCopy({ store: storage }: Tensor, kept: Tensor | undefined): void {
  storage.version++;
  if (!kept) return;
  kept.store.version++;
  storage.roundedVersion = storage.version;
}
