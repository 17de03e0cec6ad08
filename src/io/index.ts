// heed/io: tensors in files.
export { loadSafetensors, saveSafetensors } from "./safetensors.js";
