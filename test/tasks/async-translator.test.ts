// A worker runs the compiled JavaScript, so these tests use the package as it is built.
import { rejects } from "node:assert/strict";
import { AsyncTranslator, Translator } from "heed/translate";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { run } from "../docs/helpers.js";
import { FIXTURE } from "../train/helpers.js";

const [here, there] = await Promise.all([Translator.load(FIXTURE), AsyncTranslator.load(FIXTURE, { threads: 1 })]);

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
  await rejects(AsyncTranslator.load("nowhere"), /nowhere is not a model directory/);
  await rejects(AsyncTranslator.load(FIXTURE, { threads: 0 }), /threads must be a whole number/);
});

test("the process waits for an answer, and then exits with the translator still open", () => {
  const code = `import { AsyncTranslator } from "heed/translate";
    (await AsyncTranslator.load(${JSON.stringify(FIXTURE)})).translate(["seven"]).then(console.log);`;
  assert.is(run(process.execPath, "--input-type=module", "--eval", code), "[ 'sieben' ]\n");
});

test.run();
