// Shares one model between calls. Their texts are sorted by length and cut into batches, which take turns a step at a time.
import { setImmediate } from "node:timers/promises";
import { charactersIn } from "./inputs.js";

/** One row of a batch. It has room for its result. */
export interface Item {
  /** Its share of a step's time, in tokens. */
  size: number;
}

/** An item as the work sees it. */
export interface Job<T extends Item = Item> {
  item: T;
  /** False once nobody waits for it. */
  wanted(): boolean;
  /** Says that the item has its result, so that its caller need not wait for the rest of the batch. */
  finish(): void;
}

/** What is done to a batch. */
export interface Work<T extends Item = Item> {
  /** Calls whose keys are equal may share a batch. */
  key: string;
  /** The smallest that a batch is made for the sake of a short step. */
  leastSize?: number;
  /** The most items in a batch, where memory sets a limit. */
  most?: number;
  /** The size past which a batch only takes more memory. */
  mostSize?: number;
  /** Gives each item its result: at once, or by steps, between which other batches run. */
  run(jobs: readonly Job<T>[]): Generator<unknown, unknown> | undefined;
}

/** The longest that a step should take, in milliseconds, and so about the longest that a new call waits. */
const SLICE = 60;

/** How long the model waits for calls that are being tokenised, in milliseconds. */
const PATIENCE = 5;

/** Sizes of a batch. Products run at full speed from a few thousand rows, and are bound by memory below a hundred. */
const SIZES = { least: 128, first: 512, fixed: 4096, most: 8192 };

/** A long call is tokenised and sorted this much at a time, while the model works on what came before. */
const WINDOW = { inputs: 1024, characters: 128 * 1024 };

/** Only so many lanes take turns, which keeps a turn's cost constant. The rest wait in order. */
const MAX_LANES = 32;

/** Jobs that are sorted together. */
class Group<J extends Job> {
  readonly jobs: J[] = [];
  size = 0;
  /** Once a batch has been taken, no more may be added. */
  begun = false;

  add(jobs: readonly J[]): this {
    for (const job of jobs) {
      this.jobs.push(job);
      this.size += job.item.size;
    }
    return this;
  }

  /** The longest that are left, and as many as leave batches of even size. */
  take(allowed: number, { most = Infinity, mostSize = Infinity }: Work): J[] {
    const budget = Math.min(allowed, mostSize);
    if (!this.begun) this.jobs.reverse().sort((a, b) => a.item.size - b.item.size);
    this.begun = true;
    const rest = this.size - this.size / Math.ceil(this.size / budget);
    const batch: J[] = [];
    while (this.jobs.length > 0 && batch.length < most && (batch.length === 0 || this.size > rest)) {
      const job = this.jobs.pop() as J;
      this.size -= job.item.size;
      if (job.wanted()) batch.push(job);
    }
    return batch;
  }
}

/** Does the work on all of `items` before it returns. */
export function runAll<T extends Item>(work: Work<T>, items: readonly T[]): void {
  const group = new Group<Job<T>>().add(items.map((item) => ({ item, wanted: () => true, finish() {} })));
  while (group.jobs.length > 0) for (const _ of work.run(group.take(SIZES.fixed, work)) ?? []);
}

/** Counts what a call still waits for. */
class Call {
  readonly ended: Promise<void>;
  over = false;
  /** Its unfinished jobs, and one more until all of them are known. */
  left = 1;
  #resolve!: () => void;
  #reject!: (reason: unknown) => void;

  constructor() {
    this.ended = new Promise((resolve, reject) => ([this.#resolve, this.#reject] = [resolve, reject]));
  }

  /** Counts itself among the lane's calls until it ends. */
  waitIn(lane: Lane): void {
    const leave = (): number => lane.calls--;
    lane.calls++;
    this.ended.then(leave, leave);
  }

  countDown(): void {
    if (--this.left === 0) this.#resolve();
  }

  fail(reason: unknown): void {
    this.over = true;
    this.#reject(reason);
  }
}

class CallJob implements Job {
  #finished = false;

  constructor(
    readonly item: Item,
    readonly call: Call,
  ) {
    call.left++;
  }

  wanted(): boolean {
    return !this.#finished && !this.call.over;
  }

  finish(): void {
    if (!this.#finished) this.call.countDown();
    this.#finished = true;
  }
}

interface Batch {
  jobs: CallJob[];
  steps?: Generator<unknown, unknown>;
  /** Its size, if it is full enough to show what size fits a slice. */
  measured?: number;
  slowest: number;
}

/** One long call, or several short ones. It runs a batch at a time. */
interface Lane {
  work: Work;
  groups: Group<CallJob>[];
  batch?: Batch;
  /** Prepares the next window. That goes on beside a batch of its own lane, so that it slows no other. */
  more?: () => unknown;
  /** The lane that is due first takes the next step, and then stands back for as long as that took. */
  due: number;
  /** How many calls wait for it, and the turns that others have taken while it had no batch. */
  calls: number;
  waited: number;
}

const laneFor = (work: Work, ...groups: Group<CallJob>[]): Lane => ({
  work,
  groups,
  due: performance.now() - SLICE,
  calls: 0,
  waited: 0,
});

function windowEnd(inputs: readonly unknown[], start: number): number {
  const last = Math.min(inputs.length, start + WINDOW.inputs);
  let end = start;
  for (let characters = 0; end < last && characters < WINDOW.characters; ) characters += charactersIn(inputs[end++]);
  return end;
}

function patiently(ready: Promise<unknown>): Promise<unknown> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, PATIENCE);
    ready.then(() => resolve(clearTimeout(timer)));
  });
}

