// Setting a run up: its text, its vocabulary, and the weights that it starts from.
import { onRankZero, share, together } from "../distributed/agreement.js";
import { localDevice, world } from "../distributed/world.js";
import {
  createModel,
  digestModel,
  type LoadedModel,
  loadModel,
  type ModelOptions,
  readModelOptions,
} from "../pretrained/directory.js";
import { manualSeed } from "../tensor/random.js";
import type { Tokenizer } from "../text/index.js";
import { type Checkpoint, listCheckpoints, loadCheckpoint } from "./checkpoint.js";
import { encodeText, learnTokenizer, readText } from "./data.js";
import type { EpochEvent, TrainResult } from "./events.js";
import { Keeper } from "./keeper.js";
import { decidingOptions, fineTuning, resolveOptions, type Settings, type TrainOptions } from "./options.js";
import { RunDirectory } from "./run-directory.js";
import { Trainer } from "./trainer.js";
import { bestEpoch, outOfPatience } from "./validation.js";

async function newestCheckpoint(directory: RunDirectory): Promise<Checkpoint | undefined> {
  const [path] = directory.earlier ? await listCheckpoints(directory.checkpoints) : [];
  try {
    return path === undefined ? undefined : await loadCheckpoint(path);
  } catch (cause) {
    throw new Error(`${(cause as Error).message}. Without ${path}, the run would resume from further back`, { cause });
  }
}

/** The settings of the run, with this rank's own device. A model to fine-tune has a say in them. */
async function settle(given: TrainOptions): Promise<Settings> {
  const options = await together(() => (given?.device ? { ...given, device: localDevice(given.device) } : given));
  const settings = await together(() => resolveOptions(options));
  const { fineTune } = settings;
  if (!fineTune) return settings;
  const model = share(await onRankZero(() => readModelOptions(fineTune)));
  return together(() => fineTuning(options, model));
}

/** A model with random weights, or with those of `from`, which are freed. */
function startModel(settings: Settings, tokenizer: Tokenizer, from?: LoadedModel): LoadedModel {
  manualSeed(settings.seed);
  const options = { ...settings.model, vocab: tokenizer.size };
  const model = createModel(options);
  if (from) model.loadStateDict(from.model.stateDict());
  for (const x of from?.model.parameters() ?? []) x.dispose();
  return { model, tokenizer, options };
}

/** A trainer, or the epochs of a run that has already finished. The text is let go when this returns. */
async function prepare(settings: Settings): Promise<Trainer | EpochEvent[]> {
  const { files, validFiles, fineTune, maxLength } = settings;
  const directory = await RunDirectory.open(settings.out, decidingOptions(settings), settings, world().size);
  const text = await readText(files, settings);
  const validText = validFiles && (await readText(validFiles, settings));
  directory.checkInputs({
    source: text.source.digest(),
    target: text.target.digest(),
    validSource: validText?.source.digest() ?? null,
    validTarget: validText?.target.digest() ?? null,
    fineTune: fineTune ? await digestModel(fineTune) : null,
  });
  if (directory.finished) return directory.finished;

  const checkpoint = await newestCheckpoint(directory);
  const from = checkpoint ?? (fineTune ? await loadModel(fineTune) : undefined);
  const tokenizer = from?.tokenizer ?? learnTokenizer(text, settings.vocab);
  const corpus = encodeText(tokenizer, text, maxLength);
  const valid = validText && encodeText(tokenizer, validText, maxLength);
  const learner = startModel(settings, tokenizer, from);
  const trainer = new Trainer(
    settings,
    corpus,
    learner.model,
    new Keeper(settings, directory, { corpus, valid }, learner),
  );
  if (checkpoint) trainer.restore(checkpoint);
  return trainer;
}

/** The same on every rank. Rank 0 alone opens files, and hands the others the text as ids. */
async function prepareRanks(settings: Settings): Promise<Trainer | EpochEvent[]> {
  const own = await onRankZero(() => prepare(settings));
  const start = share(own instanceof Trainer ? { corpus: own.corpus, options: own.keeper?.learner.options } : own);
  if (Array.isArray(start)) return start;
  return together(() => own ?? new Trainer(settings, start.corpus, createModel(start.options as ModelOptions)));
}

/**
 * Trains a translator on parallel text and saves it in `options.out`, as `heed train` does.
 * If `options.signal` aborts, it saves a checkpoint and rejects with the signal's reason.
 * Under mpirun every rank calls it, and all return the same epochs or throw; only rank 0 has events.
 */
export async function train(options: TrainOptions): Promise<TrainResult> {
  const started = performance.now();
  const settings = await settle(options);
  const prepared = await prepareRanks(settings);
  const epochs = prepared instanceof Trainer ? await prepared.run() : prepared;
  return {
    epochs,
    steps: epochs[epochs.length - 1].step,
    bestEpoch: bestEpoch(epochs),
    stoppedEarly: outOfPatience(epochs, settings),
    seconds: (performance.now() - started) / 1000,
  };
}
