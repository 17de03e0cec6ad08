// The critic of a Wasserstein GAN, and the penalty that keeps its slope near 1 (Gulrajani et al., 2017).
import { grad, type Tensor } from "heed";
import { Linear, Module, TransformerEncoderLayer } from "heed/nn";

/** Scores each set of vectors, [batch, length, width], for how real it looks. */
export class Critic extends Module {
  input: Linear;
  layer: TransformerEncoderLayer;
  score: Linear;

  constructor(width: number, dModel: number) {
    super();
    this.input = new Linear(width, dModel);
    this.layer = new TransformerEncoderLayer({
      dModel,
      heads: 2,
      dFF: 2 * dModel,
      dropout: 0,
      activation: "gelu",
      normFirst: true,
    });
    this.score = new Linear(dModel, 1);
  }

  forward(x: Tensor): Tensor {
    return this.score.forward(this.layer.forward(this.input.forward(x)).mean(1)).squeeze(1);
  }
}

/** The length of the critic's gradient at each set. It is part of the graph, so a loss can be made of it. */
export function slopes(critic: Critic, sets: Tensor): Tensor {
  const x = sets.detach();
  x.requiresGrad = true;
  const [slope] = grad(critic.forward(x).sum(), [x], { createGraph: true }) as Tensor[];
  return slope.pow(2).sum([1, 2]).sqrt();
}

export function penalty(critic: Critic, sets: Tensor): Tensor {
  return slopes(critic, sets).sub(1).pow(2).mean();
}