export class Batcher {
  readonly #lanes = new Set<Lane>();
  /** By their work's key, the lanes that short calls may still join. */
  readonly #open = new Map<string, Lane>();
  readonly #arriving: Promise<unknown>[] = [];
  #budget: number;
  #serving = false;

  /** @param shared whether calls may come at any time, so that batches are sized for a step to fit a slice */
  constructor(readonly shared: boolean) {
    this.#budget = shared ? SIZES.first : SIZES.fixed;
  }

  /** Does the work on the items that `prepare` makes of each window of `inputs`, and gives them in order. */
  async run<Input, T extends Item>(
    work: Work<T>,
    inputs: readonly Input[],
    prepare: (window: Input[], start: number) => Promise<T[]>,
    signal?: AbortSignal,
  ): Promise<T[]> {
    signal?.throwIfAborted();
    const call = new Call();
    let lane = laneFor(work);
    const windows: T[][] = [];
    const feed = async (start: number): Promise<void> => {
      const end = windowEnd(inputs, start);
      const items = await prepare(inputs.slice(start, end), start);
      windows.push(items);
      const group = new Group<CallJob>().add(items.map((item) => new CallJob(item, call)));
      if (end - start === inputs.length && group.size <= this.#budget / 2) lane = this.#join(work, group.jobs);
      else this.#enter(lane, group);
      if (start === 0) call.waitIn(lane);
      if (end === inputs.length) call.countDown();
      else lane.more = () => call.over || feed(end).catch(fail);
    };
    const fail = (reason: unknown): void => call.fail(reason);
    signal?.addEventListener("abort", () => fail(signal.reason), { once: true });
    this.#arriving.push(feed(0).catch(fail));
    this.#serve();
    await call.ended;
    return windows.flat();
  }

  #join(work: Work, jobs: CallJob[]): Lane {
    let lane = this.#open.get(work.key);
    if (!lane || lane.groups[0].size >= 4 * this.#budget) {
      lane = this.#enter(laneFor(work), new Group());
      this.#open.set(work.key, lane);
    }
    lane.groups[0].add(jobs);
    return lane;
  }

  #enter(lane: Lane, group: Group<CallJob>): Lane {
    lane.groups.push(group);
    this.#lanes.add(lane);
    this.#serve();
    return lane;
  }

  async #serve(): Promise<void> {
    if (this.#serving) return;
    this.#serving = true;
    while (this.#lanes.size + this.#arriving.length > 0) {
      await setImmediate();
      for (const until = performance.now() + PATIENCE; this.#arriving.length > 0 && performance.now() < until; ) {
        await patiently(Promise.all(this.#arriving.splice(0)));
      }
      const lane = this.#next();
      if (lane) this.#turn(lane);
    }
    this.#serving = false;
  }

  #next(): Lane | undefined {
    const lanes: Lane[] = [];
    for (const lane of this.#lanes) if (lanes.push(lane) === MAX_LANES) break;
    // A search cannot be joined once it has begun, and a small one costs nearly as much as a large one. So a lane gathers
    // calls for a round of steps for each call under way, less half of its own.
    const running = lanes.filter(({ batch }) => batch);
    const served = running.reduce((sum, { calls }) => sum + calls, 0);
    const ready = lanes.filter(
      (lane) => lane.batch || lane.waited++ >= (served - (1 + lane.calls) / 2) * running.length,
    );
    return ready.sort((a, b) => a.due - b.due)[0];
  }

  #turn(lane: Lane): void {
    const batch = lane.batch ?? this.#begin(lane);
    const start = performance.now();
    try {
      lane.batch = this.#step(lane.work, batch) ? batch : undefined;
    } catch (error) {
      lane.batch = undefined;
      this.#blame(lane.work, batch, error);
    }
    const took = performance.now() - start;
    lane.due = start + 2 * took;
    if (!lane.batch && lane.groups.length === 0) this.#lanes.delete(lane);
    if (batch.measured === undefined || took <= batch.slowest) return;
    batch.slowest = took;
    const fitting = batch.measured * Math.min(Math.max(SLICE / took, 1 / 2), 4);
    this.#budget = Math.min(Math.max(fitting, lane.work.leastSize ?? SIZES.least), SIZES.most);
  }

  #begin(lane: Lane): Batch {
    const { work, groups, more } = lane;
    [lane.more, lane.waited] = [undefined, 0];
    more?.();
    if (this.#open.get(work.key) === lane) this.#open.delete(work.key);
    const jobs = groups[0].take(Math.max(this.#budget, work.leastSize ?? 0), work);
    if (groups[0].jobs.length === 0) groups.shift();
    const size = jobs.reduce((sum, { item }) => sum + item.size, 0);
    return {
      jobs,
      slowest: 0,
      measured: this.shared && size >= Math.min(this.#budget, work.mostSize ?? Infinity) / 2 ? size : undefined,
    };
  }

  /** Returns whether there is another. */
  #step(work: Work, batch: Batch): boolean {
    if (batch.jobs.some((job) => job.wanted())) {
      batch.steps ??= work.run(batch.jobs);
      if (batch.steps && !batch.steps.next().done) return true;
    }
    batch.steps?.return(undefined);
    for (const job of batch.jobs) job.finish();
    return false;
  }

  /** Fails the call whose batch it was. If there were several, each is tried alone. */
  #blame(work: Work, { jobs }: Batch, error: unknown): void {
    const groups = new Map<Call, Group<CallJob>>();
    for (const job of jobs) if (job.wanted()) groups.set(job.call, (groups.get(job.call) ?? new Group()).add([job]));
    for (const [call, group] of groups) {
      if (jobs.every((job) => job.call === call)) call.fail(error);
      else this.#enter(laneFor(work), group);
    }
  }
}
