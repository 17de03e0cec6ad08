// Every rank has the whole model and its own batches, and all of them get the gradient of the batches together.
import { backward } from "../autograd/backward.js";
import { describe } from "../checks/describe.js";
import { checkCount, checkOptions, refuseExtra } from "../checks/options.js";
import { Module } from "../nn/index.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { converted, filled, map, mapInto, narrow, reshape } from "../tensor/kernels.js";
import { show } from "../tensor/layout.js";
import { callSynchronous, scope, scopeHolding } from "../tensor/scope.js";
import { Tensor } from "../tensor/tensor.js";
import { Buckets } from "./buckets.js";
import { broadcast, collective } from "./collectives.js";

/** How `DataParallel` sends gradients. */
export interface DataParallelOptions {
  /** The most in one all-reduce, unless one gradient is larger. By default an eighth of the model, up to 25 MiB. */
  bucketBytes?: number;
}

/** What a batch gives. */
export interface BatchLoss {
  /** The mean over the batch. */
  loss: Tensor;
  /** What it is the mean of: so many tokens, or examples. Inside `capture`, a count that varies must be a tensor. */
  tokens: number | Tensor;
}

const OP = "DataParallel.backward";
const isScalar = (x: unknown): x is Tensor => x instanceof Tensor && x.size === 1;

function checkBatchLoss(given: BatchLoss): BatchLoss {
  const got = (x: unknown): string => (x instanceof Tensor ? show(x.shape) : describe(x));
  if (given instanceof Tensor) throw new TypeError(`${OP}: the function must return { loss, tokens }, not a tensor`);
  const { loss, tokens } = given ?? {};
  if (!isScalar(loss)) throw new TypeError(`${OP}: loss must be a tensor of one element, got ${got(loss)}`);
  if (isScalar(tokens) || (Number.isFinite(tokens) && tokens >= 0)) return given;
  throw new TypeError(`${OP}: tokens must be a number, 0 or more, or a tensor of one element, got ${got(tokens)}`);
}

/** Keeps the copies of a model on all ranks the same, to the bit, for as long as they all take the same steps. */
export class DataParallel {
  readonly #model: Module;
  readonly #bucketBytes: number | undefined;

  /** Gives every rank's model the parameters and buffers of rank 0's. */
  constructor(model: Module, options: DataParallelOptions = {}) {
    refuseExtra("DataParallel", arguments, 2);
    if (!(model instanceof Module)) throw new TypeError(`DataParallel: expected a Module, got ${describe(model)}`);
    const { bucketBytes } = checkOptions("DataParallel", options, ["bucketBytes"]);
    if (bucketBytes !== undefined) checkCount("DataParallel", "bucketBytes", bucketBytes, 1);
    this.#model = model;
    this.#bucketBytes = bucketBytes;
    for (const x of model.stateDict().values()) broadcast(x);
  }

  /**
   * Sets each parameter's `grad` to the gradient of the mean loss over all ranks' batches, weighted by their tokens, and
   * returns that loss. `batches` are this rank's own: usually one, several to accumulate, or none in a short last round.
   */
  backward<Batch>(batches: readonly Batch[], lossOf: (batch: Batch) => BatchLoss): Tensor {
    refuseExtra("DataParallel.backward", arguments, 2);
    if (!Array.isArray(batches)) throw new TypeError(`${OP}: expected an array of batches, got ${describe(batches)}`);
    const parameters = this.#model.parameters().filter((x) => x.requiresGrad);
    const devices = [...new Set(parameters.map((x) => x.device))];
    if (devices.length === 0) throw new Error(`${OP}: the model has no parameter that wants a gradient`);
    if (devices.length > 1) throw new Error(`${OP}: the model must be on one device, not ${devices.join(" and ")}`);
    for (const x of parameters) x.dropGradient();

    return scope(() => {
      const buckets = new Buckets(parameters, this.#bucketBytes);
      // Gradients and losses are summed times their tokens, and divided by the total once that is known.
      const like = { dtype: accumulatorOf(parameters[0].dtype), device: devices[0] };
      const totals = filled([2], like, 0);
      const [lossSum, tokenSum] = [narrow(totals, 0, 0, 1), narrow(totals, 0, 1, 1)];
      try {
        for (const [i, batch] of batches.entries()) {
          const { loss, tokens } = checkBatchLoss(
            scopeHolding(OP, undefined, () => callSynchronous(OP, lossOf, batch)),
          );
          const weight = mapInto(filled([], like, 0), "copy", tokens instanceof Tensor ? reshape(tokens, []) : tokens);
          mapInto(lossSum, "mulAdd", reshape(loss, []), weight, lossSum);
          mapInto(tokenSum, "add", tokenSum, weight);
          const complete = i === batches.length - 1 ? (x: Tensor) => buckets.complete(x) : undefined;
          backward(loss, { gradient: reshape(converted(weight, loss.dtype), loss.shape) }, complete);
        }
        buckets.flush();
        collective(OP, "sum", totals);
      } finally {
        // Even after an error, no bucket may be freed while it is being summed.
        collective(OP, "wait", totals);
      }
      // With no tokens anywhere, the sums are zeros and stay so.
      const divisor = map("maximum", tokenSum, 1e-30);
      buckets.deliver(divisor);
      return map("div", lossSum, divisor).alias([], []);
    });
  }
}
