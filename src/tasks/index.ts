// heed/tasks: pretrained models for a server. Each runs on a thread of its own, and its calls share batches.

import { EventEmitter, on } from "node:events";
import { refuseExtra } from "../checks/options.js";
import type { TextOrPair } from "../pretrained/tokenizer.js";
import type { Prompt, TextOptions, Written } from "./generating.js";
import { type ReadingOptions, takeLimit } from "./inputs.js";
import type { CallOptions, TaskOptions } from "./protocol.js";
import type { Entity, Label } from "./tagging.js";
import { Task, Thread } from "./thread.js";

export { AsyncTranslator } from "./async-translator.js";
export type { Prompt, TextOptions } from "./generating.js";
export type { LimitOptions, ReadingOptions } from "./inputs.js";
export type { CallOptions, TaskOptions } from "./protocol.js";
export type { Entity, Label } from "./tagging.js";

/** Text in, vectors out, as sentence-transformers gives them. */
export class Embedder extends Task {
  /** `model` is a folder, or a name on the Hugging Face hub. */
  static async load(model: string, options: TaskOptions = {}): Promise<Embedder> {
    refuseExtra("Embedder.load", arguments, 2);
    return new Embedder(await Thread.start("Embedder", model, options));
  }

  /** A vector for each text. */
  embed(texts: readonly string[], options: ReadingOptions & CallOptions = {}): Promise<Float32Array[]> {
    refuseExtra("Embedder.embed", arguments, 2);
    return this.thread.call("embed", [texts], options);
  }
}

/** Labels texts, pairs of texts or words, whichever the model's head is for. */
export class Classifier extends Task {
  /** `model` is a folder, or a name on the Hugging Face hub. */
  static async load(model: string, options: TaskOptions = {}): Promise<Classifier> {
    refuseExtra("Classifier.load", arguments, 2);
    return new Classifier(await Thread.start("Classifier", model, options));
  }

  /** Every label with its score, best first, for each text or pair. */
  classify(inputs: readonly TextOrPair[], options: ReadingOptions & CallOptions = {}): Promise<Label[][]> {
    refuseExtra("Classifier.classify", arguments, 2);
    return this.thread.call("classify", [inputs], options);
  }

  /** The entities in each text, which may have any length. */
  tag(texts: readonly string[], options: CallOptions = {}): Promise<Entity[][]> {
    refuseExtra("Classifier.tag", arguments, 2);
    return this.thread.call("tag", [texts], options);
  }
}

/** Continues text, answers chats, and with an encoder-decoder writes summaries and the like. */
export class TextGenerator extends Task {
  /** `model` is a folder, or a name on the Hugging Face hub. */
  static async load(model: string, options: TaskOptions = {}): Promise<TextGenerator> {
    refuseExtra("TextGenerator.load", arguments, 2);
    return new TextGenerator(await Thread.start("TextGenerator", model, options));
  }

  /** The new text for each prompt or chat. */
  async generate(prompts: readonly Prompt[], options: TextOptions & CallOptions = {}): Promise<string[]> {
    refuseExtra("TextGenerator.generate", arguments, 2);
    const [others, report] = takeLimit("generate", "prompt", options);
    return (await this.thread.call<Written[]>("generate", [prompts], others)).map(({ text, truncated }, index) => {
      if (truncated) report(index);
      return text;
    });
  }

  /** The same for one, in pieces as it is written. Leaving the loop stops the work. */
  async *stream(prompt: Prompt, options: TextOptions & CallOptions = {}): AsyncGenerator<string, void> {
    refuseExtra("TextGenerator.stream", arguments, 2);
    const [others, report] = takeLimit("stream", "prompt", options);
    const [events, left] = [new EventEmitter(), new AbortController()];
    const pieces = on(events, "piece", { close: ["end"] });
    const send = (piece: string): void => void events.emit("piece", piece);
    const written = this.thread.call<Written[]>("stream", [[prompt]], others, send, left.signal);
    Promise.allSettled([written]).then(() => events.emit("end"));
    try {
      for await (const [piece] of pieces) {
        others.signal?.throwIfAborted();
        yield piece;
      }
      if ((await written)[0].truncated) report(0);
    } finally {
      left.abort();
    }
  }
}
