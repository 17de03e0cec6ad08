// Joining and leaving the other processes that mpirun started, and taking this one's share of its machine.

import { existsSync } from "node:fs";
import { isMainThread } from "node:worker_threads";
import { refuseExtra } from "../checks/options.js";
import { addon, MPI_LIBRARY } from "../native/addon.js";
import { type Device, gpus } from "../native/devices.js";
import { shareCores } from "../native/runtime.js";
import { setDropoutRank } from "../tensor/random.js";

/** This process's place among the ranks: all of them, and those on its machine. */
export interface World {
  rank: number;
  size: number;
  localRank: number;
  localSize: number;
  /** Whether collectives go through MPI and NCCL, as they do even for one rank under mpirun. */
  connected: boolean;
}

const REBUILD =
  "Install CMake and Open MPI (on Debian: cmake, openmpi-bin and libopenmpi-dev), and run " +
  "`HEED_MPI=1 npm rebuild heed`, or in a clone `HEED_MPI=1 npm install`";

/** What a launcher says of this process, if one started it as a rank. PMIx tells a rank only its own number. */
export function launchedAs(
  env: Record<string, string | undefined> = process.env,
): { size: number } | { rank: number } | undefined {
  if (env.OMPI_COMM_WORLD_SIZE) return { size: Number(env.OMPI_COMM_WORLD_SIZE) };
  // The first two names are MPICH's and MVAPICH's. Slurm also gives its names to a task that is alone.
  const size = env.PMI_SIZE ?? env.MV2_COMM_WORLD_SIZE ?? (env.PMIX_RANK && env.SLURM_STEP_NUM_TASKS);
  if (size) return Number(size) > 1 ? { size: Number(size) } : undefined;
  return env.PMIX_RANK ? { rank: Number(env.PMIX_RANK) } : undefined;
}

/** Whether mpirun bound this process to some cores without being asked to. */
function boundByDefault(env = process.env): boolean {
  const asked = Object.keys(env).some((name) => /^OMPI_MCA_.*(binding_policy|cpu_set|cpu_list|rank_?file)/.test(name));
  return "OMPI_MCA_orte_bound_at_launch" in env && !asked && !/pe=/i.test(env.OMPI_MCA_rmaps_base_mapping_policy ?? "");
}

function startMpi(): ReturnType<typeof addon.joinRanks> {
  if (!isMainThread) throw new Error("under mpirun, only a process's main thread can work with the other ranks");
  if (!existsSync(MPI_LIBRARY))
    throw new Error(`a launcher such as mpirun started this heed, which was built without MPI. ${REBUILD}`);
  try {
    return addon.joinRanks(MPI_LIBRARY, boundByDefault());
  } catch (cause) {
    throw new Error(`MPI did not start (${(cause as Error).message}). ${REBUILD}`, { cause });
  }
}

function join(): World {
  const launched = launchedAs();
  if (!launched) return { rank: 0, size: 1, localRank: 0, localSize: 1, connected: false };
  const { sharers, ...place } = startMpi();
  if ("size" in launched ? place.size !== launched.size : place.rank !== launched.rank) {
    const told = "size" in launched ? `${launched.size} ranks were started` : `this is rank ${launched.rank}`;
    throw new Error(`${told}, but MPI sees ${place.size}: use the mpirun of heed's own MPI`);
  }
  // A rank that fails must not wait for the others. When it exits without leaving, mpirun ends them.
  process.on("exit", (status) => status || leave());
  shareCores(sharers, place.localSize);
  setDropoutRank(place.rank);
  return { ...place, connected: true };
}

let joined: World | undefined;

/** Joins the other ranks, the first time. Without mpirun, MPI is not so much as loaded. */
export function world(): World {
  joined ??= join();
  return joined;
}

/** Waits until every rank is leaving, and ends MPI. */
export function leave(): void {
  addon.leaveRanks();
}

/** This rank's own device. The ranks on a machine take one GPU each, counting from the one that is named. */
export function localDevice(device: Device): Device {
  refuseExtra("localDevice", arguments, 1);
  const { localRank, localSize } = world();
  const named = /^cuda(?::(\d+))?$/.exec(device);
  if (!named || localSize === 1) return device;
  const [first, { length }] = [Number(named[1] ?? 0), gpus()];
  // A scheduler may show each rank only its own GPU. With none, opening the device says why.
  if (length === 0 || (length === 1 && process.env.CUDA_VISIBLE_DEVICES)) return device;
  if (first + localSize <= length) return `cuda:${first + localRank}`;
  throw new Error(`${localSize} ranks on this machine need a GPU each, from cuda:${first} on, but it has ${length}`);
}
