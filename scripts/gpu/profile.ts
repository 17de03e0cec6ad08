// Prints the time of each op in the benchmark's base step on a GPU.
import { profile } from "heed";
import { prepareEager } from "../../bench/runs.js";
import { select, type Workload, workloadsOf } from "../../bench/workloads.js";

const [workload] = select(workloadsOf("cuda"), ["step"], "base");
const { run } = prepareEager(workload as Workload<"step">);
// The first step loads each kernel, and makes the optimiser's state.
profile(run);
console.log(`${workload.name}\n${profile(run)}`);
