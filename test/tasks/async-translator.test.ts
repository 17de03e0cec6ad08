// A worker runs the compiled JavaScript, so these tests use the package as it is built.
import { rejects } from "node:assert/strict";
import { AsyncTranslator, Translator } from "heed/translate";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { run } from "../docs/helpers.js";
import { FIXTURE } from "../train/helpers.js";

const [here, there] = await Promise.all([
  Translator.load(FIXTURE, { weights: "packed" }),
  AsyncTranslator.load(FIXTURE, { threads: 1 }),
]);

test("calls made together get a Translator's answers, and a bad one harms no other", async () => {
  const sampling = { temperature: 2, seed: 3 };
  const [first, , , list] = await Promise.all([
    there.translate(["seven", "", "twelve"]),
    rejects(there.translate(["seven", 7]), { name: "TypeError", message: /line 2 is 7, not text/ }),
    rejects(there.translate([() => {}]), /could not be cloned/),
    there.nBest(["thirty"], 4, sampling),
  ]);
  assert.equal([first, list], [["sieben", "", "zwölf"], here.nBest(["thirty"], 4, sampling)]);
});

test("the event loop turns while a translation is under way", async () => {
  let [turns, done] = [0, false];
  there.translate(Array(300).fill("forty-two")).finally(() => (done = true));
  for (; !done; turns++) await new Promise(setImmediate);
  assert.ok(turns > 2);
});

test("an abort rejects its call, early or late, and harms no other", async () => {
  const controller = new AbortController();
  const { signal } = controller;
  const long = there.translate(Array(20_000).fill("forty-two"), { signal });
  const many = Array.from({ length: 20 }, () => there.nBest(["seven"], 2, { signal, beam: 2000 }));
  const other = there.translate(["twelve"]);
  controller.abort(new Error("enough"));
  await Promise.all([long, ...many, there.translate(["seven"], { signal })].map((call) => rejects(call, /enough/)));
  assert.equal(await other, ["zwölf"]);
  await rejects(there.translate(["seven"], { signal: controller }), /signal must be an AbortSignal/);
});

test("a short call is answered before a long one that came first", async () => {
  const controller = new AbortController();
  const long = there.translate(Array(20_000).fill("forty-two"), { signal: controller.signal });
  for (let i = 0; i < 2; i++) assert.equal(await Promise.race([long, there.translate(["seven"])]), ["sieben"]);
  controller.abort();
  await rejects(long, { name: "AbortError" });
});

test("a call past the queue's limit is refused, and one that reaches maxTokens is reported", async () => {
  await rejects(there.translate(Array(1_000_001).fill("")), /at most 1000000 texts may wait/);
  await rejects(there.translate(Array(251).fill("a".repeat(1e6))), /at most 250000000 characters may wait/);
  const cut = [];
  await there.translate(["", "ninety-nine"], { maxTokens: 1, onLimit: (index) => cut.push(index) });
  assert.equal(cut, [1]);
});

test("close answers the calls made before it, and refuses later ones", async () => {
  const [answer] = await Promise.all([
    there.translate(["seven"]),
    there.close(),
    rejects(there.translate([]), /closed/),
  ]);
  assert.equal(answer, ["sieben"]);
  await there.close();
});

test("a model that cannot be loaded is reported", async () => {
  await rejects(AsyncTranslator.load("./nowhere"), /nowhere is not a model directory/);
  await rejects(AsyncTranslator.load(FIXTURE, { threads: 0 }), /threads must be a whole number/);
});

test("the process waits for an answer, and then exits with the translator still open", () => {
  const code = `import { AsyncTranslator } from "heed/translate";
    (await AsyncTranslator.load(${JSON.stringify(FIXTURE)})).translate(["seven"]).then(console.log);`;
  assert.is(run(process.execPath, "--input-type=module", "--eval", code), "[ 'sieben' ]\n");
});

test.run();
