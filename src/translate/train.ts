import { setImmediate } from "node:timers/promises";
import { autocast, noGrad } from "../autograd/mode.js";
import { TransformerModel } from "../models/index.js";
import { inverseSqrt, StateAverage } from "../optim/index.js";
import { manualSeed } from "../tensor/random.js";
import { scope } from "../tensor/scope.js";
import {
  type Corpus,
  encodeCorpus,
  type ParallelText,
  packBatch,
  planBatches,
  readParallel,
  Tokenizer,
} from "../text/index.js";
import { prepareDirectory, saveModel } from "./directory.js";
import { PendingLosses } from "./losses.js";
import { resolveOptions, type Settings, type TrainOptions } from "./options.js";
import { tidySource, tidyTarget } from "./spacing.js";
import { paperAdam, trainStep } from "./step.js";

/** The data and the model are ready. */
export interface StartEvent {
  type: "start";
  pairs: number;
  skipped: Corpus["skipped"];
  vocab: number;
  parameters: number;
  epochs: number;
  /** In the whole run. */
  steps: number;
  warmup: number;
}

/** A step has been taken. These come a few at a time, since reading a loss makes a GPU wait. */
export interface StepEvent {
  type: "step";
  epoch: number;
  step: number;
  /** The batch's target tokens, and their mean label-smoothed loss. */
  tokens: number;
  loss: number;
}

/** An epoch has ended. */
export interface EpochEvent {
  type: "epoch";
  epoch: number;
  /** The mean over the epoch's target tokens, with dropout and label smoothing. */
  loss: number;
  /** The same over the validation text, with neither. */
  validLoss?: number;
  tokens: number;
  seconds: number;
}

export type TrainingEvent = StartEvent | StepEvent | EpochEvent;

export interface TrainResult {
  /** What each epoch reported. */
  epochs: EpochEvent[];
  steps: number;
  /** From reading the text to saving the model. */
  seconds: number;
}

/** Learns one vocabulary for both languages, and turns the text into ids. */
async function prepareData(settings: Settings): Promise<{ tokenizer: Tokenizer; corpus: Corpus; valid?: Corpus }> {
  const { source, target, validSource, validTarget, vocab, maxLength } = settings;
  const read = async (from: string, to: string): Promise<ParallelText> => {
    const { source, target } = await readParallel(from, to, settings);
    return { source: source.map(tidySource), target: target.map(tidyTarget) };
  };
  const text = await read(source, target);
  const validText = validSource && validTarget ? await read(validSource, validTarget) : undefined;
  const tokenizer = Tokenizer.train(text.source.concat(text.target), { vocab });
  const encode = (pairs: ParallelText, files: string): Corpus => {
    const corpus = encodeCorpus(tokenizer, pairs, { maxLength });
    if (corpus.size > 0) return corpus;
    const { blank, tooLong } = corpus.skipped;
    throw new Error(
      `${files} have no pair to use: ${blank} are blank, and ${tooLong} have more than ${maxLength} tokens`,
    );
  };
  const corpus = encode(text, `${source} and ${target}`);
  return { tokenizer, corpus, valid: validText && encode(validText, `${validSource} and ${validTarget}`) };
}

function validationLoss(model: TransformerModel, corpus: Corpus, batchTokens: number): number {
  let [total, tokens] = [0, 0];
  model.eval();
  for (const indices of planBatches(corpus, { batchTokens })) {
    const batch = packBatch(corpus, indices);
    total += noGrad(() => scope(() => model.loss(batch, { reduction: "sum" }).item()));
    tokens += batch.labels.length;
  }
  model.train();
  return total / tokens;
}

function checkLoss(loss: number, when: string): void {
  if (!Number.isFinite(loss)) throw new Error(`the loss became ${loss} ${when}: try a lower --lr or a longer --warmup`);
}

/** Trains a translator on parallel text and saves it in `options.out`, as `heed train` does. */
export async function train(options: TrainOptions): Promise<TrainResult> {
  const started = performance.now();
  const settings = resolveOptions(options);
  const { epochs, batchTokens, seed, warmup, onEvent = () => {} } = settings;
  const { tokenizer, corpus, valid } = await prepareData(settings);
  await prepareDirectory(settings.out, settings.overwrite);

  manualSeed(seed);
  const modelOptions = { ...settings.model, vocab: tokenizer.size };
  const model = new TransformerModel(modelOptions).to(settings.device);
  const adam = paperAdam(model, inverseSqrt({ peak: settings.lr, warmup }));
  const average = new StateAverage();
  const plan = (epoch: number): Int32Array[] => planBatches(corpus, { batchTokens, seed, epoch });
  let steps = 0;
  for (let epoch = 1; epoch <= epochs; epoch++) steps += plan(epoch).length;
  const parameters = model.parameters().reduce((sum, x) => sum + x.size, 0);
  const { size: pairs, skipped } = corpus;
  onEvent({ type: "start", pairs, skipped, vocab: tokenizer.size, parameters, epochs, steps, warmup });

  const history: EpochEvent[] = [];
  const losses = new PendingLosses();
  for (let epoch = 1; epoch <= epochs; epoch++) {
    const begun = performance.now();
    let [total, tokens] = [0, 0];
    for (const indices of plan(epoch)) {
      const batch = packBatch(corpus, indices);
      const done = autocast(settings.dtype, () => trainStep(model, adam, batch, settings.labelSmoothing));
      const [step, size] = [adam.steps, batch.labels.length];
      losses.add(done, (loss) => {
        checkLoss(loss, `at step ${step}, in epoch ${epoch}`);
        total += loss * size;
        tokens += size;
        onEvent({ type: "step", epoch, step, tokens: size, loss });
      });
      await setImmediate(); // lets timers, signals and the terminal have their turn
    }
    losses.read();
    if (epoch > epochs - settings.average) average.add(model.stateDict());
    const seconds = (performance.now() - begun) / 1000;
    const validLoss = valid && autocast(settings.dtype, () => validationLoss(model, valid, batchTokens));
    history.push({ type: "epoch", epoch, loss: total / tokens, validLoss, tokens, seconds });
    onEvent(history[epoch - 1]);
  }

  model.loadStateDict(average.state);
  // A step reports the loss from before its update, so nothing has yet tried the weights that are about to be saved.
  model.eval();
  const finalLoss = noGrad(() => scope(() => model.loss(packBatch(corpus, [0])).item()));
  checkLoss(finalLoss, `after the last step, ${steps}`);
  await saveModel(settings.out, modelOptions, { model, tokenizer });
  return { epochs: history, steps, seconds: (performance.now() - started) / 1000 };
}
