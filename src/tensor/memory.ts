// How much memory tensors take.

import { refuseExtra } from "../checks/options.js";
import { addon, type MemoryUse } from "../native/addon.js";
import { checkDevice, type Device, deviceNumber } from "../native/devices.js";
import { releaseSpares } from "./storage.js";

/** The memory that this thread's tensors take on a device. */
export function memory(device: Device = "cpu"): MemoryUse {
  refuseExtra("memory", arguments, 1);
  releaseSpares();
  return addon.memory(deviceNumber(checkDevice(device)));
}

/** Starts `peakBytes` again from what is live now, on every device. */
export function resetPeakMemory(): void {
  refuseExtra("resetPeakMemory", arguments, 0);
  releaseSpares();
  addon.resetPeak();
}

/** Gives the system back the freed memory that the pool keeps for reuse, on one device or on all. */
export function releaseMemory(device?: Device): void {
  refuseExtra("releaseMemory", arguments, 1);
  const number = device === undefined ? undefined : deviceNumber(checkDevice(device));
  releaseSpares();
  addon.releaseMemory(number);
}
