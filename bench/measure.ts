// One workload from start to end. The sides take turns, so that a slow spell of the machine falls on them all.
import { setTimeout as sleep } from "node:timers/promises";
import { memory, resetPeakMemory, synchronize, unfused } from "heed";
import type { Peer } from "./peer.js";
import { type Findings, type Row, rowOf } from "./results.js";
import { type Prepared, prepare, prepareEager } from "./runs.js";
import type { Limit } from "./targets.js";
import { METHODS, timeRound } from "./timing.js";
import type { BenchDevice, TimedKind, Workload } from "./workloads.js";

/** Whom heed is timed against. `tfjs` gives nothing for a workload that TensorFlow.js cannot run. */
export interface Rivals {
  peers: Peer[];
  tfjs?(workload: Workload): Prepared | undefined;
}

/** A side that runs in this process. Its memory is counted apart from what the other sides hold. */
class Side {
  readonly roundsMs: number[] = [];
  peakBytes = 0;
  #heldBytes = 0;
  #prepared?: Prepared;

  constructor(readonly device: BenchDevice) {}

  #watch(work: () => void): void {
    const before = memory(this.device).liveBytes;
    resetPeakMemory();
    work();
    synchronize();
    const { liveBytes, peakBytes } = memory(this.device);
    this.peakBytes = Math.max(this.peakBytes, this.#heldBytes + peakBytes - before);
    this.#heldBytes += liveBytes - before;
  }

  /** Sets up and makes the first call, which pays for fresh pages and so is not timed. False if there is no such work. */
  start(setUp: () => Prepared | undefined): boolean {
    this.#watch(() => {
      this.#prepared = setUp();
      this.#prepared?.run();
      if (this.device === "cuda") this.#prepared?.run(); // a graph is built at its first replay
    });
    return this.#prepared !== undefined;
  }

  call(): void {
    this.#watch(() => this.#prepared?.run());
  }

  async timeRound(): Promise<void> {
    const { run } = this.#prepared as Prepared;
    await sleep(METHODS[this.device].restMs);
    this.#watch(() => this.roundsMs.push(timeRound(run, METHODS[this.device])));
  }

  free(): void {
    for (const x of this.#prepared?.tensors() ?? []) x.dispose();
  }
}

/** The twin holds several matrices of scores, which at a GPU's longer lengths would leave the peer no memory. */
const MOST_TWIN_SCORES = 2 ** 27;

function prepareTwin(workload: Workload<TimedKind>): Prepared | undefined {
  if (workload.suite !== "attention" || workload.kind === "additive") return undefined;
  const [batch, heads, length] = "shape" in workload.settings ? workload.settings.shape : [0, 0, 0];
  if (batch * heads * length ** 2 > MOST_TWIN_SCORES) return undefined;
  const { run, tensors } = prepareEager(workload);
  return { run: () => unfused(() => void run()), tensors };
}

/** Times every side of a workload. */
export async function measure(workload: Workload<TimedKind>, { peers, tfjs }: Rivals, rounds: number): Promise<Row> {
  const { device, dtype } = workload;
  const setUps = {
    heed: () => prepare(workload),
    twin: () => prepareTwin(workload),
    float32: () => (device === "cpu" && dtype === "bfloat16" ? prepare({ ...workload, dtype: "float32" }) : undefined),
    tfjs: () => tfjs?.(workload),
  };
  const own: Record<string, Side> = {};
  const theirs = peers.map(({ python }) => ({
    python,
    roundsMs: [] as number[],
    way: undefined as string | undefined,
  }));
  try {
    for (const [name, setUp] of Object.entries(setUps)) {
      own[name] = new Side(device);
      if (!own[name].start(setUp)) delete own[name];
    }
    for (const peer of peers) await peer.prepare(workload);
    for (let round = 0; round < rounds; round++) {
      for (const side of Object.values(own)) await side.timeRound();
      for (const [i, peer] of peers.entries()) {
        const { ms, way } = await peer.timeRound(METHODS[device]);
        if (theirs[i].roundsMs.every((earlier) => ms < earlier)) theirs[i].way = way;
        theirs[i].roundsMs.push(ms);
      }
    }
  } finally {
    for (const side of Object.values(own)) side.free();
    await Promise.allSettled(peers.map((peer) => peer.free()));
  }
  const { heed, twin, float32 } = own;
  return rowOf(workload, { heed, twin, float32, tfjs: own.tfjs && { roundsMs: own.tfjs.roundsMs }, peers: theirs });
}

/** The most tensor memory that a workload takes, inputs included. */
export function measureMemory(workload: Workload<TimedKind>, limit: Limit): Findings {
  const side = new Side(workload.device);
  try {
    side.start(() => prepareEager(workload));
    // Only from the second step on does the optimiser's state stand beside the activations.
    if (workload.kind === "step") side.call();
    return { limits: [{ ...limit, value: side.peakBytes / 2 ** 20 }] };
  } finally {
    side.free();
  }
}
