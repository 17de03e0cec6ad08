// `heed train` as a process: signals, kills and a disk with no room.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { source, target } from "../train/helpers.js";
import { metricsOf, newPlace, weightsOf } from "../train/runs.js";

const MAIN = join(import.meta.dirname, "../../dist/cli/main.js");
const FLAGS = "--d-model 8 --heads 2 --d-ff 8 --layers 1 --batch-tokens 4 --epochs 20 --warmup 9 --resume".split(" ");
const command = (out, ...more) => [
  MAIN,
  "train",
  "--source",
  source,
  "--target",
  target,
  "--out",
  out,
  ...FLAGS,
  ...more,
];
const heed = (...args) => spawnSync(process.execPath, command(...args), { encoding: "utf8" });

/** Trains until the metrics have `lines` lines, and then sends `signal`. A checkpoint at every step keeps it slow. */
async function interrupt(out, lines, signal) {
  const child = spawn(process.execPath, command(out, "--checkpoint-every", "0"));
  const [metrics, closed] = [join(out, "metrics.jsonl"), once(child, "close")];
  let stderr = "";
  child.stderr.on("data", (text) => (stderr += text));
  const written = () => (existsSync(metrics) ? readFileSync(metrics, "utf8").split("\n").length : 0);
  while (child.exitCode === null && written() <= lines) await setTimeout(2);
  child.kill(signal);
  const [status, killedBy] = await closed;
  return { ended: status ?? killedBy, stderr };
}

test("Ctrl-C, SIGKILL, a full disk, SIGTERM, a hang-up and a closed pipe in turn end in the model of an unbroken run", async () => {
  const [out, unbroken] = [join(newPlace(), "myRun"), newPlace()];
  const checkpoints = () => readdirSync(join(out, "checkpoints")).filter((name) => /^step-\d+$/.test(name));
  const { ended, stderr } = await interrupt(out, 4, "SIGINT");
  const [, step] = /Stopped after step (\d+)\. .* --resume/.exec(stderr);
  assert.equal(
    [ended, checkpoints().at(-1), metricsOf(out).at(-1).step],
    [130, `step-${step.padStart(6, "0")}`, Number(step)],
  );
  assert.is((await interrupt(out, metricsOf(out).length + 4, "SIGKILL")).ended, "SIGKILL");

  // With files limited to 24 KiB, the weights fit and the optimiser's state does not.
  const before = checkpoints();
  const limited = [
    "-c",
    'ulimit -f 24; exec "$@"',
    "bash",
    process.execPath,
    ...command(out, "--checkpoint-every", "0"),
  ];
  const full = spawnSync("bash", limited, { encoding: "utf8" });
  assert.match(
    full.stderr,
    /Resuming after step.*heed: cannot save .*step-\d+: EFBIG.* --resume continues the run\n$/s,
  );
  assert.equal([full.status, readdirSync(join(out, "checkpoints"))], [1, before]);

  assert.is((await interrupt(out, metricsOf(out).length + 4, "SIGTERM")).ended, 143);
  assert.is((await interrupt(out, metricsOf(out).length + 4, "SIGHUP")).ended, 129);
  assert.is(checkpoints().at(-1), `step-${String(metricsOf(out).at(-1).step).padStart(6, "0")}`);
  assert.match(
    heed(out, "--lr", "0.5").stderr,
    /^heed: --lr: the run that is being resumed has 0.01, not 0.5; see .*\/myRun\/run.json\n$/,
  );
  const unread = spawn(process.execPath, command(out, "--profile"));
  for (const stream of [unread.stdout, unread.stderr]) stream.destroy();
  assert.equal(await once(unread, "close"), [0, null]);
  assert.match(heed(unbroken).stderr, "Saved the model");
  assert.ok(weightsOf(out).equals(weightsOf(unbroken)));
  assert.equal(metricsOf(out), metricsOf(unbroken));
});

test.run();
