import { defineOp, type Gradient } from "../autograd/graph.js";
import { mode } from "../autograd/mode.js";
import { describe } from "../checks/describe.js";
import { checkOptions, refuseExtra } from "../checks/options.js";
import { launch } from "../native/launch.js";
import { accumulatorOf } from "../tensor/dtype.js";
import { contiguous, empty, mapInto, rows } from "../tensor/kernels.js";
import { sameShape, show } from "../tensor/layout.js";
import { commonType } from "../tensor/precision.js";
import { NO_STREAM, nextStream } from "../tensor/random.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";
import { checkResidual, dropoutAdd, masked } from "./dropout.js";
import { fused, ofTensors } from "./fused.js";

type Vector = Tensor | undefined;

/** What the backward kernel computes for x and the weight, but for the sum over the rows that the engine takes. */
function gradientsInOps(given: Tensor, input: Tensor, weight: Vector, eps: number, centred: boolean): Tensor[] {
  const wide = (y: Tensor): Tensor => y.to(accumulatorOf(input.dtype));
  const mean = (y: Tensor): Tensor => y.mean(-1, { keepDims: true });
  const centre = (y: Tensor): Tensor => (centred ? y.sub(mean(y)) : y);
  const [dy, x] = [wide(given), centre(wide(input))];
  const deviation = mean(x.mul(x)).add(eps).sqrt();
  const [unit, dunit] = [x.div(deviation), weight ? dy.mul(wide(weight)) : dy];
  const dx = centre(dunit)
    .sub(unit.mul(mean(dunit.mul(unit))))
    .div(deviation);
  return [dx.to(given.dtype), dy.mul(unit).to((weight ?? given).dtype)];
}

/** Normalises x, or given a residual, dropout(x, p) + residual. */
const normaliser = (name: string, centred: boolean) =>
  defineOp(
    name,
    (context, input: Tensor, weight: Vector, bias: Vector, eps: number, residual?: Tensor, p: number = 0) => {
      const dtype = commonType(input.dtype, (residual ?? input).dtype);
      const value = empty(input.shape, input, dtype);
      // Only backward reads the sum again.
      const sum = residual && rows(context.needsGrad.includes(true) ? empty(input.shape, value) : value);
      const stream = p > 0 ? nextStream(input.device) : NO_STREAM;
      const mask = [p, ...stream];
      const x = context.save(sum ?? rows(input), residual ?? input);
      // The sum is saved for both of its terms, as the way back to each for a second derivative.
      const throughDropout = sum && context.save(sum, input);
      const gain = weight && context.save(contiguous(weight), weight);
      const statistics = context.save(empty([x.shape[0], 2], x, accumulatorOf(dtype)));
      const [from, plus] = residual ? [rows(input), rows(residual)] : [x];
      launch(
        "layerNorm",
        rows(value),
        statistics,
        from,
        gain,
        bias && contiguous(bias),
        eps,
        sum,
        plus,
        ...mask,
        centred,
      );

      const backwardInOps = (dy: Tensor): Gradient[] => {
        const drop = (y: Tensor): Tensor => (p > 0 ? masked(y, { p, stream }) : y);
        const term = throughDropout && drop(throughDropout);
        const whole = term ? x.add(term.sub(term.detach())) : x;
        const [dx, dweight] = gradientsInOps(dy, whole.reshape(dy.dims), gain, eps, centred);
        return ofTensors([input, weight, bias, residual], [drop(dx), dweight, dy, dx]);
      };
      const backward = (dy: Tensor): Gradient[] => {
        if (mode.recording) return backwardInOps(dy);
        const [dweight, dbias, dropped] = [weight, bias, p > 0 && value].map((y) =>
          y ? empty(y.shape, y) : undefined,
        );
        let dx: Tensor | undefined;
        // One kernel gives every gradient, whichever is asked for first.
        const run = (earlier: Tensor | null): Tensor => {
          if (dx) return dx;
          dx = earlier ?? empty(input.shape, x);
          const outputs = [rows(dx), dweight, dbias];
          launch(
            "layerNormBackward",
            ...outputs,
            rows(dy),
            x,
            statistics,
            gain,
            dx === earlier,
            dropped && rows(dropped),
            ...mask,
            centred,
          );
          return dx;
        };
        if (residual)
          return ofTensors([input, weight, bias, residual], [dropped ?? run(null), dweight, dbias, run(null)]);
        const later =
          (gradient: Vector): Gradient =>
          (earlier) => {
            run(null);
            return earlier ? mapInto(earlier, "add", earlier, gradient) : (gradient as Tensor);
          };
        return ofTensors([input, weight, bias], [run, later(dweight), later(dbias)]);
      };
      return { value, backward };
    },
    { higherOrder: true },
  );

