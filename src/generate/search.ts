// The one loop behind greedy, sampled and beam search.
import { checkCount, checkOptions, refuseExtra } from "../checks/options.js";
import { rand } from "../tensor/random.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { Beam, type Hypothesis, type Prefix, RULE_KEYS, type RuleOptions, ruleOf } from "./beam.js";
import { Decoding, type StepModel } from "./decoding.js";
import { DECODING_KEYS, type DecodingOptions, requestsOf } from "./options.js";
import { type Candidates, Processors, type Rows } from "./processors.js";
import { SAMPLING_KEYS, Sampler, type SamplingOptions } from "./sampling.js";

/** The options of `beamSearch` and `nBestSearch`. The beam is 5 wide by default. */
export interface BeamOptions<Source = unknown> extends DecodingOptions<Source>, RuleOptions {}

/** The options of `generate`. The beam is 1 wide by default, and must be for sampling. */
export interface GenerateOptions<Source = unknown> extends BeamOptions<Source>, SamplingOptions {}

/** For a batch that several callers share. A source is given by its index. */
export interface SharingOptions {
  /** Asked after each step. A source that is no longer wanted leaves the batch, with what it has finished so far. */
  wanted?: (source: number) => boolean;
  /** Hears of a source's results without waiting for its neighbours, once its last tokens have been yielded. */
  onFinished?: (source: number, results: Hypothesis[]) => void;
}

const BEAM_KEYS = [...RULE_KEYS, ...DECODING_KEYS];
const GENERATE_KEYS = [...SAMPLING_KEYS, ...BEAM_KEYS];

/** The next token of a source's best result. */
export interface Settled {
  /** Its index among the sources. */
  source: number;
  token: number;
}

/** A search under way. It yields after each step of the model, and `return()` ends it and frees the model's state. */
export type Steps = Generator<Settled[], Hypothesis[][]>;

/**
 * Searches for up to `n` sequences for each source, best first. The options are checked at the call, but the model starts
 * with the first step. `uniform(i, t)` is the random number for token t of source i, so that its sample need not depend
 * on its neighbours.
 */
export function searchSteps<Source, State>(
  op: string,
  model: StepModel<Source, State>,
  sources: readonly Source[],
  n: number,
  options: GenerateOptions<Source> & SharingOptions,
  uniform: (source: number, token: number) => number = () => scope(() => rand([]).item()),
): Steps {
  checkOptions(op, options, [...GENERATE_KEYS, "wanted", "onFinished"]);
  const rule = ruleOf(op, n, options);
  const sampler = new Sampler(op, options);
  if (sampler.temperature > 0 && rule.beam > 1)
    throw new Error(`${op}: beam does not go with temperature, topK or topP`);
  const processors = new Processors(op, options, rule.beam === 1);
  const { ends } = processors;
  const requests = requestsOf(op, sources, options);
  const beams = requests.map((request) => new Beam(request, rule, ends, options.forceLast !== undefined));

  const choose = (logits: Tensor, rows: Rows<Source>): Candidates => {
    if (sampler.temperature === 0) return processors.best(logits, rows, rule.beam + (rule.refills ? ends.length : 0));
    const uniforms = rows.map((row) =>
      row ? uniform(row.request.index, row.ids.length - row.request.given.length) : 0,
    );
    return sampler.choose(processors, logits, rows, uniforms);
  };
  return run(op, model, beams, n, { ...options }, choose);
}

