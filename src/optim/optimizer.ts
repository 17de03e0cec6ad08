import { autocast, noGrad } from "../autograd/mode.js";
import { checkOptions } from "../tensor/options.js";
import "../ops/index.js";
import type { Device } from "../native/devices.js";
import { everyRun, unrecorded } from "../native/observers.js";
import { fed, HOST_ARRAYS, tensor } from "../tensor/create.js";
import { accumulatorOf, type DType, describe } from "../tensor/dtype.js";
import { filled } from "../tensor/kernels.js";
import { sameShape, show } from "../tensor/layout.js";
import { keep, scope } from "../tensor/scope.js";
import { checkFloating, checkTensor, Tensor } from "../tensor/tensor.js";
import type { Schedule } from "./schedules.js";

export interface OptimizerOptions {
  /** A number, or a function of the step, counted from 1. Default 0.001. */
  lr?: number | Schedule;
  weightDecay?: number;
}

/** Parameters with settings of their own. */
export interface ParameterGroup extends OptimizerOptions {
  params: Iterable<Tensor> | Tensor;
}

export type Parameters = Iterable<Tensor> | Iterable<ParameterGroup>;

/** One parameter, and what an optimiser knows about it. */
export interface Slot extends OptimizerOptions {
  readonly parameter: Tensor;
  /** How many steps have found it with a gradient. */
  steps: number;
  /** The learning rate of the present step. */
  rate: number;
  /** Tensors of its shape, such as Adam's averages, made at first use. */
  readonly moments: Map<string, Tensor>;
}

export function checkRange(owner: string, name: string, value: number, below = Infinity): number {
  if (typeof value === "number" && value >= 0 && value < below) return value;
  throw new RangeError(`${owner}: ${name} must be at least 0 and below ${below}, got ${describe(value)}`);
}

export function checkList<T>(owner: string, list: Iterable<T>): Iterable<T> {
  if (typeof list?.[Symbol.iterator] === "function" && !ArrayBuffer.isView(list)) return list;
  throw new TypeError(`${owner}: expected a list such as model.parameters(), got ${describe(list)}`);
}

function momentType({ dtype, device }: Tensor): { dtype: DType; device: Device } {
  return { dtype: accumulatorOf(dtype), device };
}

/** What the optimisers share: groups, schedules and saved state. */
export abstract class Optimizer {
  /** The rate of every group that has none of its own. It can be changed between steps. */
  lr: number | Schedule;
  /** How many times `step` has been called. */
  steps = 0;
  readonly #name = this.constructor.name;
  readonly #slots: Slot[];
  readonly #momentNames: readonly string[];

