// Trains with the options in its argument, and reports how that ended and a digest of the weights after every step.
// `fault` is { rank, step, kind }: once it has taken that step, that rank stops, or is killed.
import { createHash } from "node:crypto";
import { rank } from "heed/distributed";
import { train } from "heed/translate";
import { PendingLosses } from "../../../dist/train/losses.js";
import { Trainer } from "../../../dist/train/trainer.js";
import { report } from "./report.js";

const { fault, ...options } = JSON.parse(process.argv[2]);
const [hash, stop, events] = [createHash("sha256"), new AbortController(), []];
let [model, steps] = [undefined, 0];

const { run } = Trainer.prototype;
Trainer.prototype.run = function () {
  model = this.objective.model;
  return run.call(this);
};

const { add } = PendingLosses.prototype;
PendingLosses.prototype.add = function (...args) {
  for (const x of model.parameters()) hash.update(x.data());
  add.apply(this, args);
  if (++steps !== fault?.step || rank !== fault.rank) return;
  if (fault.kind === "stop") stop.abort(new Error("enough"));
  if (fault.kind === "kill") process.kill(process.pid, "SIGKILL");
};

const outcome = await train({ ...options, signal: stop.signal, onEvent: (event) => events.push(event) }).catch(
  (error) => ({ error: error.message }),
);
const start = events.find(({ type }) => type === "start");
report({
  ...outcome,
  taken: steps,
  start,
  device: model?.parameters()[0].device,
  digest: hash.digest("hex"),
});
