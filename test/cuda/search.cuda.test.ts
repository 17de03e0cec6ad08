import { test } from "uvu";
import * as assert from "uvu/assert";
import { generate } from "../../src/generate/index.js";
import { manualSeed } from "../../src/index.js";
import { smallModel } from "./helpers.js";

test("bans, penalties and sampling give what they give on the CPU", () => {
  const [expected, found] = ["cpu", "cuda"].map((device) => {
    const model = smallModel(device);
    const kinds = [{ beam: 2, renormalize: true }, { repetitionPenalty: 2 }, { temperature: 0.7 }, { topP: 0.8 }];
    manualSeed(1);
    return kinds.map((kind) => [...generate(model, [4, 5], { ...kind, maxTokens: 3, minTokens: 2 })]);
  });
  assert.equal(found, expected);
});

test.run();
