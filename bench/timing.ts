// One round of timing. `time_round` in peer.py takes the same steps, with the numbers that it is sent from here.
import { synchronize } from "heed";
import { Bench } from "tinybench";

export const METHOD = {
  /** A sample is as many calls as take this long. */
  sampleMs: 40,
  /** A round is the median of `count` samples if a call takes less than `belowMs`. A slower call is timed once. */
  samples: [
    { belowMs: 100, count: 5 },
    { belowMs: 1000, count: 3 },
  ],
};

/** The milliseconds that a call takes: the median over `samples` runs of `calls` calls each. */
function sample(run: () => unknown, calls: number, samples: number): number {
  const batch = (): void => {
    for (let call = 0; call < calls; call++) run();
    synchronize();
  };
  // Without `async: false`, tinybench makes an extra call to find out.
  const bench = new Bench({ iterations: samples, time: 0, warmup: false, throws: true });
  const [{ result }] = bench.add("batch", batch, { async: false }).runSync();
  if (result.state !== "completed") throw new Error(`the timing ended as "${result.state}"`);
  return result.latency.p50 / calls;
}

/** The milliseconds that a call of `run` takes. Finding the size of a sample also warms the caches and the threads. */
export function timeRound(run: () => unknown): number {
  let calls = 1;
  let ms = sample(run, calls, 1);
  while (calls * ms < METHOD.sampleMs) {
    calls = Math.ceil((1.1 * METHOD.sampleMs) / ms);
    ms = sample(run, calls, 1);
  }
  const samples = METHOD.samples.find(({ belowMs }) => ms < belowMs);
  return samples ? sample(run, calls, samples.count) : ms;
}
