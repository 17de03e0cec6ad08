// heed/text: lines, corpora, the tokenizer, batches and scores.
export { type Batch, type BatchOptions, packBatch, planBatches } from "./batching.js";
export { type BleuOptions, type BleuResult, bleu, formatBleu, type References } from "./bleu.js";
export { type ChrfResult, chrf, formatChrf } from "./chrf.js";
export { type Corpus, encodeCorpus, type ParallelText, readParallel, type Sentences } from "./corpus.js";
export { type ReadOptions, readLines, streamLines } from "./lines.js";
export { Tokenizer } from "./tokenizer.js";
export { SPECIAL_IDS } from "./vocabulary.js";
