// The residual layer of every pretrained family. What differs between them is inside its parts.
import type { Pass } from "../generate/replay.js";
import { type AddNorm, type FeedForward, Module } from "../nn/index.js";
import type { Tensor } from "../tensor/tensor.js";

/** Self-attention, cross-attention if it has any, and the feed-forward block, each inside one of `addNorms`. */
export class Layer extends Module {
  /** Both attentions are called as `MultiHeadAttention` is. */
  constructor(
    public selfAttention: Module,
    public crossAttention: Module | undefined,
    public feedForward: FeedForward,
    public addNorms: AddNorm[],
  ) {
    super();
  }

  /** `own` goes to self-attention alone. */
  forward(input: Tensor, { layout, cache, memory, memoryLayout }: Pass, own: object = {}): Tensor {
    const { selfAttention, crossAttention, feedForward, addNorms } = this;
    let x = addNorms[0].forward(input, (h) => selfAttention.forward(h, h, { layout, cache, ...own }));
    // No hook can have it, and otherwise every layer's would last until the stack returns.
    if (this.sealed) input.dispose();
    if (crossAttention)
      x = addNorms[1].forward(x, (h) => crossAttention.forward(h, memory, { layout, cache, memoryLayout }));
    return addNorms[addNorms.length - 1].forward(x, (h) => feedForward.forward(h));
  }
}
