// One fine-tuning run with the options in its argument: plain JavaScript, since a TypeScript loader would count in its
// memory. It prints the time of the steps, the peak resident memory, the scores, and the recipe for the peer to follow.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { train } from "heed/translate";

const options = JSON.parse(process.argv[2]);
const { epochs, steps } = await train({ ...options, checkpointEvery: Number.MAX_VALUE, overwrite: true });
const read = (name) => JSON.parse(readFileSync(join(options.out, name), "utf8"));
const { lr, warmup } = read("run.json").options;
const { validLoss, validAccuracy } = epochs.at(-1);
console.log(
  JSON.stringify({
    seconds: epochs.reduce((sum, { seconds }) => sum + seconds, 0),
    peak: 1024 * /VmHWM:\s*(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1],
    ...{ validLoss, validAccuracy },
    recipe: { lr, warmup, steps, epochs: epochs.length, prefix: read("config.json").prefix },
  }),
);
