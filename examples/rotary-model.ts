// A language model from causal self-attention alone: a block of its own, with rotary positions and grouped heads.
import { rotary, type Tensor, tensor } from "heed";
import {
  attend,
  Embedding,
  FeedForward,
  joinHeads,
  KeyValueCache,
  LayerNorm,
  Linear,
  Module,
  SequenceLayout,
  splitHeads,
} from "heed/nn";

const [WIDTH, HEADS, KEY_HEADS, LAYERS] = [16, 4, 2, 2];
const D_MODEL = HEADS * WIDTH;

class Block extends Module {
  norms = [new LayerNorm(D_MODEL), new LayerNorm(D_MODEL)];
  qkv = new Linear(D_MODEL, (HEADS + 2 * KEY_HEADS) * WIDTH);
  output = new Linear(D_MODEL, D_MODEL);
  feedForward = new FeedForward({ dModel: D_MODEL, dFF: 2 * D_MODEL });

  forward(x: Tensor, layout: SequenceLayout, cache?: KeyValueCache): Tensor {
    const [q, k, v] = splitHeads(this.qkv.forward(this.norms[0].forward(x)), [HEADS, KEY_HEADS, KEY_HEADS]);
    const y = attend(rotary(q, layout.positions), rotary(k, layout.positions), v, { layout, causal: true, cache });
    x = x.add(this.output.forward(joinHeads(y)));
    return x.add(this.feedForward.forward(this.norms[1].forward(x)));
  }
}

/** A causal language model that heed/generate can drive. */
export class LanguageModel extends Module {
  embedding: Embedding;
  blocks = Array.from({ length: LAYERS }, () => new Block());
  norm = new LayerNorm(D_MODEL);
  output: Linear;

  constructor(vocab: number) {
    super();
    this.embedding = new Embedding(vocab, D_MODEL);
    this.output = new Linear(D_MODEL, vocab);
  }

  /** The logits of the token after each of `ids`, [batch, length]. With a cache, these follow the ids of earlier calls. */
  forward(ids: Tensor, cache?: KeyValueCache): Tensor {
    const layout = SequenceLayout.of(ids, { cache });
    const x = this.blocks.reduce((h, block) => block.forward(h, layout, cache), this.embedding.forward(ids));
    return this.output.forward(this.norm.forward(x));
  }

  /** This and the methods below are all that `generate` asks of a model. */
  start(): KeyValueCache {
    return new KeyValueCache();
  }

  prefill(cache: KeyValueCache, prompts: readonly ArrayLike<number>[]): Tensor {
    const ids = tensor(prompts, { dtype: "int32", device: this.embedding.weight.device });
    return this.forward(ids, cache).slice(1, -1).squeeze(1);
  }

  step(cache: KeyValueCache, tokens: Tensor): Tensor {
    return this.forward(tokens.unsqueeze(1), cache).squeeze(1);
  }

  finish(cache: KeyValueCache): void {
    cache.dispose();
  }
}
