// One run of one model, in a process of its own, whose CPU time is then the model's alone. It answers one `Request`.
import { cpus } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { info, noGrad, scope } from "heed";
import { NatModel, type TranslationModel } from "heed/models";
import { bleu, encodeCorpus, packBatch, planBatches, readParallel } from "heed/text";
import { type ModelName, type TrainingEvent, Translator, train } from "heed/translate";
import type { Outcome, Trial } from "./results.js";

export interface Request {
  /** A trial is judged by its loss on `val`, and any other run by its translations of `test2016`. */
  trial: boolean;
  corpus: string;
  out: string;
  model: ModelName;
  seconds: number;
  lr: number;
  warmup: number;
}

/** The fewest and most words in the source. */
const LENGTHS = [
  [1, 10],
  [11, 14],
  [15, 19],
  [20, Infinity],
];
const NAT_ROUNDS = [1, 4, 10];
/** More than any budget allows. */
const EPOCHS = 300;

function cpuSeconds(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

const read = (corpus: string, part: string): ReturnType<typeof readParallel> =>
  readParallel(join(corpus, `${part}.en`), join(corpus, `${part}.de`));

/** Runs heed's own `train`, and stops it when the time is up. The clock starts once the text is ready. */
async function trainFor({ corpus, out, model, seconds: budget, lr, warmup }: Request) {
  const controller = new AbortController();
  const run = { parameters: 0, steps: 0, tokens: 0, seconds: 0 };
  let [started, directory] = [0, out];
  const onEvent = (event: TrainingEvent): void => {
    if (event.type === "start") [started, run.parameters] = [cpuSeconds(), event.parameters];
    if (event.type === "checkpoint") directory = event.path;
    if (event.type !== "step") return;
    [run.steps, run.tokens, run.seconds] = [event.step, run.tokens + event.tokens, cpuSeconds() - started];
    if (run.seconds >= budget) controller.abort();
  };
  const { signal } = controller;
  const files = { source: join(corpus, "train.en"), target: join(corpus, "train.de") };
  const saving = { out, overwrite: true, checkpointEvery: Number.MAX_VALUE, average: 1 };
  await train({
    ...files,
    ...saving,
    model,
    optimizer: "adam",
    dtype: "float32",
    lr,
    warmup,
    epochs: EPOCHS,
    signal,
    onEvent,
  }).catch((error) => {
    if (error !== signal.reason) throw error;
  });
  return { run, translator: await Translator.load<TranslationModel>(directory) };
}

async function trial(request: Request): Promise<Trial> {
  const trained = await trainFor(request).catch((error) => {
    if (!error.message.startsWith("the loss became")) throw error;
  });
  if (!trained) return { lr: request.lr, steps: 0, validLoss: null };
  const { model, tokenizer } = trained.translator;
  const valid = encodeCorpus(tokenizer, await read(request.corpus, "val"), { maxLength: 256 });
  let [sum, tokens] = [0, 0];
  for (const indices of planBatches(valid, { batchTokens: 1024 })) {
    const batch = packBatch(valid, indices);
    sum += noGrad(() => scope(() => model.loss(batch, { reduction: "sum" }).item()));
    tokens += batch.labels.length;
  }
  return { lr: request.lr, steps: trained.run.steps, validLoss: sum / tokens };
}

async function longRun(request: Request): Promise<Outcome> {
  const { run, translator } = await trainFor(request);
  const { source, target } = await read(request.corpus, "test2016");
  const words = source.map((line) => line.trim().split(/\s+/).length);
  const decodings = (translator.model instanceof NatModel ? NAT_ROUNDS : [undefined]).map((rounds) => {
    const started = cpuSeconds();
    const found = translator.translate(source, { beam: 5, rounds });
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
  const machine = `${cpus()[0]?.model.trim() ?? process.arch}, ${info().simd}, Node ${process.versions.node}`;
  return { machine, lr: request.lr, ...run, decodings };
}

for await (const line of createInterface({ input: process.stdin })) {
  const request: Request = JSON.parse(line);
  const reply = await (request.trial ? trial : longRun)(request).catch(({ message }) => ({ error: message }));
  console.log(JSON.stringify(reply));
}
