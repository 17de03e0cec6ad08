// `npm start`: teach a small Transformer to say English numbers in German, then try it on numbers that it never saw.
import { mkdir, writeFile } from "node:fs/promises";
import { plotAttention, traceAttention } from "heed/plot";
import { Translator, train } from "heed/translate";
import { english, german, shuffledNumbers } from "./number-words.js";

const out = "runs/numbers";
const numbers = shuffledNumbers(20_000);
const [unseen, seen] = [numbers.slice(0, 500), numbers.slice(500)];

await mkdir(out, { recursive: true });
await writeFile(`${out}/train.en`, seen.map(english).join("\n"));
await writeFile(`${out}/train.de`, seen.map(german).join("\n"));

console.error(`Training on ${seen.length} numbers, such as "${english(342)}" → "${german(342)}"`);
const { seconds } = await train({
  source: `${out}/train.en`,
  target: `${out}/train.de`,
  out,
  overwrite: true,
  dModel: 64,
  dFF: 128,
  layers: 2,
  vocab: 380,
  dropout: 0,
  epochs: 3,
  batchTokens: 512,
  optimizer: "adam",
  warmup: 200,
  lr: 5e-3,
  onEvent: (event) => {
    if (event.type === "epoch") console.error(`epoch ${event.epoch}: loss ${event.loss.toFixed(3)}`);
  },
});
console.error(`Saved the model in ${out} after ${seconds.toFixed(0)} s\n`);

const translator = await Translator.load(out);
const translations = translator.translate(unseen.map(english));
for (const [i, n] of unseen.slice(0, 10).entries()) {
  console.log(`${english(n)}\n  → ${translations[i]}${translations[i] === german(n) ? "" : `  (wrong: ${german(n)})`}`);
}
const right = unseen.filter((n, i) => translations[i] === german(n)).length;
console.log(
  `\n${right} of ${unseen.length} unseen numbers exactly right: ${((100 * right) / unseen.length).toFixed(1)}%`,
);

const trace = traceAttention(translator, english(67_396));
await plotAttention(trace).save(`${out}/attention.png`);
console.log(`See it swap the tens and units in ${out}/attention.png`);
