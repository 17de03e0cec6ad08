// The table has each model's loss and gradients. This has their steps of training, and their decoding.
import { test } from "uvu";
import * as assert from "uvu/assert";
import { autocast, scope } from "../../src/index.js";
import { Adam } from "../../src/optim/index.js";
import { Translator, trainStep } from "../../src/tasks/translate.js";
import { assertClose } from "../helpers.js";
import { fixtureOf, PAIRS, STEPWISE, smallNat } from "../models/rivals.js";
import { ENGLISH, GERMAN } from "../train/helpers.js";

for (const [name, make] of Object.entries({ ...STEPWISE, nat: smallNat })) {
  test(`${name} learns as it does on the CPU`, () => {
    const losses = (device, dtype) => {
      const model = make().to(device);
      const adam = new Adam(model.parameters(), { lr: 1e-2 });
      return [1, 2].map(() => scope(() => autocast(dtype, () => trainStep(model, adam, PAIRS)).item()));
    };
    const expected = losses("cpu", "float32");
    assertClose(losses("cuda", "float32"), expected, { rtol: 1e-4 });
    assertClose(losses("cuda", "bfloat16"), expected, { rtol: 2e-2 });
  });

  test(`${name} translates on the GPU`, async () => {
    const translator = await Translator.load(fixtureOf(name), { device: "cuda" });
    const translate = () => translator.translate(ENGLISH.slice(3), { beam: 2 });
    assert.equal([translate(), autocast("bfloat16", translate)], [GERMAN.slice(3), GERMAN.slice(3)]);
  });
}

test.run();
