// Prints a `Machine` as JSON, or fails with the reason why heed has no GPU here.
import { gpuProblem, gpus } from "../../src/native/devices.js";
import { FAMILIES } from "../../test/cuda/smoke.js";

const problem = gpuProblem();
if (problem) {
  console.error(problem);
  process.exit(1);
}
const [gpu] = gpus();
console.log(JSON.stringify({ gpu, simulated: gpu.name === "Simulated GPU", families: Object.keys(FAMILIES) }));
