// Runs stages in processes of their own, against the clock, and keeps a report and a log of them on disk as it goes.
import { spawn } from "node:child_process";
import { setMaxListeners } from "node:events";
import { appendFileSync, mkdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";

/** What a stage works with. */
export interface Context {
  /** Runs a command, and gives its standard output. It throws if that fails, and is killed when the stage's time is up. */
  run(label: string, command: string[], env?: NodeJS.ProcessEnv): Promise<string>;
  /** Goes into the report. */
  findings: Record<string, unknown>;
}

export interface Stage {
  name: string;
  /** Its own time. It also has whatever the stages before it have left of theirs. */
  seconds: number;
  /** Throws if it fails. It returns what it had to leave out, if anything. */
  work(context: Context): Promise<string | undefined>;
}

export interface Outcome {
  name: string;
  status: "waiting" | "running" | "passed" | "incomplete" | "failed" | "timed out" | "stopped";
  seconds?: number;
  /** Why it did not pass. */
  detail?: string;
  findings: Record<string, unknown>;
}

const TAIL_LINES = 15;

export class Session {
  readonly outcomes: Outcome[] = [];
  #spareMs = 0;

  /** `heading` opens report.json. Once `stop` is aborted, the stage that is running is killed and no other starts. */
  constructor(
    readonly out: string,
    readonly cwd: string,
    readonly heading: Record<string, unknown>,
    readonly stop: AbortSignal,
  ) {
    mkdirSync(out, { recursive: true });
    writeFileSync(join(out, "log.txt"), "");
  }

  #log(line: string): void {
    appendFileSync(join(this.out, "log.txt"), `${line}\n`);
  }

  say(line: string): void {
    this.#log(line);
    console.log(line);
  }

  save(): void {
    const path = join(this.out, "report.json");
    writeFileSync(`${path}.part`, `${JSON.stringify({ ...this.heading, stages: this.outcomes }, null, 2)}\n`);
    renameSync(`${path}.part`, path);
  }

  #run(signal: AbortSignal, label: string, [program, ...args]: string[], env?: NodeJS.ProcessEnv): Promise<string> {
    signal.throwIfAborted();
    this.#log(`[${label}] $ ${[program, ...args].join(" ")}`);
    // It leads a group, so that the processes which it starts end with it.
    const child = spawn(program, args, {
      cwd: this.cwd,
      env: { ...process.env, ...env },
      detached: true,
      stdio: ["ignore", "pipe", "pipe"],
    });
    let [output, tail] = ["", [] as string[]];
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (line) => {
        if (input === child.stdout) output += `${line}\n`;
        if (line.trim()) tail = [...tail, line].slice(-TAIL_LINES);
        this.#log(`[${label}] ${line}`);
      });
    }
    const killGroup = (): void => {
      try {
        if (child.pid) process.kill(-child.pid, "SIGKILL");
      } catch {} // all of them have ended
    };
    return new Promise((resolve, reject) => {
      const fail = (how: string): void => reject(new Error([`${label} ${how}`, ...tail].join("\n  ")));
      // A process that is stuck in the driver may not die at once, so this does not wait for it.
      const abandon = (): void => {
        killGroup();
        fail("was still running");
      };
      signal.addEventListener("abort", abandon);
      child.on("error", ({ message }) => fail(`could not be started (${message})`));
      child.on("exit", killGroup);
      child.on("close", (code, killer) => {
        signal.removeEventListener("abort", abandon);
        code === 0 ? resolve(output) : fail(`ended with ${killer ?? `status ${code}`}`);
      });
    });
  }

  async #take({ name, seconds, work }: Stage, outcome: Outcome): Promise<void> {
    const [begun, limitMs, clock] = [performance.now(), 1000 * seconds + this.#spareMs, new AbortController()];
    const timer = setTimeout(() => clock.abort(), limitMs);
    const signal = AbortSignal.any([clock.signal, this.stop]);
    setMaxListeners(0, signal);
    outcome.status = "running";
    this.save();
    try {
      const { findings } = outcome;
      outcome.detail = await work({ run: (...command) => this.#run(signal, ...command), findings });
      outcome.status = outcome.detail ? "incomplete" : "passed";
    } catch (error) {
      outcome.status = this.stop.aborted ? "stopped" : clock.signal.aborted ? "timed out" : "failed";
      outcome.detail = (error as Error).message;
    }
    clearTimeout(timer);
    const ms = performance.now() - begun;
    this.#spareMs = Math.max(0, limitMs - ms);
    outcome.seconds = Math.round(ms / 100) / 10;
    this.save();
    this.say(`== ${name}: ${outcome.status} in ${outcome.seconds} s${outcome.detail ? `\n${outcome.detail}` : ""}`);
  }

  /** Takes the stages in turn, whatever becomes of each. */
  async take(stages: Stage[]): Promise<Outcome[]> {
    const outcomes = stages.map(({ name }): Outcome => ({ name, status: "waiting", findings: {} }));
    this.outcomes.push(...outcomes);
    for (const [i, stage] of stages.entries()) if (!this.stop.aborted) await this.#take(stage, outcomes[i]);
    return outcomes;
  }
}
