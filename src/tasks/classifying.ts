// What a Classifier's thread and `heed classify` run.

import { checkOptions } from "../checks/options.js";
import { isTextOrPair } from "../checks/text.js";
import type { TextOrPair } from "../pretrained/tokenizer.js";
import type { Batcher } from "./batcher.js";
import { checkInputs, checkSwitch, type ReadingOptions } from "./inputs.js";
import type { Caller, ModelOptions } from "./protocol.js";
import { contextOf, loadForTask, type Reading, readingsOf, readingWork } from "./reading.js";
import { type Entity, entitiesOf, type Label, type Window, windowsOf } from "./tagging.js";

export interface Classifying {
  /** Whether the model labels tokens, and not whole texts. */
  tags: boolean;
  classify(inputs: readonly TextOrPair[], options: ReadingOptions, caller?: Caller): Promise<Label[][]>;
  tag(texts: readonly string[], options: object, caller?: Caller): Promise<Entity[][]>;
}

// In float64, where a reranker's high logits still differ.
const sigmoid = (logits: number[]): number[] => logits.map((x) => 1 / (1 + Math.exp(-x)));

function softmax(logits: number[]): number[] {
  const most = logits.reduce((a, b) => Math.max(a, b));
  const weights = logits.map((x) => Math.exp(x - most));
  const total = weights.reduce((a, b) => a + b);
  return weights.map((weight) => weight / total);
}

export async function load(name: string, options: ModelOptions, batcher: Batcher): Promise<Classifying> {
  const pretrained = await loadForTask(name, options);
  const { model, tokenizer } = pretrained;
  const { head, labels } = model;
  if (head !== "sequence" && head !== "tokens")
    throw new Error(`${name} has no head that classifies: \`heed train --fine-tune\` can give it one`);
  const tags = head === "tokens";
  const limit = contextOf(pretrained);
  const problem = pretrained.config.problem_type;
  const independent = problem === "multi_label_classification" || labels.length === 1;
  const scoresOf = problem === "regression" ? (logits: number[]) => logits : independent ? sigmoid : softmax;
  const ranked = (logits: Float32Array): Label[] =>
    scoresOf([...logits])
      .map((score, i) => ({ label: labels[i], score }))
      .sort((a, b) => b.score - a.score);
  const work = readingWork(tags ? "tag" : "classify", model, model.forward, tags);

  function* tokensOf(windows: Window[]): Generator<Label & { span: [number, number] }> {
    for (const { output, first, spans } of windows) {
      for (const [i, span] of spans.entries()) {
        const at = (first + i) * labels.length;
        yield { ...ranked((output as Float32Array).subarray(at, at + labels.length))[0], span };
      }
    }
  }

  return {
    tags,
    async classify(inputs, options, caller) {
      if (tags) throw new Error(`classify: ${name} labels tokens, and not whole texts: call tag`);
      const { truncate } = checkOptions("classify", options, ["truncate"]);
      checkSwitch("classify", "truncate", truncate);
      checkInputs("classify", "text", inputs, isTextOrPair, "text or a pair of texts");
      const prepare = (window: TextOrPair[], start: number): Promise<Reading[]> =>
        readingsOf(tokenizer, window, start, { limit, truncate });
      return (await batcher.run(work, inputs, prepare, caller?.signal)).map(({ output }) =>
        ranked(output as Float32Array),
      );
    },
    async tag(texts, options, caller) {
      if (!tags) throw new Error(`tag: ${name} labels whole texts, and not tokens: call classify`);
      checkOptions("tag", options, ["signal"]);
      checkInputs("tag", "text", texts);
      const all: Window[][] = [];
      async function prepare(some: string[]): Promise<Window[]> {
        const windows = (await tokenizer.encodeTexts(some, { offsets: true })).map((each) => windowsOf(each, limit));
        all.push(...windows);
        return windows.flat();
      }
      await batcher.run(work, texts, prepare, caller?.signal);
      return all.map((windows, i) => entitiesOf(texts[i], tokensOf(windows)));
    },
  };
}
