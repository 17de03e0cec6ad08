// Gradients laid end to end in buckets, each of which is summed over the ranks as soon as it is full.
import { accumulatorOf, BYTES } from "../tensor/dtype.js";
import { converted, empty, mapInto } from "../tensor/kernels.js";
import { contiguousStrides } from "../tensor/layout.js";
import type { Tensor } from "../tensor/tensor.js";
import { collective } from "./collectives.js";

/** Large enough to fill a network, and small enough that the last one is soon over. */
const USUAL_BYTES = 25 << 20;

const bytesOf = (x: Tensor): number => x.size * BYTES[accumulatorOf(x.dtype)];

/** Cuts the parameters into runs of one type, last first, which is about the order in which backward ends them. */
function plan(parameters: readonly Tensor[], bucketBytes?: number): Tensor[][] {
  const most = bucketBytes ?? Math.min(USUAL_BYTES, parameters.reduce((sum, x) => sum + bytesOf(x), 0) / 8);
  const buckets: Tensor[][] = [];
  let room = 0;
  for (const x of parameters.toReversed()) {
    if (bytesOf(x) > room || x.dtype !== buckets.at(-1)?.[0].dtype) {
      buckets.push([]);
      room = most;
    }
    buckets[buckets.length - 1].push(x);
    room -= bytesOf(x);
  }
  return buckets;
}

/** One step's buckets. Every rank sends them in the same order, whatever its graph. They belong to the open scope. */
export class Buckets {
  readonly #waiting: Tensor[][];
  readonly #complete = new Set<Tensor>();
  readonly #sent: { flat: Tensor; parts: Map<Tensor, Tensor> }[] = [];

  constructor(parameters: readonly Tensor[], bucketBytes?: number) {
    this.#waiting = plan(parameters, bucketBytes);
  }

  /** Takes note that nothing more will be added to a parameter's gradient. */
  complete(parameter: Tensor): void {
    this.#complete.add(parameter);
    while (this.#waiting[0]?.every((x) => this.#complete.has(x))) this.#sendNext();
  }

  /** Sends the rest. A parameter without a gradient counts as zeros. */
  flush(): void {
    while (this.#waiting.length > 0) this.#sendNext();
  }

  /** Once the sums have arrived, makes them the parameters' gradients, divided by `divisor`. */
  deliver(divisor: Tensor): void {
    for (const { flat, parts } of this.#sent) {
      mapInto(flat, "div", flat, converted(divisor, flat.dtype));
      for (const [parameter, part] of parts) {
        if (parameter.grad) throw new Error("DataParallel: a nested backward added to a gradient that had been sent");
        parameter.accumulated = converted(part, parameter.dtype).hold();
      }
    }
  }

  #sendNext(): void {
    const parameters = this.#waiting.shift() as Tensor[];
    const size = parameters.reduce((sum, x) => sum + x.size, 0);
    const flat = empty([size], parameters[0], accumulatorOf(parameters[0].dtype));
    const parts = new Map<Tensor, Tensor>();
    let offset = 0;
    for (const x of parameters) {
      parts.set(x, mapInto(flat.alias(x.shape, contiguousStrides(x.shape), offset), "copy", x.grad ?? 0));
      x.dropGradient();
      offset += x.size;
    }
    this.#sent.push({ flat, parts });
    collective("DataParallel", "sum", flat);
  }
}
