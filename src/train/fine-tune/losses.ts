// What a pretrained model is scored by, on batches that are packed end to end with no padding.
import { setImmediate } from "node:timers/promises";
import { autocast } from "../../autograd/mode.js";
import { beamSearch } from "../../generate/index.js";
import type { Module } from "../../nn/index.js";
import { lossOf } from "../../nn/linear.js";
import { type CrossEntropyOptions, crossEntropy } from "../../ops/index.js";
import type { Pretrained, PretrainedModel } from "../../pretrained/index.js";
import { tensor } from "../../tensor/create.js";
import type { Tensor } from "../../tensor/tensor.js";
import { bleu, type Corpus, planBatches } from "../../text/index.js";
import type { Scores } from "../events.js";
import type { Recipe } from "../recipe.js";
import { meanLoss } from "../validation.js";
import { IGNORED, listsOf, packed } from "./examples.js";

/** Source tokens in a batch of greedy decoding. */
const DECODING_TOKENS = 2048;

/** A special token's id, as the model's settings give it. Of several, the first. */
export function tokenOf(
  { generation, config }: Pick<Pretrained, "generation" | "config">,
  key: string,
): number | undefined {
  const [id] = [generation[key] ?? config[key]].flat();
  return typeof id === "number" ? id : undefined;
}

function startOf(pretrained: Pretrained): number {
  const start = tokenOf(pretrained, "decoder_start_token_id") ?? tokenOf(pretrained, "pad_token_id");
  if (start === undefined) throw new Error(`the config.json in ${pretrained.directory} has no decoder_start_token_id`);
  return start;
}

/** How many tokens or rows the loss of some examples is the mean of. */
export function countIn(corpus: Corpus, indices: Int32Array): number {
  return packed(corpus.target, indices).ids.filter((id) => id !== IGNORED).length;
}

const upload = ({ device }: PretrainedModel, ids: Int32Array): Tensor => tensor(ids, { device });

function logitsOf(model: PretrainedModel, corpus: Corpus, indices: Int32Array): Tensor {
  const { ids, offsets } = packed(corpus.source, indices);
  return model.forward(upload(model, ids), { offsets });
}

/** The cross-entropy of some examples. A model that writes never holds all its logits, and makes none for a prompt. */
export function lossIn(
  pretrained: Pretrained,
  corpus: Corpus,
  indices: Int32Array,
  options: CrossEntropyOptions,
): Tensor {
  const { model } = pretrained;
  const labels = packed(corpus.target, indices);
  if (model.head === "sequence")
    return crossEntropy(logitsOf(model, corpus, indices), upload(model, labels.ids), options);
  const { ids, offsets } = packed(corpus.source, indices);
  const score = (y: Tensor, targets: Int32Array): Tensor =>
    lossOf(model.output as Module, y, upload(model, targets), options);
  if (model.encoderDecoder) {
    const target = labels.ids.map((_, i) => labels.ids[i - 1]);
    for (const first of labels.offsets.slice(0, -1)) target[first] = startOf(pretrained);
    const y = model.hidden(upload(model, ids), {
      offsets,
      target: upload(model, target),
      targetOffsets: labels.offsets,
    });
    return score(y, labels.ids);
  }
  const y = model.hidden(upload(model, ids), { offsets });
  const rows = labels.ids.map((_, i) => i).filter((i) => labels.ids[i] !== IGNORED);
  if (rows.length === ids.length) return score(y, labels.ids);
  return score(
    y.embedding(upload(model, rows)),
    rows.map((i) => labels.ids[i]),
  );
}

async function classifierScores(
  model: PretrainedModel,
  corpus: Corpus,
  { batchTokens, dtype }: Recipe,
): Promise<Scores> {
  let right = 0;
  const validLoss = await meanLoss(planBatches(corpus, { batchTokens }), dtype, (indices) => {
    const [logits, labels] = [logitsOf(model, corpus, indices), upload(model, packed(corpus.target, indices).ids)];
    right += logits.topk(1).indices.squeeze(1).eq(labels).sum().item();
    return { sum: crossEntropy(logits, labels, { reduction: "sum" }).item(), count: indices.length };
  });
  return { validLoss, validAccuracy: right / corpus.size };
}

/** The BLEU of greedy outputs, which may be twice as long as the longest reference of their batch. */
async function greedyBleu(pretrained: Pretrained, corpus: Corpus, { dtype, tokenize }: Recipe): Promise<number> {
  const { model, tokenizer } = pretrained;
  const [outputs, references]: string[][] = [[], []];
  const [bos, eos, pad] = [startOf(pretrained), tokenOf(pretrained, "eos_token_id"), tokenizer.special.pad];
  for (const indices of planBatches(corpus, { batchTokens: DECODING_TOKENS })) {
    const targets = listsOf(corpus.target, indices);
    const maxTokens = (_: unknown, i: number): number => Math.min(2 * targets[i].length + 10, model.maxLength);
    const options = {
      beam: 1,
      bos,
      eos: eos ?? null,
      maxTokens,
      suppress: pad === undefined || pad === eos ? [] : [pad],
    };
    const found = autocast(dtype, () => beamSearch(model, listsOf(corpus.source, indices), options));
    outputs.push(
      ...(await tokenizer.decodeBatch(
        found.map(({ ids }) => ids),
        { skipSpecial: true },
      )),
    );
    references.push(...(await tokenizer.decodeBatch(targets, { skipSpecial: true })));
    await setImmediate();
  }
  return bleu(outputs, references, { tokenize }).score;
}

/** The loss on held-out examples, with a classifier's accuracy or an encoder-decoder's BLEU. */
export async function scoresOn(pretrained: Pretrained, corpus: Corpus, recipe: Recipe): Promise<Scores> {
  const { model } = pretrained;
  if (model.head === "sequence") return classifierScores(model, corpus, recipe);
  const validLoss = await meanLoss(
    planBatches(corpus, { batchTokens: recipe.batchTokens }),
    recipe.dtype,
    (indices) => ({
      sum: lossIn(pretrained, corpus, indices, { reduction: "sum" }).item(),
      count: countIn(corpus, indices),
    }),
  );
  return model.encoderDecoder ? { validLoss, validBleu: await greedyBleu(pretrained, corpus, recipe) } : { validLoss };
}
