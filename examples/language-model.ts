// Trains the language model of rotary-model.ts on lines of text, and streams a sample. By default it learns to count.
import { manualSeed, noGrad, type Tensor, tensor } from "heed";
import { generate } from "heed/generate";
import { readLines, SPECIAL_IDS, Tokenizer } from "heed/text";
import { english, shuffledNumbers } from "./number-words.js";
import { LanguageModel } from "./rotary-model.js";
import { command, draw, type Flags, fit } from "./training.js";

const program = command(2000)
  .argument("[file]", "text to learn from")
  .option("--prompt <text>", "how the sample begins", "seven hundred forty-eight,")
  .option("--encoding <name>", "of the file", "utf-8")
  .parse();
const { device, steps, seed, prompt, encoding } = program.opts<Flags & { prompt: string; encoding: string }>();
const [file] = program.args;
const CONTEXT = 48;

const counting = (n: number): string => [n, n + 1, n + 2, n + 3].map(english).join(", ");
const lines = file ? await readLines(file, { encoding }) : shuffledNumbers(3000).map(counting);
const tokenizer = Tokenizer.train(lines, { vocab: file ? 2000 : 400 });
const ids = lines.flatMap((line) => (line.trim() ? [...tokenizer.encode(line), SPECIAL_IDS.eos] : []));
const heldOut = ids.splice(Math.floor(0.9 * ids.length));
if (heldOut.length <= CONTEXT) throw new Error(`${file}: too little text: it needs ${10 * (CONTEXT + 1)} tokens`);

manualSeed(seed);
const model = new LanguageModel(tokenizer.size).to(device);

/** The loss on the stretches of a text that begin at `starts`, where each token's label is the next token. */
function loss(text: number[], starts: number[]): Tensor {
  const stretches = starts.map((at) => text.slice(at, at + CONTEXT + 1));
  const batch = tensor(stretches, { dtype: "int32", device });
  return model.forward(batch.slice(1, 0, -1)).crossEntropy(batch.slice(1, 1));
}

fit(model, steps, 1e-2, () => loss(ids, draw(8, ids.length - CONTEXT)));
const starts = [...heldOut.keys()].filter((at) => at % CONTEXT === 0 && at + CONTEXT < heldOut.length).slice(0, 200);
const perplexity = noGrad(() => loss(heldOut, starts).exp().item());
console.log(`held-out perplexity ${perplexity.toFixed(2)}, with a vocabulary of ${tokenizer.size}`);

// A line begins where another ended.
const line = [SPECIAL_IDS.eos, ...tokenizer.encode(prompt)];
const options = { bos: null, prompt: [...line], maxTokens: CONTEXT, temperature: 0.7, topP: 0.9 };
let shown = tokenizer.decode(line);
process.stdout.write(shown);
for (const id of generate(model, null, options)) {
  line.push(id);
  const text = tokenizer.decode(line);
  if (text.endsWith("\ufffd")) continue; // only some of a character's bytes have come
  process.stdout.write(text.slice(shown.length));
  shown = text;
}
console.log();