const kernel = normaliser("layerNorm", true);

const rmsNormOp = fused<[x: Tensor, weight: Vector, bias: undefined, eps: number]>(
  normaliser("rmsNorm", false),
  (x, weight, _, eps) => {
    const wide = x.to(accumulatorOf(x.dtype));
    const unit = wide.div(wide.mul(wide).mean(-1, { keepDims: true }).add(eps).sqrt()).to(x.dtype);
    return weight ? unit.mul(weight) : unit;
  },
);

const layerNormOp = fused(
  (x: Tensor, weight: Vector, bias: Vector, eps: number) => kernel(x, weight, bias, eps),
  (x, weight, bias, eps) => {
    const centred = x.sub(x.mean(-1, { keepDims: true }));
    const variance = centred.mul(centred).mean(-1, { keepDims: true });
    const unit = centred.div(variance.add(eps).sqrt());
    const scaled = weight ? unit.mul(weight) : unit;
    return bias ? scaled.add(bias) : scaled;
  },
);

function check(op: string, x: Tensor, weight: Vector, bias: Vector, eps: number): void {
  checkFloating(op, x, weight, bias);
  if (x.shape.length === 0) throw new RangeError(`${op}: a scalar has no axis to normalise`);
  const misfit = [weight, bias].find((vector) => vector && !sameShape(vector.shape, x.shape.slice(-1)));
  if (misfit) throw new RangeError(`${op}: ${show(misfit.shape)} does not match the last axis of ${show(x.shape)}`);
  if (typeof eps !== "number" || !(eps >= 0)) throw new RangeError(`${op}: eps is ${describe(eps)}, not 0 or more`);
}

/** layerNorm(dropout(x, p) + residual), in one pass each way. */
export const dropoutAddNorm = fused(
  (x: Tensor, residual: Tensor, p: number, { weight, bias, eps }: { weight: Tensor; bias?: Tensor; eps: number }) => {
    checkResidual(x, residual, p);
    check("layerNorm", x, weight, bias, eps);
    return kernel(x, weight, bias, eps, residual, p);
  },
  (x, residual, p, { weight, bias, eps }) => layerNorm(dropoutAdd(x, residual, p), weight, bias, { eps }),
);

/** (x − mean) / √(variance + eps) · weight + bias, over the last axis (Ba et al., 2016). */
export function layerNorm(
  x: Tensor,
  weight?: Tensor | null,
  bias?: Tensor | null,
  options: { eps?: number } = {},
): Tensor {
  refuseExtra("layerNorm", arguments, 4);
  const { eps = 1e-5 } = checkOptions("layerNorm", options, ["eps"]);
  check("layerNorm", x, weight ?? undefined, bias ?? undefined, eps);
  return layerNormOp(x, weight ?? undefined, bias ?? undefined, eps);
}

/** x / √(mean(x²) + eps) · weight, over the last axis (Zhang and Sennrich, 2019). By default eps is the type's epsilon. */
export function rmsNorm(x: Tensor, weight?: Tensor | null, options: { eps?: number } = {}): Tensor {
  refuseExtra("rmsNorm", arguments, 3);
  const { eps = x?.dtype === "float64" ? 2 ** -52 : 2 ** -23 } = checkOptions("rmsNorm", options, ["eps"]);
  check("rmsNorm", x, weight ?? undefined, undefined, eps);
  return rmsNormOp(x, weight ?? undefined, undefined, eps);
}
