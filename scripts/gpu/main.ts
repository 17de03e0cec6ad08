// What run.sh starts. It never loads the addon itself, so nothing that a kernel does can keep it from reporting.
import { resolve } from "node:path";
import { Session, type Stage } from "./session.js";
import { type Machine, ROOT, script, stagesOf } from "./stages.js";

const [PASSED, FAILED, UNPROVEN] = [0, 1, 2];

async function main(out: string, asked: string[]): Promise<number> {
  const machine: Machine = { gpu: null, simulated: false, families: [] };
  const stages = stagesOf(asked, machine, out);
  const stop = new AbortController();
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => stop.abort());
  const heading = {
    passed: false,
    gpu: machine.gpu,
    simulated: false,
    generalKernelsOnly: process.env.HEED_CUDA_GENERAL === "1",
  };
  const session = new Session(out, ROOT, heading, stop.signal);

  const probe: Stage = {
    name: "gpu",
    seconds: 15,
    async work({ run }) {
      Object.assign(machine, JSON.parse(await run("gpu", script("scripts/gpu/probe.ts"))));
      Object.assign(heading, { gpu: machine.gpu, simulated: machine.simulated });
    },
  };
  // A new build may be the cure for an addon that does not load here, so one that comes first precedes the probe.
  const early = stages[0].name === "build" ? stages.splice(0, 1) : [];
  const [built] = await session.take(early);
  if (!built || built.status === "passed") await session.take([probe]);
  if (machine.gpu) await session.take(stages);

  const statuses = session.outcomes.map(({ status }) => status);
  const failed = !machine.gpu || statuses.some((status) => status !== "passed" && status !== "incomplete");
  const status = failed ? FAILED : machine.simulated || statuses.includes("incomplete") ? UNPROVEN : PASSED;
  heading.passed = status === PASSED;
  session.save();
  session.say(
    `\n${machine.gpu ? `${machine.gpu.name}: ` : ""}${session.outcomes.map((o) => `${o.name} ${o.status}`).join(", ")}. See ${out}`,
  );
  return status;
}

const [out, ...asked] = process.argv.slice(2);
// It exits outright, since a process that is stuck in the driver could hold its pipes open.
process.exit(
  await main(resolve(out), asked).catch((error: Error) => {
    console.error(`error: ${error.message}`);
    return FAILED;
  }),
);
