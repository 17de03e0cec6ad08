// One run of one model, in a process of its own, whose CPU time is then the model's alone. It answers one `Request`.
import { cpus } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { autocast, info, noGrad, scope } from "heed";
import { NatModel, type TranslationModel } from "heed/models";
import { linearDecay } from "heed/optim";
import { bleu, encodeCorpus, packBatch, planBatches, readParallel } from "heed/text";
import { type ModelName, Translator } from "heed/translate";
import { fastBfloat16 } from "../../dist/native/runtime.js";
import { RunGenerator } from "../../dist/train/generator.js";
import { checkLoss } from "../../dist/train/losses.js";
import { RunOptimizer } from "../../dist/train/optimizer.js";
import { checkTrainOptions } from "../../dist/train/options.js";
import { countOf, takeStep } from "../../dist/train/step.js";
import { TranslationSetup } from "../../dist/train/translation.js";
import { countLearned } from "../../dist/train/weights.js";
import type { Candidate, Outcome, Trial } from "./results.js";

export interface Request extends Candidate {
  /** A trial is judged by its loss on `val`, and any other run by its translations of `test2016`. */
  trial: boolean;
  corpus: string;
  out: string;
  model: ModelName;
  seconds: number;
}

/** The fewest and most words in the source. */
const LENGTHS = [
  [1, 10],
  [11, 14],
  [15, 19],
  [20, Infinity],
];
const NAT_ROUNDS = [1, 4, 10];
/** What every model has, whichever its optimiser. The runs are too short to need much noise. */
const SHARED = {
  dtype: fastBfloat16 ? "bfloat16" : "float32",
  batchTokens: 1024,
  weightDecay: 0.1,
  dropout: 0.1,
  wordDropout: 0,
} as const;

function cpuSeconds(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

const read = (corpus: string, part: string): ReturnType<typeof readParallel> =>
  readParallel(join(corpus, `${part}.en`), join(corpus, `${part}.de`));

/** Trains as `heed train` does, but by the clock: the rate rises for a fifth of the time, and is zero when it is up. */
async function trainFor({ corpus, out, model, seconds: budget, optimizer, lr }: Request) {
  const files = { source: join(corpus, "train.en"), target: join(corpus, "train.de") };
  const inputs = await new TranslationSetup(checkTrainOptions({ ...files, out, model })).read(false);
  const objective = await inputs.prepare({ ...SHARED, optimizer }, new RunGenerator(1));
  const run = { parameters: countLearned(objective.model), steps: 0, tokens: 0, seconds: 0 };
  const rate = linearDecay({ peak: lr, warmup: budget / 5, steps: budget });
  const stepper = new RunOptimizer(objective.model, objective.recipe, () => rate(run.seconds));
  const started = cpuSeconds();
  for (let epoch = 1; run.seconds < budget; epoch++) {
    for (const batch of objective.plan(epoch)) {
      const step = (): number => {
        const loss = objective.loss([batch]);
        run.tokens += countOf(loss);
        return takeStep(objective.model, stepper, loss, objective.recipe).item();
      };
      checkLoss(
        autocast(SHARED.dtype, () => scope(step)),
        `at step ${++run.steps}`,
      );
      run.seconds = cpuSeconds() - started;
      if (run.seconds >= budget) break;
    }
  }
  await objective.save(out, true);
  return { run, translator: await Translator.load<TranslationModel>(out) };
}

async function trial(request: Request): Promise<Trial> {
  const { optimizer, lr } = request;
  const trained = await trainFor(request).catch((error) => {
    if (!error.message.startsWith("the loss became")) throw error;
  });
  if (!trained) return { optimizer, lr, steps: 0, validLoss: null };
  const { model, tokenizer } = trained.translator;
  const valid = encodeCorpus(tokenizer, await read(request.corpus, "val"), { maxLength: 256 });
  let [sum, tokens] = [0, 0];
  for (const indices of planBatches(valid, { batchTokens: 1024 })) {
    const batch = packBatch(valid, indices);
    sum += noGrad(() => scope(() => model.loss(batch, { reduction: "sum" }).item()));
    tokens += batch.labels.length;
  }
  return { optimizer, lr, steps: trained.run.steps, validLoss: sum / tokens };
}

async function longRun(request: Request): Promise<Outcome> {
  const { run, translator } = await trainFor(request);
  const { source, target } = await read(request.corpus, "test2016");
  const words = source.map((line) => line.trim().split(/\s+/).length);
  const decodings = (translator.model instanceof NatModel ? NAT_ROUNDS : [undefined]).map((rounds) => {
    const started = cpuSeconds();
    const found = translator.translate(source, rounds ? { beam: 5, rounds } : { beam: 5, lengthPenalty: 0.6 });
    const sentencesPerSecond = source.length / (cpuSeconds() - started);
    const score = (least: number, most: number): { sentences: number; bleu: number } => {
      const fits = (_: string, i: number): boolean => least <= words[i] && words[i] <= most;
      const references = target.filter(fits);
      const sentences = references.length;
      return { sentences, bleu: sentences && bleu(found.filter(fits), references, { tokenize: "none" }).score };
    };
    const byLength = LENGTHS.map(([least, most]) => ({
      words: most < Infinity ? `${least}–${most}` : `${least}+`,
      ...score(least, most),
    })).filter(({ sentences }) => sentences > 0);
    return { rounds, sentencesPerSecond, bleu: score(0, Infinity).bleu, byLength };
  });
  const machine = `${cpus()[0]?.model.trim() ?? process.arch}, ${info().simd}, ${SHARED.dtype}, Node ${process.versions.node}`;
  return { machine, optimizer: request.optimizer, lr: request.lr, ...run, decodings };
}

for await (const line of createInterface({ input: process.stdin })) {
  const request: Request = JSON.parse(line);
  const reply = await (request.trial ? trial : longRun)(request).catch(({ message }) => ({ error: message }));
  console.log(JSON.stringify(reply));
}