  constructor(
    parameters: Parameters,
    { lr = 1e-3, weightDecay = 0 }: OptimizerOptions,
    momentNames: readonly string[],
  ) {
    this.lr = lr;
    this.#momentNames = momentNames;
    const slots = new Map<Tensor, Slot>();
    for (const entry of checkList<Tensor | ParameterGroup>(this.#name, parameters)) {
      const group = entry instanceof Tensor || !entry?.params ? { params: [entry as Tensor] } : entry;
      checkOptions(`${this.#name}: a group`, group, ["params", "lr", "weightDecay"]);
      const settings = {
        lr: group.lr,
        weightDecay: checkRange(this.#name, "weightDecay", group.weightDecay ?? weightDecay),
      };
      const rate = group.lr ?? lr;
      if (typeof rate !== "function") checkRange(this.#name, "lr", rate);
      for (const parameter of group.params instanceof Tensor ? [group.params] : checkList(this.#name, group.params)) {
        checkFloating(this.#name, parameter);
        if (parameter.node) throw new Error(`${this.#name}: only a leaf can be optimised, not the result of an op`);
        const earlier = slots.get(parameter);
        if (earlier && (earlier.lr !== settings.lr || earlier.weightDecay !== settings.weightDecay)) {
          throw new Error(`${this.#name}: a parameter of shape ${show(parameter.shape)} is in two different groups`);
        }
        slots.set(parameter, { parameter, ...settings, steps: 0, rate: 0, moments: new Map() });
      }
    }
    if (slots.size === 0) throw new Error(`${this.#name}: there are no parameters to optimise`);
    this.#slots = [...slots.values()];
  }

  /** Changes the parameters in place. They all have gradients, are on one device, and sum in one type. */
  protected abstract update(slots: readonly Slot[]): void;

  /** A row of numbers for each slot, in device memory, so that a replay of this step can be given new ones. */
  protected settings(slots: readonly Slot[], width: number, row: (slot: Slot) => number[]): Tensor {
    const like = momentType(slots[0].parameter);
    const values = new HOST_ARRAYS[like.dtype](slots.length * width);
    return fed([slots.length, width], like, () => {
      for (const [i, slot] of slots.entries()) values.set(row(slot), i * width);
      return values;
    });
  }

  /** One of a slot's moments. They start at zero, and follow their parameter to another type or device. */
  protected moment({ parameter, moments }: Slot, name: string): Tensor {
    const like = momentType(parameter);
    const moment = moments.get(name) ?? unrecorded(() => keep(filled(parameter.shape, like, 0)));
    if (moment.dtype !== like.dtype || moment.device !== like.device)
      unrecorded(() => moment.become(moment.to(like.dtype).to(like.device)));
    moments.set(name, moment);
    return moment;
  }

  /** Updates every parameter that has a gradient. */
  step(): void {
    const live = this.#slots.filter(({ parameter }) => parameter.grad);
    everyRun(() => {
      const rates = this.#slots.map(({ lr = this.lr }) =>
        checkRange(this.#name, "lr", typeof lr === "function" ? lr(this.steps + 1) : lr),
      );
      this.steps++;
      for (const [i, slot] of this.#slots.entries()) slot.rate = rates[i];
      for (const slot of live) slot.steps++;
    });
    const kindOf = ({ parameter }: Slot): string => `${parameter.device} ${accumulatorOf(parameter.dtype)}`;
    for (const kind of new Set(live.map(kindOf))) {
      autocast("float32", () => noGrad(() => scope(() => this.update(live.filter((slot) => kindOf(slot) === kind)))));
    }
  }

  /** Frees every gradient and sets it to null. */
  zeroGrad(): void {
    for (const { parameter } of this.#slots) parameter.dropGradient();
  }

  /** `steps`, and for the i-th parameter `i.steps` and its moments. The moments are the live tensors, not copies. */
  stateDict(): Map<string, Tensor> {
    const count = (steps: number): Tensor => tensor(steps, { dtype: "int32" });
    const state = new Map([["steps", count(this.steps)]]);
    for (const [i, slot] of this.#slots.entries()) {
      state.set(`${i}.steps`, count(slot.steps));
      for (const name of this.#momentNames) state.set(`${i}.${name}`, this.moment(slot, name));
    }
    return state;
  }

  /** Continues from the state of an optimiser of the same kind. If anything is wrong, nothing is changed. */
  loadStateDict(state: ReadonlyMap<string, Tensor>): void {
    const op = `${this.#name}.loadStateDict`;
    if (!(state instanceof Map)) throw new TypeError(`${op}: expected a Map of tensors, got ${describe(state)}`);
    scope(() => {
      const own = this.stateDict();
      const unknown = [...state.keys()].find((name) => !own.has(name));
      if (unknown !== undefined) throw new Error(`${op}: the state has an unknown entry, ${unknown}`);
      const pairs = [...own].map(([name, to]) => {
        const from = state.get(name);
        if (!(from instanceof Tensor)) throw new Error(`${op}: the state lacks ${name}`);
        checkTensor(`${op}: ${name}`, from);
        if (sameShape(from.shape, to.shape)) return [to, from.detach().to(to.dtype).to(to.device)];
        throw new RangeError(`${op}: ${name} is ${show(from.shape)} in the state, but ${show(to.shape)} here`);
      });
      for (const [to, from] of pairs) to.assign(from);
      this.steps = state.get("steps").item();
      for (const [i, slot] of this.#slots.entries()) slot.steps = state.get(`${i}.steps`).item();
    });
  }
}
