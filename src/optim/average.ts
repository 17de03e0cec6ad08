import { noGrad } from "../autograd/mode.js";
import { refuseExtra } from "../checks/options.js";
import "../ops/index.js";
import { describe } from "../checks/describe.js";
import { isFloating } from "../tensor/dtype.js";
import { sameShape } from "../tensor/layout.js";
import { keep, scope } from "../tensor/scope.js";
import { checkTensor, type Tensor } from "../tensor/tensor.js";

/** Checkpoint averaging (section 6.1 of the paper), in the memory of one copy however many states are added. */
export class StateAverage {
  /** The mean so far, for `loadStateDict`. A tensor that is not floating has its latest value. */
  readonly state = new Map<string, Tensor>();
  /** How many states have been added. */
  count = 0;

  constructor() {
    refuseExtra("StateAverage", arguments, 0);
  }

  add(state: ReadonlyMap<string, Tensor>): this {
    refuseExtra("StateAverage.add", arguments, 1);
    if (!(state instanceof Map)) throw new TypeError(`StateAverage: expected a Map of tensors, got ${describe(state)}`);
    for (const [name, x] of state) checkTensor(`StateAverage: ${String(name)}`, x);
    for (const name of this.count > 0 ? [...state.keys(), ...this.state.keys()] : []) {
      const [mean, x] = [this.state.get(name), state.get(name)];
      if (mean && x && sameShape(mean.shape, x.shape) && mean.dtype === x.dtype && mean.device === x.device) continue;
      throw new Error(`StateAverage: ${name} is not the same in shape, type and device in every state`);
    }
    this.count++;
    for (const [name, x] of state as ReadonlyMap<string, Tensor>) {
      const mean = this.state.get(name);
      noGrad(() =>
        scope(() => {
          if (!mean) this.state.set(name, keep(x.clone()));
          else mean.assign(isFloating(x.dtype) ? mean.mul(1 - 1 / this.count).add(x.div(this.count)) : x);
        }),
      );
    }
    return this;
  }
}
