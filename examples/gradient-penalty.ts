// Training on a second derivative: a critic learns to tell real sets from fake ones, with and without a gradient penalty.
import { manualSeed, rand, randn, scope, type Tensor } from "heed";
import { Critic, penalty, slopes } from "./critic.js";
import { command, type Flags, fit } from "./training.js";

const { device, steps, seed } = command(300).parse().opts<Flags>();
const [BATCH, LENGTH, WIDTH] = [32, 6, 4];

/** The vectors of a real set lie near each other. Any one of them could be from a fake set, so it takes attention to tell. */
function sample(): { real: Tensor; fake: Tensor; between: Tensor } {
  const fake = randn([BATCH, LENGTH, WIDTH], { device });
  const real = randn([BATCH, 1, WIDTH], { device }).mul(0.96).add(randn(fake.shape, { device }).mul(0.28));
  return { real, fake, between: fake.add(real.sub(fake).mul(rand([BATCH, 1, 1], { device }))) };
}

for (const weight of [0, 10]) {
  manualSeed(seed);
  const critic = new Critic(WIDTH, 16).to(device);
  const gap = (real: Tensor, fake: Tensor): Tensor => critic.forward(real).mean().sub(critic.forward(fake).mean());
  fit(critic, steps, 1e-2, () => {
    const { real, fake, between } = sample();
    return weight ? penalty(critic, between).mul(weight).sub(gap(real, fake)) : gap(real, fake).neg();
  });
  scope(() => {
    const { real, fake, between } = sample();
    const [lead, slope] = [gap(real, fake), slopes(critic, between).mean()].map((x) => x.item().toFixed(2));
    console.log(`penalty ${weight}: real sets score ${lead} above fake ones, and the slope between them is ${slope}`);
  });
}
