import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { manualSeed, noGrad, tensor } from "heed";
import { fromTorch, loadSafetensors } from "heed/io";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { Critic, penalty } from "../../examples/critic.js";
import { LanguageModel } from "../../examples/rotary-model.js";
import { compile } from "../docs/helpers.js";
import { assertClose } from "../helpers.js";
import { writeScratch } from "../text/helpers.js";
import { accuracies, EXAMPLES, example, rhyme, taggedFile } from "./helpers.js";

function assertAttentionWins(output, baselines) {
  const all = accuracies(output);
  assert.is(all.length, baselines + 1, output);
  assert.ok(all.at(-1) > Math.max(...all.slice(0, -1)), output);
}

test("the examples compile strictly, and import nothing of heed but its public paths", () => {
  const files = readdirSync(EXAMPLES).map((name) => join(EXAMPLES, name));
  compile(files, { types: ["node"], lib: ["es2023", "esnext.disposable"], skipLibCheck: true, noEmit: true });
  for (const file of files) assert.not.match(readFileSync(file, "utf8"), /from "\.\./, file);
});

test("the tagger tells a noun from a verb by its neighbour, which neither baseline can", async () => {
  const files = [taggedFile("train.tsv", ["today", "slowly", "here"]), taggedFile("test.tsv", ["today"])];
  assert.equal(accuracies(await example("tagger.ts", ...files, "--steps", "30")), [83.3, 83.3, 100]);
});

test("an example that fails prints the cause, and no stack", () => {
  const bad = writeScratch("bad.tsv", "a\tDET\ncat\n");
  const args = ["--import", "tsx", join(EXAMPLES, "tagger.ts"), bad, bad];
  const { status, stderr } = spawnSync(process.execPath, args, { encoding: "utf8" });
  assert.equal([status, stderr], [1, `error: ${bad}: line 2 should be a word, a tab and a tag, but is "cat"\n`]);
});

test("attention over audio frames beats both perceptrons", async () => {
  assertAttentionWins(await example("audio.ts", "--steps", "200", "--clips", "400"), 2);
});

test("attention over a graph's edges beats their mean", async () => {
  assertAttentionWins(await example("graph.ts", "--steps", "50", "--graphs", "50"), 1);
});

test("the language model learns a text, and continues a prompt to the end of its line", async () => {
  const output = await example("language-model.ts", rhyme, "--steps", "30", "--prompt", "a cat");
  assert.match(output, /^held-out perplexity 1\.[01].*\na cat sat on a mat 🐈\n$/);
});

test("the language model's cache gives the logits of the whole sequence, and they depend on its order", () => {
  manualSeed(1);
  const model = new LanguageModel(7);
  const ids = (values) => tensor(values, { dtype: "int32" });
  noGrad(() => {
    const whole = model.forward(ids([[3, 1, 4, 1, 5]])).toArray()[0];
    const caches = model.start();
    assertClose(model.prefill(caches, [[3, 1, 4]]), whole[2], { atol: 1e-5 });
    assertClose(
      [1, 5].map((id) => model.step(caches, ids([id])).toArray()),
      whole.slice(3),
      { atol: 1e-5 },
    );
    const swapped = model.forward(ids([[4, 1, 3, 1, 5]])).toArray()[0];
    assert.ok(swapped[4].some((logit, i) => Math.abs(logit - whole[4][i]) > 1e-3));
  });
});

test("a gradient penalty through attention keeps the critic's slope near 1, where it would run away", async () => {
  const output = await example("gradient-penalty.ts", "--steps", "60");
  const [[, free], [lead, held]] = output
    .trim()
    .split("\n")
    .map((line) => line.match(/-?\d+\.\d+/g).map(Number));
  assert.ok(free > 3 && Math.abs(held - 1) < 0.3 && lead > 0.3, output);
});

test("the penalty's gradients, which are second derivatives, are PyTorch's in float64", async () => {
  const tensors = await loadSafetensors(join(import.meta.dirname, "../fixtures/torch/critic.safetensors"));
  const under = (prefix) =>
    fromTorch(
      new Map([...tensors].flatMap(([name, x]) => (name.startsWith(prefix) ? [[name.slice(prefix.length), x]] : []))),
    );
  const critic = new Critic(3, 4).to("float64");
  critic.loadStateDict(under("state/"));
  const [loss, expected] = [penalty(critic, tensors.get("sets")), under("grad/")];
  loss.backward();
  assertClose(loss, tensors.get("penalty"), { atol: 1e-10, rtol: 0 });
  for (const [what, x] of critic.namedParameters()) {
    assertClose(x.grad ?? x.mul(0), expected.get(what), { atol: 1e-10, rtol: 0, what });
  }
});

test("the custom op passes gradcheck, and its careless version does not", async () => {
  const output = await example("custom-op.ts");
  assert.match(output, /^rmsNorm passes gradcheck: true\ncareless fails gradcheck: .* by finite differences\n/);
  assert.ok(Number(/within (\S+)/.exec(output)[1]) < 1e-5);
});

test.run();
