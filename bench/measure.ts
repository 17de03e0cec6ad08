// One workload from start to end. The sides take turns, so that a slow spell of the machine falls on them all.
import { setTimeout as sleep } from "node:timers/promises";
import { memory, resetPeakMemory, synchronize, unfused } from "heed";
import type { Peer } from "./peer.js";
import { type Row, rowOf } from "./results.js";
import { prepare } from "./runs.js";
import { timeRound } from "./timing.js";
import type { Workload } from "./workloads.js";

/** Ample for heed's threads to stop spinning. A peer waits for its own before it replies. */
const PAUSE_MS = 20;

export async function measure(workload: Workload, peers: Peer[], rounds: number): Promise<Row> {
  const before = memory(workload.device).liveBytes;
  const { run, tensors } = prepare(workload);
  const runs = workload.suite === "attention" ? [run, () => unfused(() => void run())] : [run];

  // The first call pays for fresh pages, so it is not timed. It gives the peak, inputs included.
  const own = runs.map((each) => {
    resetPeakMemory();
    each();
    synchronize();
    return { peakBytes: memory(workload.device).peakBytes - before, roundsMs: [] as number[] };
  });
  const theirs = peers.map(({ python }) => ({ python, roundsMs: [] as number[] }));
  for (const peer of peers) await peer.prepare(workload);

  for (let round = 0; round < rounds; round++) {
    for (const [i, each] of runs.entries()) own[i].roundsMs.push(timeRound(each));
    await sleep(PAUSE_MS);
    for (const [i, peer] of peers.entries()) theirs[i].roundsMs.push(await peer.timeRound());
  }

  for (const x of tensors()) x.dispose();
  for (const peer of peers) await peer.free();
  return rowOf(workload, { heed: own[0], twin: own[1], peers: theirs });
}