function* run<Source, State>(
  op: string,
  model: StepModel<Source, State>,
  beams: readonly Beam<Source>[],
  n: number,
  { prompt, wanted, onFinished }: DecodingOptions<Source> & SharingOptions,
  choose: (logits: Tensor, rows: Rows<Source>) => Candidates,
): Steps {
  const results = (): Hypothesis[][] => beams.map(({ finished }) => finished.slice(0, n));
  const goesOn = ({ live, finished, request }: Beam<Source>): boolean => {
    if (live.length > 0) return wanted?.(request.index) ?? true;
    onFinished?.(request.index, finished.slice(0, n));
    return false;
  };
  let active = beams.filter(goesOn);
  if (active.length === 0) return results();
  const sources = active.map(({ request }) => request.source);
  using decoding = new Decoding(op, model, sources);
  const prefills = prompt !== undefined && model.prefill !== undefined;
  let rows = active.map(({ live }) => live[0]);

  for (let step = 0, each = 1; ; step++) {
    // Without `prefill` a row is stepped through its prompt, while rows with shorter ones already write.
    const reads = ({ request }: Prefix<Source>): boolean => !prefills && step + 1 < request.given.length;
    const writing = rows.map((row, i) => (reads(row) || (i % each > 0 && row === rows[i - 1]) ? null : row));
    const use = (logits: Tensor): Candidates => choose(logits, writing);
    const tokens = rows.map(({ ids }) => ids[prefills ? ids.length - 1 : step]);
    const prompts = prefills && step === 0 && rows.map(({ ids }) => [...ids]);
    const candidates = prompts ? decoding.prefill(prompts, use) : decoding.step(tokens, use);

    const settled: Settled[] = [];
    for (const [i, beam] of active.entries()) {
      if (reads(beam.live[0])) beam.live[0].row = i * each;
      else beam.advance(candidates, i * each);
      for (const token of beam.settle()) settled.push({ source: beam.request.index, token });
    }
    yield settled;

    active = active.filter(goesOn);
    if (active.length === 0) return results();
    // Every source gets as many rows as the one with most, so that a model can share work between them.
    each = active.reduce((most, { live }) => Math.max(most, live.length), 0);
    const before = rows.length;
    rows = [];
    for (const { live } of active) for (let i = 0; i < each; i++) rows.push(live[Math.min(i, live.length - 1)]);
    if (rows.length !== before || rows.some(({ row }, i) => row !== i)) decoding.reorder(rows.map(({ row }) => row));
  }
}

/** Runs a generator to its end, and returns its result. */
export function complete<Result>(steps: Generator<unknown, Result>): Result {
  for (;;) {
    const { done, value } = steps.next();
    if (done) return value;
  }
}

function searchAll<Source, State>(
  op: string,
  model: StepModel<Source, State>,
  sources: readonly Source[],
  n: number,
  options: BeamOptions<Source>,
): Hypothesis[][] {
  const { beam = Math.max(5, n) } = checkOptions(op, options, BEAM_KEYS);
  return complete(searchSteps(op, model, sources, n, { ...options, beam }));
}

/** The best sequence that beam search finds for each source. A source's rows leave the batch when its search ends. */
export function beamSearch<Source, State>(
  model: StepModel<Source, State>,
  sources: readonly Source[],
  options: BeamOptions<Source> = {},
): Hypothesis[] {
  refuseExtra("beamSearch", arguments, 3);
  return searchAll("beamSearch", model, sources, 1, options).map(([best]) => best);
}

/** As `beamSearch`, but up to `n` sequences for each source, best first. The beam is by default at least `n` wide. */
export function nBestSearch<Source, State>(
  model: StepModel<Source, State>,
  sources: readonly Source[],
  n: number,
  options: BeamOptions<Source> = {},
): Hypothesis[][] {
  refuseExtra("nBestSearch", arguments, 4);
  return searchAll("nBestSearch", model, sources, checkCount("nBestSearch", "n", n, 1), options);
}

/**
 * Yields the tokens that follow `source`, each as soon as it is certain, and returns the whole result. It chooses
 * greedily, by sampling under `manualSeed`, or with a beam. Only a beam needs the model's `reorder`.
 */
export function generate<Source, State>(
  model: Omit<StepModel<Source, State>, "reorder"> & Partial<StepModel<Source, State>>,
  source: Source,
  options: GenerateOptions<Source> = {},
): Generator<number, Hypothesis | undefined> {
  refuseExtra("generate", arguments, 3);
  checkOptions("generate", options, GENERATE_KEYS);
  const steps = searchSteps("generate", model as StepModel<Source, State>, [source], 1, options);
  return (function* () {
    try {
      for (;;) {
        const { done, value } = steps.next();
        if (done) return value[0][0];
        for (const { token } of value) yield token;
      }
    } finally {
      steps.return([]);
    }
  })();
}
