// Setting a run up: its objective, its directory, and the checkpoint that it goes on from.

import { refuseExtra } from "../checks/options.js";
import { onRankZero, share, together } from "../distributed/agreement.js";
import { localDevice, world } from "../distributed/world.js";
import { checkDevice } from "../native/devices.js";
import { type ModelOptions, readModelOptions } from "../pretrained/directory.js";
import { findModel, isOwnModel } from "../pretrained/find.js";
import { openPretrained } from "../pretrained/load.js";
import { newestCheckpoint } from "./checkpoint.js";
import type { EpochEvent, Scores, TrainResult } from "./events.js";
import { FineTuneSetup } from "./fine-tune/setup.js";
import { RunGenerator } from "./generator.js";
import type { Setup } from "./objective.js";
import { checkApart, checkTrainOptions, type Settings, type TrainOptions } from "./options.js";
import { RunDirectory } from "./run-directory.js";
import { RunWriter } from "./run-writer.js";
import { Trainer } from "./trainer.js";
import { TranslationSetup } from "./translation.js";
import { bestEpoch, outOfPatience } from "./validation.js";
import { disposeAll } from "./weights.js";

/** The options, with this rank's own device. */
function settle(options: TrainOptions): Settings {
  const settings = checkTrainOptions(options);
  return { ...settings, device: checkDevice(localDevice(settings.device)) };
}

/** Every rank reads a pretrained model for itself. One of heed's own, rank 0 reads for all. */
async function setupFor(settings: Settings): Promise<Setup> {
  const { fineTune, signal, onDownload: onProgress } = settings;
  if (!fineTune) return together(() => new TranslationSetup(settings));
  const hub = world().rank === 0 ? { signal, onProgress } : { signal };
  const findOwn = async (): Promise<{ directory: string; options: ModelOptions } | undefined> => {
    const directory = await findModel(fineTune, hub);
    return (await isOwnModel(directory)) ? { directory, options: await readModelOptions(directory) } : undefined;
  };
  const own = share(await onRankZero(findOwn));
  return together(async () => {
    if (own) return new TranslationSetup({ ...settings, fineTune: own.directory }, own.options);
    const base = await openPretrained(fineTune, hub);
    if (base.adapted) checkApart(settings.out, base.directory);
    return new FineTuneSetup(settings, base);
  });
}

/** The epochs of the run that is being resumed, if it has ended and its model still opens. */
async function finishedEpochs(setup: Setup, directory: RunDirectory): Promise<EpochEvent[] | undefined> {
  if (!directory.earlier?.finished) return undefined;
  try {
    disposeAll((await setup.open(directory.path)).model.namedParameters());
    return directory.earlier.finished;
  } catch (error) {
    directory.notes.push(`The run had finished, but its model must be made again: ${(error as Error).message}`);
    return undefined;
  }
}

/** Rank 0's trainer, or the epochs of a run that has already finished. The text is let go when this returns. */
async function prepare(settings: Settings, setup: Setup, directory: RunDirectory): Promise<Trainer | EpochEvent[]> {
  await directory.open();
  const inputs = await setup.read(directory.earlier?.formatVersion === 1);
  directory.checkInputs(inputs.digests);
  const finished = await finishedEpochs(setup, directory);
  if (finished) return finished;

  const open = (path: string): ReturnType<Setup["open"]> => setup.open(path);
  const checkpoint = directory.earlier && (await newestCheckpoint(directory.checkpoints, open, directory.notes));
  const generator = new RunGenerator(settings.seed);
  const objective = await inputs.prepare(directory.choices, generator, checkpoint?.saved);
  const writer = new RunWriter(settings, directory, objective, setup.pretrained);
  const trainer = new Trainer(settings, objective, generator, writer);
  if (checkpoint) trainer.restore(checkpoint);
  return trainer;
}

/** Rank 0 alone opens the run's files, and hands the others the text as ids. */
async function run(
  settings: Settings,
  setup: Setup,
  directory: RunDirectory,
): Promise<{ epochs: EpochEvent[]; planned: number; before?: Scores }> {
  const own = await onRankZero(() => prepare(settings, setup, directory));
  const { choices, finished, shared } = share({
    choices: directory.choices,
    finished: own instanceof Trainer ? undefined : own,
    shared: own instanceof Trainer ? own.writer?.objective.shared : undefined,
  });
  if (finished) return { epochs: finished, planned: Number(choices.epochs), before: share(directory.before) };
  const trainer = await together(async () => {
    const generator = new RunGenerator(settings.seed);
    return own instanceof Trainer
      ? own
      : new Trainer(settings, await setup.follow(shared, choices, generator), generator);
  });
  return { epochs: await trainer.run(), planned: trainer.objective.recipe.epochs, before: share(directory.before) };
}

/**
 * Trains a model and saves it in `options.out`, as `heed train` does.
 * If `options.signal` aborts, it saves a checkpoint and rejects with the signal's reason.
 * Under mpirun every rank calls it, and all return the same epochs or throw; only rank 0 has events.
 */
export async function train(options: TrainOptions): Promise<TrainResult> {
  refuseExtra("train", arguments, 1);
  const started = performance.now();
  const settings = await together(() => settle(options));
  const setup = await setupFor(settings);
  const directory = new RunDirectory(settings, setup, world().size);
  const { epochs, planned, before } = await run(settings, setup, directory).finally(() => directory.close());
  return {
    epochs,
    steps: epochs[epochs.length - 1].step,
    bestEpoch: bestEpoch(epochs),
    stoppedEarly: outOfPatience(epochs, planned, settings.patience),
    ...(before && { before }),
    seconds: (performance.now() - started) / 1000,
  };
}
