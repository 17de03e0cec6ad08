// Each row's speed beside its peer.
import type { Plot } from "heed/plot";
import { ratioBars, stacked } from "../chart.js";
import { comparisonsOf, type Results } from "./results.js";

export function chartOf(results: Results): Plot {
  const bars = comparisonsOf(results).map(({ name, peer, ratio, target }) => ({
    name: `${name} (${peer.runtime})`,
    ratio,
    target,
  }));
  if (bars.length === 0) throw new Error("there is nothing to chart: it takes heed and a peer");
  return stacked(ratioBars("the peer", bars), `${results.processor}, ${results.simd}, threads: ${results.threads}`);
}
