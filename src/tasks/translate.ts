// heed/translate: from parallel text to a translator, as the command line does it.

export type { ModelName } from "../pretrained/directory.js";
export type {
  CheckpointEvent,
  EpochEvent,
  ProfileEvent,
  Scores,
  StartEvent,
  StepEvent,
  TrainingEvent,
  TrainResult,
} from "../train/events.js";
export type { TrainOptions } from "../train/options.js";
export { train } from "../train/train.js";
export { trainStep } from "../train/translation-step.js";
export { AsyncTranslator, type AsyncTranslatorOptions } from "./async-translator.js";
export type { TranslateOptions, Translation } from "./translation.js";
export { Translator } from "./translator.js";
