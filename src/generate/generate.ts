import { describe } from "../tensor/dtype.js";
import { checkCount, checkOptions } from "../tensor/options.js";
import { rand } from "../tensor/random.js";
import { type Candidates, Decoding, type DecodingOptions, readScores, type StepModel, tokenLimit } from "./decoding.js";

export interface GenerateOptions<Source = unknown> extends DecodingOptions<Source> {
  /** What the logits are divided by before sampling; 0 is greedy. Default 1 if topK or topP is given, and otherwise 0. */
  temperature?: number;
  /** Sample from only this many of the likeliest tokens. */
  topK?: number;
  /** Sample from only the fewest likeliest tokens that hold this share of the probability. */
  topP?: number;
}

const KEYS = ["temperature", "topK", "topP", "maxTokens", "bos", "eos"];

function choose(candidates: Candidates, temperature: number, topP: number): number {
  const [tokens, logProbabilities] = [candidates.tokens.data(), readScores("generate", candidates.logProbabilities)];
  if (temperature === 0) return tokens[0];
  let total = 0;
  const cumulative = Array.from(
    logProbabilities,
    (logp) => (total += Math.exp((logp - logProbabilities[0]) / temperature)),
  );
  const nucleus = cumulative.find((sum) => sum >= topP * total) ?? total;
  using uniform = rand([]);
  const drawn = uniform.item() * nucleus;
  return tokens[
    Math.max(
      0,
      cumulative.findIndex((sum) => sum > drawn),
    )
  ];
}

/**
 * Yields the tokens that follow `source`, one at a time as they are chosen: greedily, or by sampling under
 * `manualSeed`. Call `eval()` on the model first.
 */
export function generate<Source, State>(
  model: Omit<StepModel<Source, State>, "reorder">,
  source: Source,
  options: GenerateOptions<Source> = {},
): Generator<number, void> {
  const op = "generate";
  const { topK, topP = 1, bos = 1, eos = 2 } = checkOptions(op, options, KEYS);
  const { temperature = topK === undefined && options.topP === undefined ? 0 : 1 } = options;
  if (!Number.isFinite(temperature) || temperature < 0) {
    throw new RangeError(`${op}: temperature must be 0 or more, got ${describe(temperature)}`);
  }
  if (!(topP > 0 && topP <= 1))
    throw new RangeError(`${op}: topP must be above 0 and at most 1, got ${describe(topP)}`);
  const count = topK === undefined ? Infinity : checkCount(op, "topK", topK, 1);
  const limit = tokenLimit(op, source, options);

  // The options are checked at the call, but the model starts only when a token is asked for.
  return (function* () {
    using decoding = new Decoding(op, model as StepModel<Source, State>, [source]);
    for (let length = 0, token = bos; length < limit; length++) {
      token = decoding.step([token], temperature === 0 ? 1 : count, (found) => choose(found, temperature, topP));
      if (token === eos) return;
      yield token;
    }
  })();
}
