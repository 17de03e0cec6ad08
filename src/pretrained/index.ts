// heed/pretrained: models that `transformers` saved, from a folder or the Hugging Face hub.
export type { PretrainedModel } from "../models/pretrained.js";
export type { DownloadProgress, HubOptions } from "./hub/cache.js";
export { loadPretrained, type Pretrained, type PretrainedOptions } from "./load.js";
export { addLora, type LoraOptions, mergeLora } from "./lora.js";
export type { PretrainedConfig } from "./registry.js";
export { type Savable, savePretrained } from "./save.js";
export type { ChatMessage } from "./tokenizer/chat.js";
export type {
  DecodeOptions,
  EncodeOptions,
  EncodeTextsOptions,
  Encoding,
  PretrainedTokenizer,
  TextOrPair,
} from "./tokenizer.js";
