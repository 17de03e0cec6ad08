// Positional encodings (section 3.5 of the paper). Both modules add theirs to x.

import { checkOptions, refuseExtra } from "../checks/options.js";
import { unrecorded } from "../native/observers.js";
import type { Indices } from "../ops/packing.js";
import { asIndices, tensor } from "../tensor/create.js";
import { powerOfTwo, show } from "../tensor/layout.js";
import { randn } from "../tensor/random.js";
import { keep } from "../tensor/scope.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";
import { layoutOf, type SequenceLayout } from "./layout.js";
import { Module } from "./module.js";
import { checkSizes } from "./options.js";
import { parameter } from "./parameter.js";

/** Without `offsets` or a `layout`, x is [..., length, dModel]. */
export interface PositionOptions {
  /** x is [tokens, dModel], and positions start again with each sentence. */
  offsets?: Indices;
  /** The position of the first token: when decoding, the number of tokens before it. Default 0. */
  start?: number;
  /** In place of both: each token's position, as an int32 tensor of shape [tokens]. Nothing is then read from the device. */
  positions?: Tensor;
  /** More than the largest of `positions`. */
  maxLength?: number;
  /** In place of all those. One that was made with a cache gives each row its own position. */
  layout?: SequenceLayout;
}

/** x plus the rows of `table(length)`, which must have at least that many. */
function addRows(
  name: string,
  x: Tensor,
  width: number,
  options: PositionOptions,
  table: (length: number) => Tensor,
): Tensor {
  checkOptions(name, options, ["offsets", "start", "positions", "maxLength", "layout"]);
  const { offsets, start = 0, positions, maxLength } = options;
  checkFloating(name, x);
  checkSizes(name, { start }, 0);
  if (x.shape.at(-1) !== width || (offsets ? x.shape.length !== 2 : x.shape.length < 2)) {
    throw new RangeError(`${name}: expected [${offsets ? "tokens" : "..., length"}, ${width}], got ${show(x.shape)}`);
  }
  if (positions && !options.layout) {
    checkSizes(name, { maxLength: maxLength as number });
    return x.add(table(maxLength as number).embedding(asIndices(name, "positions", positions, x.device)));
  }
  const end = start + x.shape[x.shape.length - 2];
  if (!offsets && !options.layout) return x.add(table(end).slice(0, start, end));
  const layout = layoutOf(name, x, options, width);
  const rows = table(start + layout.end);
  return x.add((start > 0 ? rows.slice(0, start) : rows).embedding(layout.positionsBelow(rows.shape[0] - start)));
}

/** PE(pos, 2i) = sin(pos / 10000^(2i / dModel)), and PE(pos, 2i + 1) is its cosine. There is no longest sentence. */
export class SinusoidalPositions extends Module {
  /** Private, so that it is not saved with the model. */
  #table: Tensor | undefined;

  readonly #interleaved: boolean;

  /** Unless they are `interleaved`, as in the paper, the sines fill the first half and the cosines the second. */
  constructor(
    readonly dModel: number,
    options: { interleaved?: boolean } = {},
  ) {
    refuseExtra("SinusoidalPositions", arguments, 2);
    super();
    this.#interleaved = checkOptions("SinusoidalPositions", options, ["interleaved"]).interleaved ?? true;
    checkSizes("SinusoidalPositions", { dModel });
  }

  forward(x: Tensor, options: PositionOptions = {}): Tensor {
    refuseExtra("SinusoidalPositions.forward", arguments, 2);
    return addRows("SinusoidalPositions", x, this.dModel, options, (length) => this.#rows(length, x));
  }

  #rows(length: number, { dtype, device }: Tensor): Tensor {
    const table = this.#table;
    if (table && table.shape[0] >= length && table.dtype === dtype && table.device === device) return table;
    const shape = [powerOfTwo(length, 64), this.dModel];
    if (shape[0] * this.dModel > 2 ** 31) throw new RangeError(`SinusoidalPositions: ${length} positions are too many`);
    const sines = Math.ceil(this.dModel / 2);
    const values = new Float64Array(shape[0] * this.dModel).map((_, at) => {
      const [position, column] = [Math.floor(at / this.dModel), at % this.dModel];
      const [i, cosine] = this.#interleaved ? [column >> 1, column % 2 > 0] : [column % sines, column >= sines];
      const angle = position / 10000 ** ((2 * i) / this.dModel);
      return cosine ? Math.cos(angle) : Math.sin(angle);
    });
    this.#table = unrecorded(() => keep(tensor(values, { shape, dtype, device })));
    table?.dispose();
    return this.#table;
  }
}

/** A learned vector for each of the first `maxLength` positions. They start normal, with deviation 0.02. */
export class LearnedPositions extends Module {
  weight: Tensor;

  constructor(maxLength: number, dModel: number) {
    refuseExtra("LearnedPositions", arguments, 2);
    super();
    checkSizes("LearnedPositions", { maxLength, dModel });
    using unit = randn([maxLength, dModel]);
    this.weight = parameter(unit.mul(0.02));
  }

  forward(x: Tensor, options: PositionOptions = {}): Tensor {
    refuseExtra("LearnedPositions.forward", arguments, 2);
    const [maxLength, dModel] = this.weight.shape;
    return addRows("LearnedPositions", x, dModel, options, (length) => {
      if (length <= maxLength) return this.weight;
      throw new RangeError(`LearnedPositions: ${length} positions are needed, but only ${maxLength} were learned`);
    });
  }
}
