// The one seam through which `capture` and `profile` reach the rest of heed. They install themselves here, and other code
// says what a replay has to know through the functions below. With no recording being made, each does the obvious.

/** A block of device memory, as far as an observer needs to know it. */
export interface Block {
  readonly handle: number;
  readonly device: string;
}

/** Where memory comes from while a recording is being made. */
export interface Lender {
  lend(borrower: Block): Block;
  takeBack(block: Block): void;
}

/** A recording, while it is being made. */
export interface Recorder {
  readonly arena: Lender;
  /** Run in order, before the kernels of each replay. */
  readonly actions: (() => void)[];
  /** It may be replayed only while all of these hold. */
  readonly conditions: (() => boolean)[];
  /** Disposed with it. */
  readonly owned: { dispose(): void }[];
  /** Told of each command once it has been accepted. */
  launched(command: Float64Array, args: readonly unknown[]): void;
  hasChanged(block: Block): boolean;
  touchesGradient(leaf: object, reads: boolean): void;
  cannotRepeat(what: string): void;
}

/** A profile, while it is being taken. It runs each kernel. */
export interface Timer {
  /** Set by `countOperations`, for the next kernel. */
  count?: () => number;
  time(kernel: string, args: readonly unknown[], run: () => void): void;
}

export const observers: { recorder?: Recorder; timer?: Timer } = { recorder: undefined, timer: undefined };

/** Runs `fn` with its kernels going into `recorder`. */
export function recordInto<T>(recorder: Recorder | undefined, fn: () => T): T {
  const before = observers.recorder;
  observers.recorder = recorder;
  try {
    return fn();
  } finally {
    observers.recorder = before;
  }
}

/** The recording that is being made, if any, as a key for what is set up once for each. */
export function currentRecording(): object | undefined {
  return observers.recorder;
}

/** Runs `fn` now and never again. It is for making what outlives the call, and must read no result of the recording. */
export function unrecorded<T>(fn: () => T): T {
  return observers.recorder ? recordInto(undefined, fn) : fn();
}

/** Runs `action` now, and again before each replay. It may upload to tensors and change the host's state. */
export function everyRun(action: () => void): void {
  observers.recorder?.actions.push(action);
  unrecorded(action);
}

/** The recording may be replayed only while `holds` is true. Otherwise the function is recorded again. */
export function replayWhile(holds: () => boolean): void {
  observers.recorder?.conditions.push(holds);
}

/** Comes before something that a replay could not do again. `what` ends the sentence "the function cannot …". */
export function cannotRepeat(what: string): void {
  observers.recorder?.cannotRepeat(what);
}

/** The tensor that `make` gives. Inside a recording it is made once, unrecorded, and is freed with the recording. */
export function ownedByRecording<T extends { hold(): T; dispose(): void; kept: boolean }>(make: () => T): T {
  const { recorder } = observers;
  if (!recorder) return make();
  const x = unrecorded(make).hold();
  x.kept = true;
  recorder.owned.push(x);
  return x;
}

/** Whether the recording's own kernels have written to a block. */
export function changedByRecording(block: Block): boolean {
  return observers.recorder?.hasChanged(block) ?? false;
}

/** Comes before a launch, and says how many operations it does. By default, one for each element of its largest view. */
export function countOperations(count: () => number): void {
  if (observers.timer) observers.timer.count = count;
}

/** Comes before a leaf's gradient is read, or replaced unread. */
export function touchesGradient(leaf: object, reads: boolean): void {
  observers.recorder?.touchesGradient(leaf, reads);
}
