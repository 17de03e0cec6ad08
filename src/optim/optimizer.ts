import { autocast, noGrad } from "../autograd/mode.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import "../ops/index.js";
import { describe } from "../checks/describe.js";
import type { Device } from "../native/devices.js";
import { everyRun, unrecorded } from "../native/observers.js";
import { HOST_ARRAYS, tensor, uploadedEachRun } from "../tensor/create.js";
import { accumulatorOf, type DType } from "../tensor/dtype.js";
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

/** A group as an optimiser holds it. `lr` and `weightDecay` can be changed between steps. */
export interface Group {
  readonly params: readonly Tensor[];
  /** Until the group is given one of its own, this is the optimiser's. */
  lr: number | Schedule;
  weightDecay: number;
  /** What `lr` comes to at the next step. */
  readonly rate: number;
}

/** One parameter, and what an optimiser knows about it. */
export interface Slot {
  readonly parameter: Tensor;
  readonly group: Group;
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
  /** In the order given. Parameters that were given in no group make up one between them. */
  readonly groups: readonly Group[];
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
    const groups = new Map<object, Group & { params: Tensor[] }>();
    const ungrouped: Partial<ParameterGroup> = {};
    for (const entry of checkList<Tensor | ParameterGroup>(this.#name, parameters)) {
      const given = entry instanceof Tensor || !entry?.params ? ungrouped : entry;
      const group = groups.get(given) ?? this.#group(given, weightDecay);
      groups.set(given, group);
      const { params = [entry as Tensor] } = given;
      for (const parameter of params instanceof Tensor ? [params] : checkList(this.#name, params)) {
        checkFloating(this.#name, parameter);
        if (parameter.dims.some((size, axis) => size > 1 && parameter.strides[axis] === 0)) {
          throw new Error(`${this.#name}: ${show(parameter.dims)} is a broadcast view, whose elements share memory`);
        }
        if (parameter.node) throw new Error(`${this.#name}: only a leaf can be optimised, not the result of an op`);
        const earlier = slots.get(parameter)?.group;
        if (earlier && (earlier.lr !== group.lr || earlier.weightDecay !== group.weightDecay)) {
          throw new Error(`${this.#name}: a parameter of shape ${show(parameter.shape)} is in two different groups`);
        }
        if (earlier) continue;
        group.params.push(parameter);
        slots.set(parameter, { parameter, group, steps: 0, rate: 0, moments: new Map() });
      }
    }
    if (slots.size === 0) throw new Error(`${this.#name}: there are no parameters to optimise`);
    this.#slots = [...slots.values()];
    this.groups = Object.freeze([...groups.values()]);
    for (const { params } of this.groups) Object.freeze(params);
  }

  /** An empty group. It is sealed, so that a misspelt setting is an error. */
  #group(given: Partial<ParameterGroup>, fallback: number): Group & { params: Tensor[] } {
    let { lr, weightDecay = fallback } = checkOptions(`${this.#name}: a group`, given, ["params", "lr", "weightDecay"]);
    const [optimizer, name] = [this, this.#name];
    if (typeof (lr ?? this.lr) !== "function") checkRange(name, "lr", (lr ?? this.lr) as number);
    return Object.seal({
      params: [],
      weightDecay: checkRange(name, "weightDecay", weightDecay),
      get lr() {
        return lr ?? optimizer.lr;
      },
      set lr(value) {
        lr = value;
      },
      get rate() {
        return checkRange(name, "lr", typeof this.lr === "function" ? this.lr(optimizer.steps + 1) : this.lr);
      },
    });
  }

  /** Changes the parameters in place. They all have gradients, are on one device, and sum in one type. */
  protected abstract update(slots: readonly Slot[]): void;

  /** A row of numbers for each slot, in device memory, so that a replay of this step can be given new ones. */
  protected settings(slots: readonly Slot[], width: number, row: (slot: Slot) => number[]): Tensor {
    const like = momentType(slots[0].parameter);
    const values = new HOST_ARRAYS[like.dtype](slots.length * width);
    return uploadedEachRun([slots.length, width], like, () => {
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
    refuseExtra("Optimizer.step", arguments, 0);
    const live = this.#slots.filter(({ parameter }) => parameter.grad);
    everyRun(() => {
      for (const { weightDecay } of this.groups) checkRange(this.#name, "weightDecay", weightDecay);
      const rates = new Map(this.groups.map((group) => [group, group.rate]));
      this.steps++;
      for (const slot of live) slot.rate = rates.get(slot.group) as number;
      for (const slot of live) slot.steps++;
    });
    const kindOf = ({ parameter }: Slot): string => `${parameter.device} ${accumulatorOf(parameter.dtype)}`;
    for (const kind of new Set(live.map(kindOf))) {
      autocast("float32", () => noGrad(() => scope(() => this.update(live.filter((slot) => kindOf(slot) === kind)))));
    }
  }

  /** Frees every gradient and sets it to null. */
  zeroGrad(): void {
    refuseExtra("Optimizer.zeroGrad", arguments, 0);
    for (const { parameter } of this.#slots) parameter.dropGradient();
  }

  /** `steps`, and for the i-th parameter `i.steps` and its moments. The moments are the live tensors, not copies. */
  stateDict(): Map<string, Tensor> {
    refuseExtra("Optimizer.stateDict", arguments, 0);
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
    refuseExtra("Optimizer.loadStateDict", arguments, 1);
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
